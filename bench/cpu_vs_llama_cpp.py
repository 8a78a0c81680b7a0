#!/usr/bin/env python3
"""Compare Octavo's CPU back end with llama.cpp on random BF16 weights of SmolLM2-135M's shape.

Needs `pip install llama-cpp-python gguf`, which compiles llama.cpp for this machine. The two programs
take turns with the same threads, and each ratio is the median over rounds. llama.cpp gets the faster of
its two attention paths and is timed without sampling; Octavo is timed through its whole engine.
"""

import argparse
import json
import os
import statistics
import subprocess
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

LAYERS, HIDDEN, FFN, HEADS, KV_HEADS, HEAD_DIM, VOCAB = 30, 576, 1536, 9, 3, 64, 49152
POSITIONS, ROPE_THETA, EPSILON = 1024, 100000.0, 1e-5


@dataclass(frozen=True)
class Case:
    name: str
    sequences: int
    prompt: int
    steps: int  # Of decoding. With none, the prefill is what is timed.

    def rate(self, prefill_seconds: float, step_seconds: float) -> float:
        return self.sequences / step_seconds if self.steps else self.sequences * self.prompt / prefill_seconds


CASES = [
    Case("prefill 512", sequences=1, prompt=512, steps=0),
    Case("decode, 1 sequence", sequences=1, prompt=32, steps=64),
    Case("decode, 32 sequences", sequences=32, prompt=16, steps=16),
]


def write_config(folder: Path) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "num_hidden_layers": LAYERS,
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": VOCAB,
        "max_position_embeddings": POSITIONS,
        "rope_theta": ROPE_THETA,
        "rms_norm_eps": EPSILON,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))


def write_gguf(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(FFN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_vocab_size(VOCAB)
    writer.add_context_length(POSITIONS)
    writer.add_rope_freq_base(ROPE_THETA)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_tokenizer_model("none")

    shapes = {
        "attn_q": (HEADS * HEAD_DIM, HIDDEN),
        "attn_k": (KV_HEADS * HEAD_DIM, HIDDEN),
        "attn_v": (KV_HEADS * HEAD_DIM, HIDDEN),
        "attn_output": (HIDDEN, HEADS * HEAD_DIM),
        "ffn_gate": (FFN, HIDDEN),
        "ffn_up": (FFN, HIDDEN),
        "ffn_down": (HIDDEN, FFN),
    }
    matrices = {"token_embd": (VOCAB, HIDDEN)}
    norms = ["output_norm"]
    for layer in range(LAYERS):
        matrices |= {f"blk.{layer}.{name}": shape for name, shape in shapes.items()}
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    random = np.random.default_rng(0)
    bf16 = gguf.GGMLQuantizationType.BF16
    for name, shape in matrices.items():
        weight = 0.02 * random.standard_normal(shape, dtype=np.float32)
        writer.add_tensor(f"{name}.weight", gguf.quantize(weight, bf16), raw_dtype=bf16)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(HIDDEN, dtype=np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_append(context: Any, sequences: int, start: int, count: int) -> float:
    """Append `count` tokens to each sequence, with logits for the last, and return the seconds taken."""
    batch = llama_cpp.llama_batch_init(sequences * count, 0, 1)
    batch.n_tokens = sequences * count
    for row in range(batch.n_tokens):
        sequence, offset = divmod(row, count)
        batch.token[row] = (start + row) * 7919 % VOCAB
        batch.pos[row] = start + offset
        batch.n_seq_id[row] = 1
        batch.seq_id[row][0] = sequence
        batch.logits[row] = offset == count - 1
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
    with llama_context(model, case.sequences, threads, flash_attention) as context:
        llama_append(context, case.sequences, 0, case.prompt)  # Warms up.
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        prefill = llama_append(context, case.sequences, 0, case.prompt)
        steps = [llama_append(context, case.sequences, case.prompt + step, 1) for step in range(case.steps)]
    return case.rate(prefill, statistics.fmean(steps) if steps else 0)


def octavo_rate(program: Path, folder: Path, case: Case, threads: int) -> tuple[float, str]:
    """The rate, and the name of the device."""
    results = folder / "results.json"
    options = {
        "model": folder,
        "device": "cpu",
        "dtype": "bfloat16",
        "load-format": "dummy",
        "max-num-batched-tokens": case.sequences * case.prompt,
        "max-num-seqs": case.sequences,
        "batch-size": case.sequences,
        "input-len": case.prompt,
        "output-len": case.steps + 1,
        "temperature": 0,
        "num-iters-warmup": 1,
        "num-iters": 1,
        "output-json": results,
    }
    command = [str(program), "bench", "latency", "--skip-tokenizer-init"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = os.environ | {"OCTAVO_NUM_THREADS": str(threads)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(f"{program} failed: {run.stderr.strip()}")
    result = json.loads(results.read_text())
    return case.rate(result["time_to_first_token"], result["decode_step"]), result["device"]


def compare(program: Path, folder: Path, model: Any, case: Case, threads: int, rounds: int) -> None:
    ours, theirs = [], []
    for _ in range(rounds):
        rate, device = octavo_rate(program, folder, case, threads)
        ours.append(rate)
        theirs.append(max(llama_rate(model, case, threads, flash) for flash in (False, True)))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    print(
        f"{case.name:<21} Octavo {statistics.median(ours):7.1f}, llama.cpp {statistics.median(theirs):7.1f} tokens/s: "
        f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f}) on {device}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--octavo", type=Path, default=Path(__file__).parent.parent / "build/bin/octavo")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not args.octavo.is_file():
        parser.error(f"{args.octavo} does not exist: build it with `make`")
    if args.threads < 1 or args.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")

    llama_cpp.set_verbose(False)
    llama_cpp.llama_backend_init()
    system = llama_cpp.llama_print_system_info().decode()
    print(f"llama-cpp-python {llama_cpp.__version__}, {system}", flush=True)
    if "AVX2 = 1" not in system and "NEON = 1" not in system:
        raise SystemExit("this llama.cpp was built without AVX2 or NEON, so the comparison would flatter Octavo")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_config(folder)
        write_gguf(folder / "model.gguf")
        model = llama_cpp.llama_model_load_from_file(
            bytes(folder / "model.gguf"), llama_cpp.llama_model_default_params()
        )
        if not model:
            raise SystemExit("llama.cpp could not load the model")
        for case in CASES:
            compare(args.octavo, folder, model, case, args.threads, args.rounds)
        llama_cpp.llama_model_free(model)


if __name__ == "__main__":
    main()
