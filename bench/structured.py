"""Measures what a JSON Schema costs: output tokens a second with and without one, in turns.

The model has Llama-3.1-8B's shape and dummy weights. Masks cost what the vocabulary makes them cost,
so --tokenizer should be a real one of about that model's 128,256 tokens.
"""

import argparse
import math
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from octavo_process import Octavo, Server
from shapes import LLAMA_8B, write_config

TINY = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}
PROMPT_TOKENS = 128
STRING_TOKENS = 8


def record(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


TEXT = {"type": "string"}
ORDER = record(
    id={"type": "integer", "minimum": 1, "maximum": 999_999},
    status={"enum": ["open", "paid", "shipped", "returned"]},
    customer=record(name={"type": "string", "maxLength": 40}, city=TEXT, is_member={"type": "boolean"}),
    placed={"type": "string", "format": "date"},
    items={"type": "array", "items": record(title=TEXT, price={"type": "number"}), "minItems": 1, "maxItems": 5},
    note={"anyOf": [TEXT, {"type": "null"}]},
)
# More orders than there are tokens for, so that no output ends.
SCHEMA = record(orders={"type": "array", "items": ORDER, "minItems": 50})


def run(server: Server, batch: int, output_len: int, seed: int, **fields: object) -> tuple[float, str]:
    """The seconds that a batch takes, and its first output."""
    rng = random.Random(seed)
    prompts = [rng.choices(range(1000, 20_000), k=PROMPT_TOKENS) for _ in range(batch)]
    body = {"prompt": prompts, "max_tokens": output_len, "ignore_eos": True, "temperature": 1, **fields}
    start = time.perf_counter()
    reply = server.post("/v1/completions", body)
    seconds = time.perf_counter() - start
    if reply["usage"]["completion_tokens"] != batch * output_len:
        raise RuntimeError(f"some outputs ended early: {reply['usage']}")
    return seconds, reply["choices"][0]["text"]


def measure(server: Server, batch: int, output_len: int, rounds: int) -> None:
    # Dummy weights would stay in their first string for hundreds of tokens, so both runs favour its end.
    quote = server.post("/tokenize", {"prompt": '"', "add_special_tokens": False})["tokens"][-1]
    plain = {"logit_bias": {quote: math.log(LLAMA_8B["vocab_size"] / STRING_TOKENS)}}
    cases: dict[str, dict[str, Any]] = {"plain": plain, "schema": {**plain, "structured_outputs": {"json": SCHEMA}}}
    run(server, batch, 4, 0, **plain)
    first, cached = (run(server, 1, 1, 1, **cases["schema"])[0] for _ in range(2))
    print(f"First token with the schema: {first * 1e3:.0f} ms with compiling, {cached * 1e3:.0f} ms once cached")
    rates: dict[str, list[float]] = {name: [] for name in cases}
    sample = ""
    for seed, name in enumerate(list(cases) * rounds, start=2):
        seconds, sample = run(server, batch, output_len, seed, **cases[name])
        rates[name].append(batch * output_len / seconds)
    print(f"An output begins {sample[:300]!a}")
    for name, values in rates.items():
        print(f"{name}: {statistics.median(values):.0f} tokens/s, from {min(values):.0f} to {max(values):.0f}")
    print(f"The schema costs {1 - statistics.median(rates['schema']) / statistics.median(rates['plain']):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--octavo", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/octavo")
    parser.add_argument("--tokenizer", type=Path, required=True, help="a folder")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--output-len", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="one narrow layer, to try this on a CPU")
    args = parser.parse_args()
    octavo = Octavo(args.octavo, args.device)
    with tempfile.TemporaryDirectory() as folder:
        model = write_config(LLAMA_8B | TINY if args.tiny else LLAMA_8B, Path(folder))
        options = {"tokenizer": args.tokenizer, "load_format": "dummy", "max_model_len": 4096}
        with octavo.serve(model, True, **options) as server:
            measure(server, args.batch, args.output_len, args.rounds)


if __name__ == "__main__":
    main()
