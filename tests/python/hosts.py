"""Two hosts for mpirun: network namespaces of the test's own, joined by a cable and by nothing else."""

import contextlib
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from conftest import ROOT, program
from processes import living
from server import Server

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
PATIENCE = 60
TOLERANCE = {"openmpi": ["--with-ft", "ulfm"], "mpich": ["-disable-auto-cleanup"]}
NAMESPACES = ["--net", "--uts", "--mount"]
HOLDER = "mount -t tmpfs none /dev/shm && echo && read _"
# Debian keeps `ip` off an ordinary user's path.
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
# In place of ssh. It gets options, a host and a command.
REMOTE_SHELL = """#!/bin/sh
while [ "$1" != {address} ]; do shift; done
shift
exec nsenter --target {holder} --net --uts --mount sh -c "$*"
"""


def mpirun_of(kind):
    """`make test` installs both kinds, "openmpi" and "mpich"."""
    path = ROOT / "build/deps" / kind / "bin/mpirun"
    if not path.exists():
        pytest.skip(f"there is no {path}")
    return path


class Hosts:
    def __init__(self, folder, stack):
        self.folder, self.holders = folder, []
        if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool, path=PATH)]:
            pytest.skip(f"cannot make network namespaces without {' and '.join(missing)}")
        self.add_host(stack, ["unshare", "--map-root-user"])
        self.add_host(stack, [*self.enter(0), "unshare"])
        cable = self.shell(0, f"ip link add cable type veth peer name cable netns {self.holders[1]}", check=False)
        if cable.returncode != 0:
            pytest.skip(f"cannot join network namespaces: {cable.stderr}")
        for host, address in enumerate(ADDRESSES):
            self.shell(host, f"hostname host{host} && ip link set lo up")
            self.shell(host, "ip link set cable addrgenmode none")  # An IPv6 address would take seconds to work.
            self.shell(host, f"ip address add {address}/24 dev cable && ip link set cable up")
        # The system takes up to a second to call it running, and until then libfabric passes it over.
        for host in range(len(ADDRESSES)):
            self.shell(host, "until ip link show cable | grep -q 'state UP'; do sleep 0.02; done")
        self.remote_shell = folder / "remote-shell"
        self.remote_shell.write_text(REMOTE_SHELL.format(address=ADDRESSES[1], holder=self.holders[1]))
        self.remote_shell.chmod(0o755)
        stack.callback(self.end_processes)
        # A launcher may wait for ever for a process that never joined.
        deadline = threading.Timer(PATIENCE, self.end_processes)
        deadline.start()
        stack.callback(deadline.cancel)

    def add_host(self, stack, unshare):
        """A namespace lasts until its holder's input is closed."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen([*unshare, *NAMESPACES, "sh", "-c", HOLDER], **pipes))
        if not holder.stdout.readline():
            pytest.skip(f"cannot make a network namespace: {holder.stderr.read().decode()}")
        self.holders.append(holder.pid)

    def enter(self, host):
        return ["nsenter", "--target", str(self.holders[host]), "--user", "--preserve-credentials", *NAMESPACES]

    def shell(self, host, line, check=True):
        command = [*self.enter(host), "sh", "-c", line]
        return subprocess.run(command, env={"PATH": PATH}, capture_output=True, text=True, check=check)

    def processes(self):
        """All on either host, but for the holders."""

        def network(pid):
            with contextlib.suppress(OSError):
                return Path(f"/proc/{pid}/ns/net").readlink()

        networks = {network(holder) for holder in self.holders} - {None}
        return [pid for pid in living() if network(pid) in networks and pid not in self.holders]

    def end_processes(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def ranks(self):
        """Their processes, in order."""
        found = {}
        for pid in self.processes():
            variables = dict(item.partition("=")[::2] for item in Path(f"/proc/{pid}/environ").read_text().split("\0"))
            if rank := variables.get("OMPI_COMM_WORLD_RANK", variables.get("PMI_RANK")):
                found[int(rank)] = pid
        return [found[rank] for rank in range(len(found))]

    def shared_memory_files(self):
        return [path for holder in self.holders for path in Path(f"/proc/{holder}/root/dev/shm").iterdir()]

    def bytes_on_cable(self):
        """Those that the second host has received."""
        lines = Path(f"/proc/{self.holders[1]}/net/dev").read_text().splitlines()
        return next(int(line.split(":")[1].split()[0]) for line in lines if "cable:" in line)

    def launch(self, kind, count, *words, is_tolerant=False):
        """Starts octavo, with half of the processes on each host. A tolerant launcher lets them outlive each other."""
        mpirun = mpirun_of(kind)
        hosts = ",".join(f"{address}:{(count + 1) // 2}" for address in ADDRESSES)
        if kind == "openmpi":
            flags = ["--host", hosts, "--allow-run-as-root", "--bind-to", "none", "--mca", "btl", "tcp,sm,self"]
            flags += ["--mca", "pml", "ob1", "--prtemca", "plm_ssh_agent", self.remote_shell]
        else:
            flags = ["-hosts", hosts, "-launcher", "ssh", "-launcher-exec", self.remote_shell, "-iface", "cable"]
            flags += ["-genv", "MPIR_CVAR_CH4_NETMOD", "ofi", "-genv", "FI_PROVIDER", "tcp"]
            flags += ["-genv", "FI_TCP_IFACE", "cable"]
        flags += TOLERANCE[kind] if is_tolerant else []
        command = [*self.enter(0), mpirun, "-n", count, *flags, program("octavo"), *words]
        environment = os.environ | {"PATH": f"{mpirun.parent}:{PATH}"}
        pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen(list(map(str, command)), env=environment, text=True, **pipes)

    def serve(self, kind, count, model, *flags, **options):
        """Its socket is a file, which the test can reach from outside."""
        flags = ["--device", "cpu", "--skip-tokenizer-init", "--kv-cache-memory-bytes", 2**30, *flags]
        return Server(self.launch(kind, count, "serve", model, "--uds", self.folder / "socket", *flags, **options))
