#!/usr/bin/env python3
"""Compare Octavo's CPU back end with llama.cpp, in BF16 and quantized, on a small Llama such as SmolLM2-135M-Instruct.

Needs `pip install llama-cpp-python gguf`, which compiles llama.cpp for this machine. Each program quantizes the model
in its own default way. The two take turns with the same threads, and each ratio is the median over rounds. llama.cpp
gets the faster of its two attention paths and is timed without sampling; Octavo is timed through its whole engine.

With --text, each also scores the same tokens, and is compared with its own BF16 model.
"""

import argparse
import ctypes
import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

from cpu_cases import CASES, POSITIONS, Case, Ceilings, octavo_flags, octavo_rates
from octavo_process import Octavo
from perplexity import cut, describe_change

WINDOW, TOP = 512, 20

# llama.cpp's counterpart of each of Octavo's schemes.
SCHEMES = {"bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True)
class Score:
    """What a model made of one token of the text."""

    loss: float
    top: dict[int, float]  # The logprobs of the likeliest tokens in its place.

    def divergence(self, other: "Score") -> float:
        """KL(self, other), with the tokens that either does not list taken as one."""
        shared = self.top.keys() & other.top.keys()
        p, q = ([math.exp(score.top[token]) for token in shared] for score in (self, other))
        pairs = [*zip(p, q, strict=True), (max(1 - sum(p), 1e-7), max(1 - sum(q), 1e-7))]
        return sum(a * math.log(a / b) for a, b in pairs)


def read_tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    """The bits of each BF16 tensor."""
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        for name, entry in json.loads(data[8:start].tobytes()).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] != "BF16":
                raise SystemExit(f"{name} is {entry['dtype']}, not BF16")
            begin, end = entry["data_offsets"]
            yield name, data[start + begin : start + end].view(np.uint16).reshape(entry["shape"])


def write_gguf(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        raise SystemExit(f"{folder} is not a Llama with plain RoPE")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(POSITIONS)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    pairs = config["hidden_size"] // config["num_attention_heads"] // 2
    for source, bits in read_tensors(folder):
        name = names.get_name(source, try_suffixes=[".weight"])
        if bits.ndim == 1:
            writer.add_tensor(name, (bits.astype(np.uint32) << 16).view(np.float32))
            continue
        # llama.cpp turns neighbouring columns of a head, rather than its two halves.
        turns = source.endswith(("q_proj.weight", "k_proj.weight"))
        rows = bits.reshape(-1, 2, pairs, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape) if turns else bits
        writer.add_tensor(name, rows.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_model(bf16: Path, scheme: str) -> Iterator[Any]:
    path = bf16.with_stem(scheme)
    if not path.exists():
        params = llama_cpp.llama_model_quantize_default_params()
        params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{SCHEMES[scheme]}")
        if llama_cpp.llama_model_quantize(bytes(bf16), bytes(path), ctypes.byref(params)) != 0:
            raise SystemExit(f"llama.cpp could not make {SCHEMES[scheme]}")
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    if not model:
        raise SystemExit("llama.cpp could not load the model")
    try:
        yield model
    finally:
        llama_cpp.llama_model_free(model)


def llama_append(context: Any, sequences: int, start: int, tokens: list[int], all_logits: bool = False) -> float:
    """Append the tokens to each sequence, with logits for the last or for all, and return the seconds taken."""
    count = len(tokens)
    batch = llama_cpp.llama_batch_init(sequences * count, 0, 1)
    batch.n_tokens = sequences * count
    for row in range(batch.n_tokens):
        sequence, offset = divmod(row, count)
        batch.token[row] = tokens[offset]
        batch.pos[row] = start + offset
        batch.n_seq_id[row] = 1
        batch.seq_id[row][0] = sequence
        batch.logits[row] = all_logits or offset == count - 1
    began = time.perf_counter()
    status = llama_cpp.llama_decode(context, batch)
    llama_cpp.llama_synchronize(context)
    seconds = time.perf_counter() - began
    llama_cpp.llama_batch_free(batch)
    if status != 0:
        raise SystemExit(f"llama_decode returned {status}")
    return seconds


@contextmanager
def llama_context(model: Any, sequences: int, threads: int, flash_attention: bool) -> Iterator[Any]:
    params = llama_cpp.llama_context_default_params()
    params.n_ctx = sequences * POSITIONS
    params.n_seq_max = sequences
    params.n_threads = params.n_threads_batch = threads
    params.flash_attn_type = int(flash_attention)
    context = llama_cpp.llama_init_from_model(model, params)
    if not context:
        raise SystemExit("llama.cpp could not create a context")
    try:
        yield context
    finally:
        llama_cpp.llama_free(context)


def llama_rate(model: Any, case: Case, threads: int, flash_attention: bool) -> float:
    prompt = list(range(case.prompt))
    with llama_context(model, case.sequences, threads, flash_attention) as context:
        llama_append(context, case.sequences, 0, prompt)  # Warms up.
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        prefill = llama_append(context, case.sequences, 0, prompt)
        steps = [llama_append(context, case.sequences, case.prompt + step, [step]) for step in range(case.steps)]
    return case.rate(prefill, statistics.fmean(steps) if steps else 0)


def llama_scores(model: Any, windows: list[list[int]], threads: int) -> list[Score]:
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
    scores = []
    for window in windows:
        with llama_context(model, 1, threads, flash_attention=False) as context:
            llama_append(context, 1, 0, window, all_logits=True)
            for index, token in enumerate(window[1:]):
                row = llama_cpp.llama_get_logits_ith(context, index)
                logits = np.ctypeslib.as_array(row, (vocabulary,)).astype(np.float64)
                logprobs = logits - logits.max() - math.log(np.exp(logits - logits.max()).sum())
                top = {int(best): float(logprobs[best]) for best in np.argpartition(logprobs, -TOP)[-TOP:]}
                scores.append(Score(-float(logprobs[token]), top))
    return scores


def octavo_scores(octavo: Octavo, folder: Path, scheme: str, windows: list[list[int]]) -> list[Score]:
    scores = []
    with octavo.serve(folder, with_tokenizer=True, max_model_len=POSITIONS, **octavo_flags(scheme)) as server:
        for window in windows:
            reply = server.post("/v1/completions", {"prompt": window, "max_tokens": 1, "prompt_logprobs": TOP})
            for token, listed in zip(window[1:], reply["choices"][0]["prompt_logprobs"][1:], strict=True):
                top = {int(best): entry["logprob"] for best, entry in listed.items() if entry["rank"] <= TOP}
                scores.append(Score(-listed[str(token)]["logprob"], top))
    return scores


def compare_speed(octavo: Octavo, model: Any, scheme: str, case: Case, args: argparse.Namespace) -> None:
    ours, theirs = [], []
    for _ in range(args.rounds):
        (rate,), device = octavo_rates(octavo, args.model, scheme, [case])
        ours.append(rate)
        theirs.append(max(llama_rate(model, case, args.threads, flash) for flash in (False, True)))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    use = case.describe_use(json.loads((args.model / "config.json").read_text()), scheme, statistics.median(ours))
    print(
        f"{case.name:<21} Octavo {scheme} {statistics.median(ours):7.1f}, "
        f"llama.cpp {SCHEMES[scheme]} {statistics.median(theirs):7.1f} tokens/s: "
        f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f}); {use} on {device}",
        flush=True,
    )


