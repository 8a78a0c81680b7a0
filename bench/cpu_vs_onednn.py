#!/usr/bin/env python3
"""Compare whole steps of Octavo's CPU back end with their matrix products alone, as PyTorch's oneDNN does them.

Weights are random, in BF16. oneDNN gets the faster of plain and prepacked weights for each shape.
"""

import argparse
import functools
import math
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cpu_cases import CASES, Case, Ceilings, octavo_rates
from octavo_process import Octavo
from shapes import LLAMA_1B, LLAMA_8B, Config, write_config

MODELS = {"1b": LLAMA_1B, "8b": LLAMA_8B}
COLD_BYTES = 1 << 29  # Weights take turns, so that they come from memory as a model's do.


def best_seconds(multiply: Callable[[Any], Any], weights: list[Any]) -> float:
    best = math.inf
    for _ in range(3):
        start = time.perf_counter()
        for weight in weights:
            multiply(weight)
        best = min(best, (time.perf_counter() - start) / len(weights))
    return best


@functools.lru_cache(maxsize=1)
def cold_weights(depth: int, width: int) -> tuple[list[Any], list[Any]]:
    """Plain and prepacked."""
    first = torch.randn(width // 64, depth, dtype=torch.bfloat16).repeat(64, 1)
    plain = [first.clone() for _ in range(math.ceil(COLD_BYTES / first.nbytes))]
    return plain, [torch.ops.mkldnn._reorder_linear_weight(weight, 512) for weight in plain]


def product_seconds(rows: int, depth: int, width: int) -> float:
    plain, packed = cold_weights(depth, width)
    x = torch.randn(rows, depth, dtype=torch.bfloat16)
    return min(
        best_seconds(lambda weight: torch.nn.functional.linear(x, weight), plain),
        best_seconds(lambda weight: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""), packed),
    )


def onednn_rates(config: Config, cases: list[Case]) -> list[float]:
    hidden, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    seconds = {case: product_seconds(case.sequences, hidden, config["vocab_size"]) for case in cases}
    for depth, width in [(hidden, queries + 2 * keys), (queries, hidden), (hidden, 2 * inner), (inner, hidden)]:
        for case in cases:
            seconds[case] += config["num_hidden_layers"] * product_seconds(case.tokens, depth, width)
    return [case.tokens / seconds[case] for case in cases]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--octavo", type=Path, default=Path(__file__).parent.parent / "build/bin/octavo")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    os.environ["OCTAVO_NUM_THREADS"] = str(args.threads)
    torch.set_num_threads(args.threads)
    cases = [replace(case, steps=min(case.steps, 8)) for case in CASES]

    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        print(f"PyTorch {torch.__version__}; ceilings {Ceilings(Path(scratch), args.threads).measure()}", flush=True)
        for name in args.models:
            config = MODELS[name]
            folder = write_config(config, Path(scratch) / name)
            rates, device = octavo_rates(Octavo(args.octavo, "cpu"), folder, "bf16", cases, load_format="dummy")
            for case, ours, theirs in zip(cases, rates, onednn_rates(config, cases), strict=True):
                print(
                    f"{name} {case.name:<21} Octavo {ours:7.1f}, oneDNN's products {theirs:7.1f} tokens/s: "
                    f"{ours / theirs:.2f} times; {case.describe_use(config, 'bf16', ours)} on {device}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
