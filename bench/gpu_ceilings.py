"""Measure what NVIDIA's own libraries reach on this card at Llama-3.1-8B's shapes.

The "library floor" of a step is the time of its matrix products (cuBLAS) and its attention
(the faster of cuDNN and FlashAttention, on contiguous K/V), with everything else free.
Needs PyTorch with CUDA and about 40 GB of GPU memory. Runs in under a minute.
"""

import argparse
import json
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

LAYERS, HIDDEN, FFN, HEADS, KV_HEADS, HEAD_DIM, VOCAB = 32, 4096, 14336, 32, 8, 128, 128256
PROJECTIONS = [
    ((HEADS + 2 * KV_HEADS) * HEAD_DIM, HIDDEN),
    (HIDDEN, HIDDEN),
    (2 * FFN, HIDDEN),
    (HIDDEN, FFN),
]


def random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def median_ms(work: Callable[[], object], runs: int = 9) -> float:
    """Median time of `work`, replayed as a CUDA graph so that launches cost nothing."""
    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    graph.replay()
    times: list[float] = []
    for _ in range(runs):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def attention_ms(batch: int, queries: int, context: int, layers: int) -> dict[str, float]:
    """Attention time for the whole model, scaled from `layers` distinct caches."""
    q = random(batch, HEADS, queries, HEAD_DIM)
    caches = [random(2, batch, KV_HEADS, context, HEAD_DIM) for _ in range(layers)]

    def work() -> None:
        for k, v in caches:
            F.scaled_dot_product_attention(q, k, v, is_causal=queries > 1, enable_gqa=True)

    result = {}
    for name, backend in (("cudnn", SDPBackend.CUDNN_ATTENTION), ("flash2", SDPBackend.FLASH_ATTENTION)):
        with sdpa_kernel(backend):
            result[name] = median_ms(work, 5) * LAYERS / layers
    return result


def measure_peaks() -> dict[str, float]:
    """Bytes read in a second, and BF16 operations in a second of one large matrix product."""
    block, square = torch.randn(2**30, device="cuda"), random(8192, 8192)
    return {
        "bandwidth": block.nbytes / median_ms(block.sum) * 1e3,
        "arithmetic": 2 * 8192**3 / median_ms(lambda: F.linear(square, square)) * 1e3,
    }


def measure_floors() -> dict[str, float]:
    """Milliseconds, by the step's label."""
    print(torch.cuda.get_device_name())
    bandwidth = measure_peaks()["bandwidth"] / 1e9
    weights = [random(*shape) * 0.02 for _ in range(LAYERS) for shape in PROJECTIONS]
    head = random(VOCAB, HIDDEN) * 0.02
    weight_bytes = sum(w.nbytes for w in weights) + head.nbytes
    print(f"read bandwidth {bandwidth:.0f} GB/s; one pass over the weights {weight_bytes / bandwidth / 1e6:.2f} ms")

    def products_ms(tokens: int, sampled: int) -> float:
        x = {width: random(tokens, width) for width in (HIDDEN, FFN)}

        def work() -> None:
            for w in weights:
                F.linear(x[w.shape[1]], w)
            F.linear(x[HIDDEN][:sampled], head)

        return median_ms(work, 5)

    print("step, products ms, attention ms (cudnn, flash2), floor ms, tokens/s")
    steps = [(b, 1, c) for b, c in ((1, 256), (1, 32768), (8, 1024), (64, 1024), (256, 1024), (1024, 192))]
    steps += [(1, n, n) for n in (8192, 32768)]
    floors = {}
    for batch, queries, context in steps:
        tokens = batch * queries
        chunk = min(tokens, 8192)
        products = products_ms(chunk, batch) * tokens / chunk
        attention = attention_ms(batch, queries, context, 1 if queries > 8192 else 8)
        floor = products + min(attention.values())
        label = f"decode batch {batch} context {context}" if queries == 1 else f"prefill {queries}"
        floors[label] = floor
        print(
            f"{label}, {products:.2f}, {attention['cudnn']:.2f}, {attention['flash2']:.2f}, "
            f"{floor:.2f}, {tokens / floor * 1e3:.0f}",
            flush=True,
        )
    return floors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-json", type=Path)
    parser.add_argument("--peaks", action="store_true", help="only the card's bandwidth and arithmetic rate")
    args = parser.parse_args()
    figures = measure_peaks() if args.peaks else measure_floors()
    if args.output_json:
        args.output_json.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
