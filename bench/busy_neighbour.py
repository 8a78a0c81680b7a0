"""What one busy process on the server's cores costs it, and what an idle server costs the machine.

The server and the busy loop are both children of this script, so they have one affinity mask and one scheduling group.
Rounds with and without the loop take turns, and the medians are compared.
"""

import argparse
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from octavo_process import Octavo, Server


@contextmanager
def busy_process() -> Iterator[None]:
    code = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


def rates(server: Server, prompt_tokens: int, new_tokens: int) -> tuple[float, float]:
    """Tokens a second, in prefill and in decoding."""
    prompt = random.choices(range(1000), k=prompt_tokens)
    start = time.perf_counter()
    first, *_, last = server.token_times(prompt, new_tokens)
    return prompt_tokens / (first - start), (new_tokens - 1) / (last - first)


def nanoseconds_run() -> int:
    """By all threads of this script's descendants."""
    total, tasks = 0, list(Path("/proc/self/task").iterdir())
    while tasks:
        for child in (tasks.pop() / "children").read_text().split():
            threads = list(Path(f"/proc/{child}/task").iterdir())
            total += sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)
            tasks += threads
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    parser.add_argument("--tensor-parallel-size", type=int, default=1)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--idle-seconds", type=float, default=10)
    args = parser.parse_args()

    octavo = Octavo(args.program, "cpu")
    with octavo.serve(args.model, load_format="dummy", tensor_parallel_size=args.tensor_parallel_size) as server:
        print(server.log, end="")
        rates(server, args.prompt_tokens, args.new_tokens)
        rounds: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
        for is_busy in [False, True] * args.rounds:
            with busy_process() if is_busy else nullcontext():
                rounds[is_busy].append(rates(server, args.prompt_tokens, args.new_tokens))
        for index, work in enumerate(["prefill", "decode"]):
            alone, beside = (statistics.median(pair[index] for pair in pairs) for pairs in rounds.values())
            print(f"{work}: {alone:.1f} tokens/s alone, {beside:.1f} beside a busy process: {beside / alone - 1:+.0%}")

        time.sleep(0.5)
        before = nanoseconds_run()
        time.sleep(args.idle_seconds)
        print(f"idle: {(nanoseconds_run() - before) / 1e3:.0f} microseconds of CPU in {args.idle_seconds:g} s")


if __name__ == "__main__":
    main()
