"""What a server takes of this machine. tests/cpu has larger machines, and the limits of cgroups."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from processes import children_of, stat_of
from server import serve
from test_plan import LLAMA

CPUS = sorted(os.sched_getaffinity(0))
FLAGS = "--device", "cpu", "--load-format", "dummy", "--skip-tokenizer-init"
REQUEST = {"prompt": list(range(64)), "max_tokens": 4, "ignore_eos": True}
BIND, SPACE = "CPU_OMP_THREADS_BIND", "CPU_KVCACHE_SPACE"
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ["NUM_THREADS", BIND, SPACE]:
        monkeypatch.delenv(f"OCTAVO_{name}", raising=False)
        monkeypatch.delenv(f"VLLM_{name}", raising=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("llama")).joinpath("config.json").write_text(json.dumps(LLAMA))
    return folder


def threads_of(server):
    """The folders in /proc of its threads and its ranks', but for its first, which only waits for its end."""
    parent = server.process.pid
    tasks = [task for pid in [parent, *children_of(parent)] for task in Path(f"/proc/{pid}/task").iterdir()]
    return [task for task in tasks if task.name != str(parent)]


def wait_until_asleep(server):
    """Until a whole second passes in which none of those threads runs, and the process is charged no tick."""

    def activity():
        switches = [re.findall(r"ctxt_switches:\s*(\d+)", (task / "status").read_text()) for task in threads_of(server)]
        return switches, [stat_of(pid)[11:13] for pid in [server.process.pid, *children_of(server.process.pid)]]

    for _ in range(20):
        before = activity()
        time.sleep(1)
        if activity() == before:
            return True
    return False


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_idle_server_sleeps(model, ranks):
    with serve(model, *FLAGS, "--tensor-parallel-size", ranks, env={"OCTAVO_NUM_THREADS": "2"}) as server:
        server.post("/v1/completions", REQUEST)
        assert wait_until_asleep(server)


@needs_two_cpus
def test_only_the_threads_that_compute_are_bound(model):
    settings = {f"OCTAVO_{BIND}": str(CPUS[-1]), f"VLLM_{BIND}": "nobind", "OCTAVO_NUM_THREADS": "3"}
    with serve(model, *FLAGS, env=settings) as server:
        assert f", 3 threads on CPU {CPUS[-1]}" in server.log
        server.post("/v1/completions", REQUEST)
        assert wait_until_asleep(server)
        masks = [((task / "comm").read_text(), os.sched_getaffinity(int(task.name))) for task in threads_of(server)]
        masks.append(("first", os.sched_getaffinity(server.process.pid)))
    assert [mask for name, mask in masks if name == "octavo-cpu\n"] == [{CPUS[-1]}] * 2
    assert all(mask == set(CPUS) for name, mask in masks if name != "octavo-cpu\n")


@needs_two_cpus
def test_ranks_get_cpus_of_their_own(model):
    def cpus_by_rank(setting):
        with serve(model, *FLAGS, "--tensor-parallel-size", 2, env={f"VLLM_{BIND}": setting}) as server:
            server.post("/v1/completions", REQUEST)
            return re.findall(r"Rank \d loaded .* threads?(?: on CPUs? |, )(not bound|[-,.\d]*\d)", server.log)

    assert cpus_by_rank(f"{CPUS[1]}|{CPUS[0]}") == [str(CPUS[1]), str(CPUS[0])]
    assert cpus_by_rank("nobind") == ["not bound"] * 2
    cores = {Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in CPUS}
    assert len(set(cpus_by_rank("auto"))) == min(len(cores), 2)


@pytest.mark.parametrize(
    ("settings", "flags", "size"),
    [
        ({f"VLLM_{SPACE}": "1"}, [], "1.00 GiB"),
        ({f"VLLM_{SPACE}": "1", f"OCTAVO_{SPACE}": "0.25"}, [], "256.00 MiB"),
        ({f"VLLM_{SPACE}": "0.25"}, ["--tensor-parallel-size", 2], "512.00 MiB"),
        ({f"VLLM_{SPACE}": "1"}, ["--kv-cache-memory-bytes", 2**26], "64.00 MiB"),
    ],
)
def test_the_cache_has_the_space_that_is_set_for_each_rank(model, settings, flags, size):
    with serve(model, *FLAGS, *flags, env=settings) as server:
        assert f"The cache has {size} for" in server.log


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        (f"VLLM_{BIND}", "0-", "such as 0-29"),
        (f"OCTAVO_{BIND}", "8191", "CPU 8191 is not among"),
        (f"VLLM_{BIND}", "0|1", "runs 1 rank"),
        (f"VLLM_{SPACE}", "40GB", "number of GiB"),
        (f"OCTAVO_{SPACE}", "-1", "number of GiB"),
        (f"VLLM_{SPACE}", "1000000", "no room for a cache"),
    ],
)
def test_a_bad_setting_is_named(model, name, value, cause):
    with pytest.raises(RuntimeError, match=r"exited with [12]:") as raised, serve(model, *FLAGS, env={name: value}):
        pass
    assert name in str(raised.value) and cause in str(raised.value)
