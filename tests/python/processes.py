"""What /proc says of the processes that a test has started."""

import contextlib
import time
from pathlib import Path


def stat_of(pid):
    """The fields after the name, which begin with the state and the parent; or None once it has ended."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        return None if fields[0] == "Z" else fields
    return None


def living():
    return [pid for pid in sorted(int(path.name) for path in Path("/proc").glob("[0-9]*")) if stat_of(pid)]


def children_of(parent):
    return [pid for pid in living() if (fields := stat_of(pid)) and int(fields[1]) == parent]


def wait_until_gone(pids):
    deadline = time.monotonic() + 30
    while left := [pid for pid in pids if stat_of(pid)]:
        assert time.monotonic() < deadline, f"{left} still live"
        time.sleep(0.01)


def named_shared_memory(pids):
    """The files in /dev/shm that they have mapped."""
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return {Path(line.split()[5]) for line in lines if " /dev/shm/" in line}


def memory_of(pid, field):
    """In bytes: VmRSS is what it has now, and VmHWM the most that it has had."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
