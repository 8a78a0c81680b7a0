"""What sparse prefill costs a real model: passkeys found and perplexity, beside dense prefill's.

Flags that it does not know go to the sparse server, as in `--sparse-prefill=auto --sparse-prefill-start=0`.
"""

import argparse
import math
import random
import statistics
from pathlib import Path

from octavo_process import Octavo, Server
from perplexity import cut, describe_change

TASK = "There is an important info hidden inside a lot of irrelevant text. Find it and memorize it.\n"
FILLER = "The grass is green. The sky is blue. The sun is yellow. Here we go. There and back again. "
QUESTION = "\nWhat is the pass key? The pass key is"


def tokenize(server: Server, text: str) -> list[int]:
    return list(server.post("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"])


def count_passkeys(server: Server, length: int, count: int) -> int:
    """The key lies at evenly spread depths."""
    repeats = (length - 80) // (len(tokenize(server, FILLER * 2)) - len(tokenize(server, FILLER)))
    keys = random.Random(0)
    found = 0
    for index in range(count):
        key, before = keys.randrange(10_000, 100_000), repeats * index // count
        needle = f"The pass key is {key}. Remember it. {key} is the pass key. "
        prompt = TASK + FILLER * before + needle + FILLER * (repeats - before) + QUESTION
        reply = server.post("/v1/completions", {"prompt": prompt, "max_tokens": 8, "temperature": 0})
        found += str(key) in reply["choices"][0]["text"]
    return found


def losses(server: Server, text: str, length: int, windows: int) -> list[float]:
    found = []
    for window in cut(tokenize(server, text), length, windows):
        reply = server.post("/v1/completions", {"prompt": window, "max_tokens": 1, "prompt_logprobs": 0})
        scores = reply["choices"][0]["prompt_logprobs"]
        found += [-scores[index][str(window[index])]["logprob"] for index in range(1, length)]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--length", type=int, default=8000, help="tokens in a prompt")
    parser.add_argument("--passkeys", type=int, default=50)
    parser.add_argument("--windows", type=int, default=2, help="of the text, for the perplexity")
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    parser.add_argument("--device", default="cpu")
    args, extras = parser.parse_known_args()
    sparse = dict(flag.removeprefix("--").split("=", 1) for flag in extras)

    octavo, text, dense_losses = Octavo(args.program, args.device), args.text.read_text(), None
    for name, flags in (("dense", {}), ("sparse", sparse)):
        with octavo.serve(args.model, with_tokenizer=True, max_model_len=args.length + 16, **flags) as server:
            found = count_passkeys(server, args.length, args.passkeys)
            after_passkeys = server.sparse_keys()
            print(f"{name}: {found} of {args.passkeys} passkeys{after_passkeys.describe()}", flush=True)
            ours = losses(server, text, args.length, args.windows)
            change = f", {describe_change(ours, dense_losses)}" if dense_losses else ""
            kept = server.sparse_keys().since(after_passkeys).describe()
            print(f"{name}: perplexity {math.exp(statistics.fmean(ours)):.3f}{change}{kept}", flush=True)
            dense_losses = ours


if __name__ == "__main__":
    main()
