"""Perplexity of a model on a text file, through Octavo or through transformers.

The text is tokenized as a whole and cut into windows that do not overlap. Each is scored on its own, and every token
but its first counts. With `--save` on one run and `--against` on another, the same tokens are compared one by
one, which shows far smaller differences than the perplexities' own uncertainty would.
"""

import argparse
import importlib
import json
import math
import statistics
from pathlib import Path

from octavo_process import Octavo

ENGINE_FLAGS = ["dtype", "quantization", "kv_cache_dtype"]


def cut(tokens: list[int], context: int, count: int) -> list[list[int]]:
    if len(tokens) < context * count:
        raise SystemExit(f"the text has {len(tokens)} tokens, too few for {count} windows of {context}")
    return [tokens[index * context : (index + 1) * context] for index in range(count)]


def octavo_losses(octavo: Octavo, model: str, text: str, context: int, count: int, **flags: str) -> list[float]:
    """The negative logprob of each token that counts."""
    losses = []
    with octavo.serve(model, with_tokenizer=True, kv_cache_memory_bytes=2**30, max_model_len=context + 1, **flags) as s:
        tokens = s.post("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]
        for window in cut(tokens, context, count):
            reply = s.post("/v1/completions", {"prompt": window, "max_tokens": 1, "prompt_logprobs": 0})
            scores = reply["choices"][0]["prompt_logprobs"]
            losses += [-scores[index][str(window[index])]["logprob"] for index in range(1, context)]
    return losses


def transformers_losses(model: str, text: str, context: int, count: int, dtype: str) -> list[float]:
    torch, transformers = map(importlib.import_module, ["torch", "transformers"])
    tokens = transformers.AutoTokenizer.from_pretrained(model)(text, add_special_tokens=False).input_ids
    reference = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    losses = []
    with torch.no_grad():
        for window in torch.tensor(cut(tokens, context, count)):
            logits = reference(window[None]).logits[0, :-1].float()
            losses += torch.nn.functional.cross_entropy(logits, window[1:], reduction="none").tolist()
    return losses


def describe_change(losses: list[float], baseline: list[float]) -> str:
    changes = [ours - theirs for ours, theirs in zip(losses, baseline, strict=True)]
    error = statistics.stdev(changes) / math.sqrt(len(changes))
    return f"{math.expm1(statistics.fmean(changes)):+.2%} (standard error {error:.2%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--context", type=int, default=512, help="tokens in a window")
    parser.add_argument("--windows", type=int, default=8, help="how many, from the start of the text")
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    parser.add_argument("--device", default="cpu")
    for name in ENGINE_FLAGS:
        parser.add_argument(f"--{name.replace('_', '-')}", help="as for octavo serve")
    parser.add_argument("--transformers", action="store_true", help="run transformers instead, on the CPU")
    parser.add_argument("--save", type=Path, help="write each token's loss to this JSON file")
    parser.add_argument("--against", type=Path, help="compare with a file that --save wrote")
    args = parser.parse_args()
    if args.transformers and (args.quantization or args.kv_cache_dtype):
        parser.error("--quantization and --kv-cache-dtype are Octavo's flags")

    work = args.model, args.text.read_text(), args.context, args.windows
    if args.transformers:
        losses = transformers_losses(*work, args.dtype or "float32")
    else:
        flags = {name: value for name in ENGINE_FLAGS if (value := getattr(args, name))}
        losses = octavo_losses(Octavo(args.program, args.device), *work, **flags)
    if args.save:
        args.save.write_text(json.dumps(losses))
    change = f", {describe_change(losses, json.loads(args.against.read_text()))}" if args.against else ""
    print(f"perplexity {math.exp(statistics.fmean(losses)):.3f} over {len(losses)} tokens{change}")


if __name__ == "__main__":
    main()
