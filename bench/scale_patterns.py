"""Patterns for a benchmark of any shape and length, with the structure that a search found in a real model.

It reads a file from `octavo sparse-search --density`. Each layer takes the heads of the layer at the same depth there.
All windows and counts of columns are multiplied by the least factor with which they keep the given density.
"""

import argparse
import bisect
import json
from pathlib import Path
from typing import Any

TILE = 128
KEPT_DIAGONALS = 100

Head = list[Any]


def scale(head: Head, factor: float) -> Head:
    kind, columns, diagonals, score = head
    if kind == "stream_llm":
        return [kind, columns, min(round(diagonals * factor), 2**24), score]
    if kind != "vertical_and_slash" or diagonals > KEPT_DIAGONALS:
        raise SystemExit(f"what {head} keeps depends on the prompt: search with --density")
    return [kind, round(columns * factor), diagonals, score]


def density_of(head: Head, start: int, length: int) -> float:
    keys = min(head[1] + head[2] + TILE, length)
    full_until = max(keys, start)
    kept = (full_until**2 - start**2) / 2 + keys * (length - full_until)
    return float(kept / ((length**2 - start**2) / 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("found", type=Path)
    parser.add_argument("output", type=Path)
    for name in ("layers", "heads", "length", "start"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--density", type=float, required=True)
    args = parser.parse_args()

    found = [list(layer.values()) for layer in json.loads(args.found.read_text())]
    sources = [found[layer * len(found) // args.layers] for layer in range(args.layers)]
    layers = [[source[head % len(source)] for head in range(args.heads)] for source in sources]

    def mean_density(percent: int) -> float:
        scaled = [scale(head, percent / 100) for layer in layers for head in layer]
        return sum(density_of(head, args.start, args.length) for head in scaled) / len(scaled)

    percent = 1 + bisect.bisect_left(range(1, 10**7), args.density, key=mean_density)
    result = [{str(index): scale(head, percent / 100) for index, head in enumerate(layer)} for layer in layers]
    args.output.write_text(json.dumps(result))
    print(f"{percent / 100} times as many keys keep about {mean_density(percent):.1%}")


if __name__ == "__main__":
    main()
