"""Measures the GPU figures of docs/performance.md, and the library floor beside them.

Needs an 80 GB card, PyTorch for the floor, and 18 GB of temporary disk for the start-up times.
It prints a table, and writes it with the throughput chart to --output.
"""

import argparse
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import chart
from limits import Work
from octavo_process import Octavo, Server
from shapes import (
    BLOCK_FP8,
    DYNAMIC_FP8,
    GPT_OSS_20B,
    GPTQ_INT4,
    LLAMA_1B,
    LLAMA_8B,
    QWEN3_06B,
    QWEN3_30B_A3B,
    QWEN35_27B,
    STATIC_FP8,
    W8A8_INT8,
    Config,
    weight_bytes,
    write_adapter,
    write_config,
    write_weights,
)

HERE = Path(__file__).resolve().parent
GPU_MEMORY_UTILIZATION = 0.92


class Row(NamedTuple):
    work: str
    measured: str
    beside: str = ""


@dataclass
class Setup:
    octavo: Octavo
    llama: Path
    qwen: Path
    output: Path
    card: str


def query_gpu(field: str, *options: str) -> list[str]:
    return ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits", *options]


def time_steps(setup: Setup, model: Path, cases: list[tuple[int, int, int]], **options: object) -> list[Any]:
    batches, inputs, outputs = (",".join(map(str, column)) for column in zip(*cases, strict=True))
    options = {"num_iters": 3, "num_iters_warmup": 1, **options}
    results = setup.octavo.bench_engine(
        "latency", model, batch_size=batches, input_len=inputs, output_len=outputs, **options
    )
    return results if isinstance(results, list) else [results]


def ceilings(file: Path, *flags: str) -> Any:
    """In a process of its own, so that PyTorch gives the card's memory back."""
    subprocess.run([sys.executable, HERE / "gpu_ceilings.py", "--output-json", file, *flags], check=True)
    return json.loads(file.read_text())


