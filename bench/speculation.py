"""Tokens a second without speculation and with it, on a task that copies and one that does not.

The two servers take turns. Each figure is over all the runs, since the best one would hide the rounds that lose. It
leaves out the time to the first token, and fails unless both write the same text.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

from octavo_process import Octavo, Server

TEXT = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())[2000:4500]
TASKS = {
    "copying": f"The text:\n{TEXT}\n\nThe same text again:\n{TEXT[:60]}",
    "free writing": "The lighthouse keeper had not spoken to anyone for three weeks when",
}


def run(server: Server, task: str, batch: int, tokens: int) -> tuple[float, str]:
    """The rate, and the first choice's text."""
    body = {"prompt": TASKS[task], "n": batch, "max_tokens": tokens, "ignore_eos": True, "stream": True, "seed": 0}
    body["temperature"] = 0 if task == "copying" else 0.8
    lines = [(time.perf_counter(), line) for line in server.lines("/v1/completions", body)]
    chunks = [(when, json.loads(line[6:])["choices"][0]) for when, line in lines if line.startswith(b"data: {")]
    text = "".join(choice["text"] for _, choice in chunks if choice["index"] == 0)
    return batch * (tokens - 1) / (chunks[-1][0] - chunks[0][0]), text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--speculative-config", default='{"method": "ngram"}')
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--tokens", type=int, default=300)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    octavo, cache = Octavo(args.program, args.device), {"kv_cache_memory_bytes": 2**31, "max_model_len": 2048}
    with (
        octavo.serve(args.model, True, **cache) as plain,
        octavo.serve(args.model, True, speculative_config=args.speculative_config, **cache) as guessing,
    ):
        for batch, task in ((batch, task) for batch in args.batches for task in TASKS):
            before = guessing.guesses()
            results = [run(server, task, batch, args.tokens) for _ in range(args.runs) for server in (plain, guessing)]
            if len({text for _, text in results}) > 1:
                raise SystemExit(f"the texts differ: {results}")
            off, on = (statistics.harmonic_mean([rate for rate, _ in results[side::2]]) for side in (0, 1))
            made, held = (now - then for now, then in zip(guessing.guesses(), before, strict=True))
            rates = f"{off:.0f} and {on:.0f} tokens/s, {on / off:.2f} times"
            print(f"{task}, batch {batch}: {rates}; {held} of {made} guesses held", flush=True)


if __name__ == "__main__":
    main()
