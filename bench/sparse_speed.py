"""Time to the first token of a long prompt, with sparse prefill and without, and the share of attention that is kept.

The model is a checkpoint with a `--text` to read, or else a folder with a config.json, for made-up weights and tokens.
Flags that it does not know go to the sparse server, as in `--sparse-prefill=auto`.
"""

import argparse
import itertools
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

from octavo_process import Octavo, SparseKeys
from sparse_accuracy import tokenize


def first_tokens(args: argparse.Namespace, flags: dict[str, str], **config: int) -> Iterator[tuple[float, SparseKeys]]:
    """The seconds that each length takes, and what was kept."""
    options = flags | {
        "max_model_len": max(args.lengths) + 1,
        "hf_overrides": json.dumps(args.hf_overrides | config),
        "no_enable_prefix_caching": True,
    }
    options |= {} if args.text else {"load_format": "dummy"}
    with Octavo(args.program, args.device).serve(args.model, args.text is not None, **options) as server:
        source = tokenize(server, args.text.read_text()) if args.text else random.choices(range(30_000), k=2**20)
        next(server.token_times(source[:64], 1))
        for length in args.lengths:
            prompt, before = list(itertools.islice(itertools.cycle(source), length)), server.sparse_keys()
            start = time.perf_counter()
            yield next(server.token_times(prompt, 1)) - start, server.sparse_keys().since(before)


def dense_seconds(args: argparse.Namespace) -> list[float]:
    if not args.dense_layers:
        return [seconds for seconds, _ in first_tokens(args, {})]
    one, two = ([seconds for seconds, _ in first_tokens(args, {}, num_hidden_layers=count)] for count in (1, 2))
    print(f"dense with one layer: {one}; with two: {two}")
    return [first + (args.dense_layers - 1) * (second - first) for first, second in zip(one, two, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--lengths", type=int, nargs="+", default=[32768])
    parser.add_argument("--text", type=Path)
    parser.add_argument("--hf-overrides", type=json.loads, default={}, help="as for octavo serve, to raise the limit")
    parser.add_argument("--skip-dense", action="store_true")
    parser.add_argument("--dense-layers", type=int, help="time dense with one and two layers, and scale to this many")
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    parser.add_argument("--device", default="auto")
    args, extras = parser.parse_known_args()

    dense = [] if args.skip_dense else dense_seconds(args)
    sparse = first_tokens(args, dict(flag.removeprefix("--").split("=", 1) for flag in extras))
    for index, (seconds, kept) in enumerate(sparse):
        gain = f" against {dense[index]:.3f} s, {dense[index] / seconds:.2f} times as fast" if dense else ""
        print(f"{args.lengths[index]:,} tokens: {seconds:.3f} s{gain}{kept.describe()}", flush=True)


if __name__ == "__main__":
    main()
