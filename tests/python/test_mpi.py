"""Ranks that mpirun starts on two hosts, which talk over TCP."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

from hosts import Hosts
from processes import wait_until_gone
from test_determinism import answer_together
from test_parallel import DUMMY, ENDLESS, error_after, flags_of, save, serve_ranks, some_requests, write_config
from test_plan import error_of, run

KINDS = ["openmpi", "mpich"]


@pytest.fixture
def hosts():
    """Not in tmp_path, which is too long for a socket's name."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Hosts(Path(folder), stack)


def wait_for_the_end(hosts, process):
    """Gives the launcher's exit status."""
    status = process.wait(30)
    wait_until_gone(hosts.processes())
    return status


@pytest.mark.parametrize(("kind", "layout", "count"), [("openmpi", "tp2", 2), *((k, "tp2-pp2", 4) for k in KINDS)])
def test_hosts_give_the_bits_of_one_host(hosts, tmp_path, kind, layout, count):
    folder, requests = save("qwen3.5-moe-multimodal", tmp_path), some_requests(300)
    with serve_ranks(folder, "cpu", layout) as server:
        expected = answer_together(server, requests)
    server = hosts.serve(kind, count, folder, *flags_of(layout))
    before = hosts.bytes_on_cable()
    assert answer_together(server, requests) == expected
    assert hosts.bytes_on_cable() - before > 300 * 128 * 4

    with server.open_stream("/v1/completions", ENDLESS) as response:
        response.readline()
        os.kill(hosts.ranks()[0], signal.SIGTERM)
        assert wait_for_the_end(hosts, server.process) == 0, server.log


@pytest.mark.parametrize(("kind", "layout", "count"), [("openmpi", "tp2-pp2", 4), ("mpich", "tp2", 2)])
def test_killing_a_rank_fails_requests_and_ends_the_job(hosts, tmp_path, kind, layout, count):
    folder, rank = write_config(tmp_path, max_position_embeddings=500_000), count - 1
    server = hosts.serve(kind, count, folder, *DUMMY, *flags_of(layout), is_tolerant=True)
    ranks = hosts.ranks()
    assert f"rank {rank} is lost" in error_after(server, lambda: os.kill(ranks[rank], signal.SIGKILL))
    assert wait_for_the_end(hosts, server.process) != 0
    assert kind == "mpich" or not hosts.shared_memory_files()  # MPICH removes its own only when all goes well.


@pytest.mark.parametrize("kind", KINDS)
def test_killing_the_server_ends_the_ranks(hosts, tmp_path, kind):
    server = hosts.serve(
        kind, 2, write_config(tmp_path), "--load-format", "dummy", "-pp", 2, is_tolerant=kind == "mpich"
    )
    os.kill(hosts.ranks()[0], signal.SIGKILL)
    assert wait_for_the_end(hosts, server.process) != 0


def test_a_cut_cable_fails_requests_and_ends_both_sides(hosts, tmp_path):
    server = hosts.serve("openmpi", 2, write_config(tmp_path, max_position_embeddings=500_000), *DUMMY, "-tp", 2)
    ranks = hosts.ranks()
    assert "rank 1 is lost" in error_after(server, lambda: hosts.shell(1, "ip link set cable down"))
    wait_until_gone(ranks)


def test_ranks_that_cannot_load_say_why(hosts, tmp_path):
    flags = ["--load-format", "dummy", "--skip-tokenizer-init", "--device", "cpu", "--block-size", 24, "-pp", 2]
    process = hosts.launch("openmpi", 2, "bench", "latency", write_config(tmp_path), *flags)
    assert "needs a page size that is a multiple of 16" in process.stderr.read()
    assert wait_for_the_end(hosts, process) != 0


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "3"}, "make 2 ranks, but the launcher started 3 processes"),
        ({"PMI_SIZE": "2", "OCTAVO_MPI_LIBRARY": "/absent.so"}, "OCTAVO_MPI_LIBRARY does not load: /absent.so"),
        ({"SLURM_STEP_NUM_TASKS": "2", "OCTAVO_MPI_LIBRARY": "libm.so.6"}, "neither Open MPI's ABI nor MPICH's"),
    ],
    ids=["count", "absent", "not-mpi"],
)
def test_a_launch_that_cannot_work_is_refused(tmp_path, monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in error_of(run("serve", write_config(tmp_path), "--port", 0, "-tp", 2))