def report_loss(name: str, scores: list[Score], baseline: list[Score]) -> None:
    losses = [score.loss for score in scores]
    line = f"{name:<15} perplexity {math.exp(statistics.fmean(losses)):.3f} over {len(losses)} tokens"
    if scores is not baseline:
        divergence = statistics.fmean(map(Score.divergence, baseline, scores))
        line += f", {describe_change(losses, [score.loss for score in baseline])}, KL divergence {divergence:.5f}"
    print(line, flush=True)


def compare_loss(octavo: Octavo, bf16: Path, args: argparse.Namespace) -> None:
    with octavo.serve(args.model, with_tokenizer=True, max_model_len=POSITIONS) as server:
        tokens = server.post("/tokenize", {"prompt": args.text.read_text(), "add_special_tokens": False})
    windows = cut(tokens["tokens"], WINDOW, args.windows)
    ours, theirs = {}, {}
    for scheme in dict.fromkeys(["bf16", *args.schemes]):
        ours[scheme] = octavo_scores(octavo, args.model, scheme, windows)
        report_loss(f"Octavo {scheme}", ours[scheme], ours["bf16"])
        with llama_model(bf16, scheme) as model:
            theirs[scheme] = llama_scores(model, windows, args.threads)
        report_loss(f"llama.cpp {SCHEMES[scheme]}", theirs[scheme], theirs["bf16"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="the folder of a BF16 checkpoint")
    parser.add_argument("--octavo", type=Path, default=Path(__file__).parent.parent / "build/bin/octavo")
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="of timing; 0 for none")
    parser.add_argument("--text", type=Path, help="measure perplexity on this file")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens, from the start of the text")
    args = parser.parse_args()
    if not args.octavo.is_file():
        parser.error(f"{args.octavo} does not exist: build it with `make`")
    if not (args.model / "config.json").is_file():
        parser.error(f"{args.model} has no config.json")
    if args.threads < 1 or args.windows < 1 or args.rounds < 0:
        parser.error("--threads and --windows must be at least 1, and --rounds at least 0")
    return args


def main() -> None:
    args = parse_arguments()
    llama_cpp.set_verbose(False)
    llama_cpp.llama_backend_init()
    system = llama_cpp.llama_print_system_info().decode()
    print(f"llama-cpp-python {llama_cpp.__version__}, {system}", flush=True)
    if "AVX2 = 1" not in system and "NEON = 1" not in system:
        raise SystemExit("this llama.cpp was built without AVX2 or NEON, so the comparison would flatter Octavo")

    os.environ["OCTAVO_NUM_THREADS"] = str(args.threads)
    octavo = Octavo(args.octavo, "cpu")
    with tempfile.TemporaryDirectory() as scratch:
        bf16 = Path(scratch) / "bf16.gguf"
        write_gguf(args.model, bf16)
        ceilings = Ceilings(Path(scratch), args.threads)
        for scheme in args.schemes if args.rounds > 0 else []:
            print(f"ceilings {ceilings.measure()}", flush=True)
            with llama_model(bf16, scheme) as model:
                for case in CASES:
                    compare_speed(octavo, model, scheme, case, args)
        if args.text:
            compare_loss(octavo, bf16, args)


if __name__ == "__main__":
    main()
