"""What the server's own work costs at a usual size and at ten times that, and /health beside idle connections.

It runs on the tests' back end that computes nothing, so it needs `make test`'s build. The model gives its tokenizer
and template. Each figure is from a new server: its CPU time for the request, and how far its peak memory rose.
"""

import argparse
import contextlib
import json
import os
import random
import resource
import socket
import statistics
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from octavo_process import Octavo, Server

PROSE = (Path(__file__).parents[1] / "LICENSE").read_text()
OPTIONS: dict[str, Any] = {
    "load_format": "dummy",
    "hf_overrides": json.dumps({"max_position_embeddings": 2**20, "num_hidden_layers": 1}),
}
IDLE_CONNECTIONS = 10_000


def text_of(unit: str, size: int) -> str:
    return (unit * (size // len(unit) + 1))[:size]


def tokens(count: int) -> list[int]:
    return random.choices(range(1000, 9000), k=count)


def chat(turns: int) -> dict[str, Any]:
    return {"messages": [{"role": ["user", "assistant"][turn % 2], "content": PROSE[:400]} for turn in range(turns)]}


def near_misses(server: Server, count: int, length: int) -> dict[str, Any]:
    """Stop strings that the output keeps beginning and never ends."""
    word = server.post("/v1/completions", {"prompt": [5], "max_tokens": 1})["choices"][0]["text"]
    return {"prompt": [5], "max_tokens": length, "n": 16, "stop": [f"{word * 500}{index}" for index in range(count)]}


# With the usual size.
CASES: dict[str, tuple[int, Callable[[Server, int], tuple[str, Any]]]] = {
    "Tokenizer, bytes of prose": (500_000, lambda _, size: ("/tokenize", {"prompt": text_of(PROSE, size)})),
    "Tokenizer, bytes of one word": (500_000, lambda _, size: ("/tokenize", {"prompt": text_of("abc", size)})),
    "Tokenizer, spaces": (500_000, lambda _, size: ("/tokenize", {"prompt": " " * size})),
    "Template, messages": (1000, lambda _, size: ("/tokenize", chat(size))),
    "Stop strings, over 2,000 tokens": (25, lambda server, size: ("/v1/completions", near_misses(server, size, 2000))),
    "Tokens, past 25 stop strings": (2000, lambda server, size: ("/v1/completions", near_misses(server, 25, size))),
    "Scheduler, prompts": (1000, lambda _, size: ("/v1/completions", {"prompt": [tokens(200) for _ in range(size)]})),
    "Scheduler, tokens of a prompt": (100_000, lambda _, size: ("/v1/completions", {"prompt": tokens(size)})),
}


def usage_of(server: Server) -> tuple[float, float]:
    """Milliseconds of CPU time, and the peak of memory in MiB."""
    process = Path(f"/proc/{server.pid}")
    time_used = sum(int(file.read_text().split()[0]) for file in process.glob("task/*/schedstat"))
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return time_used / 1e6, int(status["VmHWM"].split()[0]) / 1024


def measure(server: Server, path: str, body: Any) -> str:
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # Resets the peak.
    before = usage_of(server)
    server.post(path, body)
    milliseconds, memory = (now - then for now, then in zip(usage_of(server), before, strict=True))
    return f"{milliseconds:,.0f} ms, {memory:.0f} MiB"


def time_health(server: Server) -> str:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    address = ("127.0.0.1", urllib.parse.urlsplit(server.url).port)
    with contextlib.ExitStack() as stack:
        for _ in range(IDLE_CONNECTIONS):
            stack.enter_context(socket.create_connection(address))
        times = []
        for _ in range(2000):
            start = time.perf_counter()
            with socket.create_connection(address) as connection:
                connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
                if not connection.recv(4096).startswith(b"HTTP/1.1 200"):
                    raise SystemExit("/health failed")
            times.append(1e3 * (time.perf_counter() - start))
        memory = usage_of(server)[1]
    percentiles = statistics.quantiles(times, n=100)
    return f"median {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms; the server has {memory:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    args = parser.parse_args()

    os.environ["OCTAVO_STUB_STEP_MS"] = "0"
    octavo = Octavo(args.program, "stub")
    for name, (usual, make) in CASES.items():
        results = []
        for size in (usual, 10 * usual):
            with octavo.serve(args.model, True, **OPTIONS) as server:
                results.append(measure(server, *make(server, size)))
        print(f"| {name} | {usual:,} | {' | '.join(results)} |", flush=True)
    with octavo.serve(args.model, True, **OPTIONS) as server:
        print(f"/health on a new connection, beside {IDLE_CONNECTIONS:,} idle ones: {time_health(server)}")


if __name__ == "__main__":
    main()