def steps(setup: Setup) -> Iterator[Row]:
    floors = ceilings(setup.output / "floor.json")

    def row(label: str, seconds: float, note: str = "") -> Row:
        ratio = seconds * 1e3 / floors[label]
        return Row(
            label.capitalize() + note, f"{seconds * 1e3:.2f} ms", f"{ratio:.3f} x the floor of {floors[label]:.2f} ms"
        )

    # The context grows while decoding, so each case is centred on its own. Outputs outlast the reading of the prompts.
    decodes = [(1, 256, 64), (1, 32768, 32), (8, 1024, 64), (64, 1024, 64), (256, 1024, 112)]
    cases = [(batch, context - output // 2, output) for batch, context, output in decodes]
    results = time_steps(setup, setup.llama, [*cases, (1, 8192, 1)], num_iters=2)
    for (batch, context, _), result in zip(decodes, results, strict=False):
        yield row(f"decode batch {batch} context {context}", result["decode_step"])
    [sampled] = time_steps(setup, setup.llama, [(1024, 152, 80)], top_p=0.9, num_iters=1)
    yield row("decode batch 1024 context 192", sampled["decode_step"], ", top-p 0.9")
    yield row("prefill 8192", results[-1]["time_to_first_token"])
    [long] = time_steps(setup, setup.llama, [(1, 32768, 1)], num_iters=2)
    yield row("prefill 32768", long["time_to_first_token"])
    [small] = time_steps(setup, setup.qwen, [(1, 128, 256)])
    yield Row("Qwen3-0.6B, decode batch 1 context 256", f"{small['decode_step'] * 1e3:.3f} ms")


def families(setup: Setup) -> Iterator[Row]:
    peaks = ceilings(setup.output / "peaks.json", "--peaks")
    yield Row("The card's peaks", f"{peaks['bandwidth'] / 1e9:,.0f} GB/s", f"{peaks['arithmetic'] / 1e12:.0f} TFLOP/s")

    def row(label: str, seconds: float, moved: float, flops: float) -> Row:
        memory, arithmetic = moved / peaks["bandwidth"] * 1e3, flops / peaks["arithmetic"] * 1e3
        return Row(label, f"{seconds * 1e3:.2f} ms", f"memory {memory:.2f} ms, arithmetic {arithmetic:.2f} ms")

    for name, config in (("gpt-oss-20b", GPT_OSS_20B), ("Qwen3-30B-A3B", QWEN3_30B_A3B), ("Qwen3.5-27B", QWEN35_27B)):
        model, work = write_config(config, setup.llama.with_name(name)), Work(config)
        cases = [(1, 224, 64), (64, 208, 96), (1, 8192, 1)]
        *decodes, prefill = time_steps(setup, model, cases, num_iters=2, max_model_len=16384)
        for batch, result in zip((1, 64), decodes, strict=True):
            limits = work.bytes_moved(batch, batch, 256), work.flops(batch, batch, 256)
            yield row(f"{name}, decode batch {batch} context 256", result["decode_step"], *limits)
        limits = work.bytes_moved(1, 8192, 8192), work.flops(1, 8192, 4096)
        yield row(f"{name}, prefill 8192", prefill["time_to_first_token"], *limits)


def write_quantized(setup: Setup, config: Config, scheme: Config) -> Path:
    return write_config({**config, "quantization_config": scheme}, setup.llama.with_name("quantized"))


def compare_schemes(setup: Setup, name: str, config: Config, schemes: dict[str, Config]) -> Iterator[Row]:
    cases = {"decode batch 1": (1, 224, 64), "decode batch 16": (16, 224, 64), "prefill 8192": (1, 8192, 1)}

    def measure(model: Path) -> list[float]:
        *decodes, prefill = time_steps(setup, model, list(cases.values()), num_iters=2, max_model_len=16384)
        return [*(result["decode_step"] for result in decodes), prefill["time_to_first_token"]]

    plain = measure(write_config(config, setup.llama.with_name(name)))
    for label, scheme in schemes.items():
        for case, seconds, baseline in zip(cases, measure(write_quantized(setup, config, scheme)), plain, strict=True):
            beside = f"{baseline / seconds:.2f} x the rate of BF16, which takes {baseline * 1e3:.2f} ms"
            yield Row(f"{name} in {label}, {case}", f"{seconds * 1e3:.2f} ms", beside)


def offline_fp8(setup: Setup, scales: str, scheme: Config) -> Iterator[Row]:
    model = write_quantized(setup, LLAMA_8B, scheme)
    settings = {"kv_cache_dtype": "fp8", "max_num_batched_tokens": 16384, "gpu_memory_utilization": 0.97}
    # All of a run's prompts fit in the cache at once.
    runs = [(2048, 128, 128, 28312), (512, 1000, 1000, 15220), (384, 2048, 128, 3450)]
    for prompts, input_len, output_len, peer in runs:
        options = {**settings, "max_num_seqs": prompts}
        result = setup.octavo.bench_engine(
            "throughput", model, num_prompts=prompts, input_len=input_len, output_len=output_len, **options
        )
        yield Row(
            f"FP8 weights and cache, {scales} input scales, {prompts:,} prompts, {input_len:,} in, {output_len:,} out",
            f"{result['output_tokens_per_second']:,.0f} output tokens/s",
            f"TensorRT-LLM published {peer:,}, with fixed scales",
        )


def quantized(setup: Setup) -> Iterator[Row]:
    schemes = {"W4A16": GPTQ_INT4, "FP8": DYNAMIC_FP8, "block FP8": BLOCK_FP8, "W8A8 INT8": W8A8_INT8}
    yield from compare_schemes(setup, "Llama-3.1-8B", LLAMA_8B, schemes)
    yield from compare_schemes(setup, "Qwen3-30B-A3B", QWEN3_30B_A3B, {"block FP8": BLOCK_FP8, "W4A16": GPTQ_INT4})
    yield from offline_fp8(setup, "fixed", STATIC_FP8)


def dynamic_fp8(setup: Setup) -> Iterator[Row]:
    yield from offline_fp8(setup, "per-token", DYNAMIC_FP8)


@contextmanager
def watch_utilization() -> Iterator[list[int]]:
    """Fills in the percentages of time in which a kernel ran, without the first and last second."""
    samples: list[int] = []
    with subprocess.Popen(query_gpu("utilization.gpu", "--loop-ms=100"), stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield samples
        finally:
            watcher.terminate()
        samples += map(int, watcher.communicate()[0].split()[10:-10])


def load(setup: Setup, server: Server, streams: int, input_len: int, output_len: int, rounds: int = 1) -> Any:
    return setup.octavo.bench(
        "serve",
        base_url=server.url,
        skip_tokenizer_init=True,
        ignore_eos=True,
        num_prompts=streams * rounds,
        max_concurrency=streams,
        random_input_len=input_len,
        random_output_len=output_len,
        seed=streams,
    )


def serving(setup: Setup) -> Iterator[Row]:
    inside = setup.octavo.bench_engine("throughput", setup.llama, num_prompts=256, input_len=1000, output_len=1000)
    with setup.octavo.serve(setup.llama, load_format="dummy") as server:
        with watch_utilization() as busy:
            rate = load(setup, server, 256, 1000, 1000)["output_throughput"]
        share = rate / inside["output_tokens_per_second"]
        beside = f"{share:.1%} of the in-process rate; the GPU idle {100 - statistics.mean(busy):.1f}% of the time"
        yield Row("HTTP, 256 streams, 1,000 in, 1,000 out", f"{rate:,.0f} output tokens/s", beside)
        rate = load(setup, server, 8, 20000, 2000)["output_throughput"]
        yield Row("HTTP, 8 streams, 20,000 in, 2,000 out", f"{rate:,.0f} output tokens/s")


def prompt(length: int) -> list[int]:
    return random.choices(range(LLAMA_8B["vocab_size"]), k=length)


def first_token(server: Server, tokens: list[int]) -> float:
    start = time.perf_counter()
    return next(server.token_times(tokens, 1)) - start


def longest_wait(server: Server, enough: threading.Event) -> float:
    """Between the tokens of one stream."""
    times = itertools.takewhile(lambda _: not enough.is_set(), server.token_times(prompt(256), 10000))
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def offloading(setup: Setup) -> Iterator[Row]:
    # The cache holds one of these prompts and a little more, so each pushes the other out.
    first, second = prompt(32768), prompt(32768)
    options: dict[str, Any] = {"max_model_len": 33000, "num_gpu_blocks_override": 2100, "kv_offloading_size": 12}
    with setup.octavo.serve(setup.llama, load_format="dummy", **options) as server, ThreadPoolExecutor(1) as pool:
        first_token(server, first)
        computed = first_token(server, second)
        loaded = statistics.median(first_token(server, tokens) for tokens in (first, second, first))
        beside = f"{computed / loaded:.1f} times as soon as the {computed * 1e3:,.0f} ms of computing it"
        yield Row("First token of 32,768 that are on the host", f"{loaded * 1e3:.0f} ms", beside)

        done = threading.Event()
        wait = pool.submit(longest_wait, server, done)
        time.sleep(0.1)
        loaded = first_token(server, second)
        done.set()
        yield Row(
            "The same beside a stream", f"{loaded * 1e3:.0f} ms", f"It waits at most {wait.result() * 1e3:.0f} ms"
        )


def fairness(setup: Setup) -> Iterator[Row]:
    long_prompt_read = threading.Event()
    with setup.octavo.serve(setup.llama, load_format="dummy") as server, ThreadPoolExecutor(9) as pool:
        waits = [pool.submit(longest_wait, server, long_prompt_read) for _ in range(8)]
        time.sleep(1)
        long = pool.submit(first_token, server, prompt(100_000))
        short = []
        while not long.done():
            short.append(first_token(server, prompt(64)))
            time.sleep(0.5)
        long_prompt_read.set()
        beside = f"the prompt takes {long.result():.1f} s; a new 64-token one at most {max(short) * 1e3:.0f} ms"
        longest = max(wait.result() for wait in waits)
        yield Row("Longest wait of 8 streams while 100,000 tokens are read", f"{longest * 1e3:.0f} ms", beside)


def time_batch(server: Server, models: list[str], batch: int, input_len: int, output_len: int) -> float:
    """The models share the batch equally."""
    common = {"max_tokens": output_len, "ignore_eos": True}
    bodies = [{"model": name, "prompt": [prompt(input_len) for _ in range(batch // len(models))]} for name in models]
    with ThreadPoolExecutor(len(models)) as pool:
        start = time.perf_counter()
        list(pool.map(lambda body: server.post("/v1/completions", body | common), bodies))
        return time.perf_counter() - start


def adapters(setup: Setup) -> Iterator[Row]:
    names = [f"adapter{index}" for index in range(8)]
    folders = [write_adapter(LLAMA_8B, 16, setup.llama.with_name(name), phase) for phase, name in enumerate(names)]
    modules = [f"{folder.name}={folder}" for folder in folders]
    common: dict[str, Any] = {"load_format": "dummy", "served_model_name": "base"}

    def measure(server: Server, models: list[str]) -> dict[str, float]:
        def step(batch: int, context: int) -> float:
            short, long = (time_batch(server, models[:batch], batch, context - 128, count) for count in (48, 208))
            return (long - short) / 160

        time_batch(server, models, 64, 128, 16)
        cases = {f"decode batch {case[0]} context {case[1]}": step(*case) for case in [(64, 256), (64, 1024), (1, 256)]}
        return cases | {"prefill 8192": min(time_batch(server, models[:1], 1, 8192, 1) for _ in range(2))}

    with setup.octavo.serve(setup.llama, **common) as server:
        plain = measure(server, ["base"] * 8)
    with setup.octavo.serve(setup.llama, enable_lora=True, max_loras=8, lora_modules=modules, **common) as server:
        for label, models in (("8 adapters of rank 16", names), ("Adapters enabled but unused", ["base"] * 8)):
            for case, seconds in measure(server, models).items():
                beside = f"{seconds / plain[case] - 1:+.1%} on {plain[case] * 1e3:.2f} ms"
                yield Row(f"{label}, {case}", f"{seconds * 1e3:.2f} ms", beside)


def guesses(setup: Setup) -> Iterator[Row]:
    # It draws among tokens that are all in the prompt, so nearly every step has four guesses, and few hold.
    few = range(128)
    body = {"logit_bias": dict.fromkeys(few, 100), "ignore_eos": True, "seed": 0}
    config = json.dumps({"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 1, "adaptive": False})

    def measure(server: Server, context: int) -> tuple[float, float]:
        """The time for a step, and its guesses."""
        runs, tokens = [], [*prompt(context - 256), *few]
        for count in (16, 16, 240):  # The first leaves the prompt in the cache.
            before, start = server.guesses(), time.perf_counter()
            server.post("/v1/completions", body | {"prompt": tokens, "max_tokens": count})
            seconds = time.perf_counter() - start
            made, held = (now - then for now, then in zip(server.guesses(), before, strict=True))
            runs.append((seconds, count - held, made))
        seconds, steps, guessed = (long - short for short, long in zip(runs[1], runs[2], strict=True))
        return seconds / steps, guessed / steps

    for name, model in (("Llama-3.1-8B", setup.llama), ("Qwen3-0.6B", setup.qwen)):
        with setup.octavo.serve(model, load_format="dummy") as server:
            plain = {context: measure(server, context)[0] for context in (256, 1024, 8192)}
        with setup.octavo.serve(model, load_format="dummy", speculative_config=config) as server:
            for context, baseline in plain.items():
                seconds, count = measure(server, context)
                beside = f"{seconds / baseline:.3f} x a plain step of {baseline * 1e3:.3f} ms"
                yield Row(f"{name}, {count:.2f} guesses a step, context {context}", f"{seconds * 1e3:.3f} ms", beside)


def backing_off(setup: Setup) -> Iterator[Row]:
    """Guesses that nearly all miss."""
    few = range(128)
    body = {"prompt": [*prompt(128), *few], "logit_bias": dict.fromkeys(few, 100), "ignore_eos": True, "seed": 0}
    draft = write_config(LLAMA_1B, setup.llama.with_name("draft"))
    configs = {"n-grams": {"method": "ngram", "prompt_lookup_min": 1}, "a draft of 1B": {"model": str(draft)}}

    def measure(**options: Any) -> dict[int, float]:
        times = {}
        with setup.octavo.serve(setup.llama, load_format="dummy", **options) as server:
            for batch in (1, 16):
                for count in (16, 512):
                    start = time.perf_counter()
                    server.post("/v1/completions", body | {"n": batch, "max_tokens": count})
                times[batch] = time.perf_counter() - start
        return times

    plain = measure()
    for name, config in configs.items():
        for batch, seconds in measure(speculative_config=json.dumps(config)).items():
            beside = f"{seconds / plain[batch] - 1:+.1%} on {plain[batch]:.3f} s"
            yield Row(f"512 tokens with {name} guessing badly, batch {batch}", f"{seconds:.3f} s", beside)


def startup(setup: Setup) -> Iterator[Row]:
    os.environ["OCTAVO_SERVER_DEV_MODE"] = "1"
    for name, config, folder in (("Qwen3-0.6B", QWEN3_06B, setup.qwen), ("Llama-3.1-8B", LLAMA_8B, setup.llama)):
        write_weights(config, folder)
        start = time.perf_counter()
        with setup.octavo.serve(folder) as server:
            seconds = next(server.token_times([1, 2, 3], 1)) - start
            yield Row(f"{name}, process start to first token", f"{seconds:.2f} s")
            for path in ("/reload_weights", "/sleep", "/wake_up"):
                start = time.perf_counter()
                server.post(path, {})
                seconds = time.perf_counter() - start
                used = int(subprocess.check_output(query_gpu("memory.used")))
                yield Row(f"{name}, {path}", f"{seconds:.2f} s", f"{used:,} MiB of the card are then in use")
        sizes = re.search(r"The cache has ([\d.]+) GiB", server.log)
        assert sizes is not None
        installed, reserved = map(int, subprocess.check_output(query_gpu("memory.total,memory.reserved")).split(b","))
        total = 2**20 * (installed - reserved)  # As CUDA reports it.
        share = 2**30 * float(sizes[1]) / (GPU_MEMORY_UTILIZATION * total - weight_bytes(config))
        yield Row(f"{name}, KV cache", f"{sizes[1]} GiB", f"{share:.1%} of what the weights leave of the budget")


def curve(setup: Setup) -> Iterator[Row]:
    points = []
    with setup.octavo.serve(setup.llama, load_format="dummy") as server:
        for streams in (1, 16, 64, 128, 256, 512):
            result = load(setup, server, streams, 128, 256)
            points.append(chart.Point(streams, result["median_tpot_ms"], result["output_throughput"]))
    title = f"Llama-3.1-8B in BF16 on {setup.card}, over HTTP, 128 tokens in and 256 out"
    (setup.output / "throughput.svg").write_text(chart.draw(title, points))
    for point in (points[0], points[-1]):
        work = f"HTTP, {point.streams} at once, 128 in, 256 out"
        yield Row(work, f"{point.tokens_per_second:,.0f} output tokens/s", f"{point.ms_per_token:.2f} ms a token")


SECTIONS: list[Callable[[Setup], Iterator[Row]]] = [
    steps,
    families,
    quantized,
    dynamic_fp8,
    serving,
    offloading,
    fairness,
    adapters,
    guesses,
    backing_off,
    startup,
    curve,
]


def main() -> None:
    names = [section.__name__ for section in SECTIONS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/bin/octavo")
    parser.add_argument("--output", type=Path, default=HERE.parent / "build/bench")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    card = subprocess.check_output(query_gpu("name"), text=True).strip()
    table = f"| Work on {card} | Measured | Beside it |\n| --- | --- | --- |\n"
    with tempfile.TemporaryDirectory() as scratch:
        models = write_config(LLAMA_8B, Path(scratch, "llama")), write_config(QWEN3_06B, Path(scratch, "qwen"))
        setup = Setup(Octavo(args.program, "cuda"), *models, args.output, card)
        for section in (section for section in SECTIONS if section.__name__ in args.only):
            for row in section(setup):
                table += f"| {' | '.join(row)} |\n"
                (args.output / "table.md").write_text(table)
    print(table)


if __name__ == "__main__":
    main()
