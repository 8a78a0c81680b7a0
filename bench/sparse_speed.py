"""Time to the first token of a long prompt, with sparse prefill and without, and the share of attention that is kept.

The model is a checkpoint with a `--text` to read, or else a folder with a config.json, for made-up weights and tokens.
Flags that it does not know go to the sparse server, as in `--sparse-prefill=auto`.
"""

import argparse
import itertools
import random
import time
from pathlib import Path

from octavo_process import Octavo
from sparse_accuracy import tokenize


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--lengths", type=int, nargs="+", default=[32768])
    parser.add_argument("--text", type=Path)
    parser.add_argument("--hf-overrides", default="{}", help="as for octavo serve, to raise the model's limit")
    parser.add_argument("--skip-dense", action="store_true")
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    parser.add_argument("--device", default="auto")
    args, extras = parser.parse_known_args()
    sparse = dict(flag.removeprefix("--").split("=", 1) for flag in extras)

    common = {
        "max_model_len": max(args.lengths) + 1,
        "hf_overrides": args.hf_overrides,
        "no_enable_prefix_caching": True,
    }
    common |= {} if args.text else {"load_format": "dummy"}
    dense: dict[int, float] = {}
    for flags in [sparse] if args.skip_dense else [{}, sparse]:
        with Octavo(args.program, args.device).serve(args.model, args.text is not None, **common, **flags) as server:
            source = tokenize(server, args.text.read_text()) if args.text else random.choices(range(30_000), k=2**20)
            next(server.token_times(source[:64], 1))
            for length in args.lengths:
                prompt, before = list(itertools.islice(itertools.cycle(source), length)), server.sparse_keys()
                start = time.perf_counter()
                seconds = next(server.token_times(prompt, 1)) - start
                gain = f", {dense[length] / seconds:.2f} times as fast" if flags and dense else ""
                kept = server.sparse_keys().since(before).describe()
                print(f"{length:,} tokens, {'sparse' if flags else 'dense'}: {seconds:.2f} s{gain}{kept}", flush=True)
                if not flags:
                    dense[length] = seconds


if __name__ == "__main__":
    main()
