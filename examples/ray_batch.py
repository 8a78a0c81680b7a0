"""Completes a data set of prompts with several replicas of a model, on Ray Data.

Each line of the input is a JSON object with a "prompt", and gains a "completion" and a "finish_reason". Lines come out
in any order. It starts Ray here, unless RAY_ADDRESS names a cluster, whose nodes all need Octavo and the paths.
"""

import argparse
import os
import zlib
from typing import Any

import ray


class Replica:
    """Ray makes each in a process of its own, which sees only the GPUs that it was given."""

    def __init__(self, model: str, engine: dict[str, Any], sampling: dict[str, Any], threads: int) -> None:
        from octavo import LLM

        # Ray counts CPUs but does not hold a process to them, so each replica would take the whole machine's.
        os.environ["OCTAVO_NUM_THREADS"] = str(threads)
        self.llm = LLM(model, **engine)
        self.sampling = sampling

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        from octavo import SamplingParams

        prompts = [str(prompt) for prompt in batch["prompt"]]
        # With a seed of its own, a line gets the same answer in any batch, on any replica, and when Ray retries it.
        params = [SamplingParams(seed=zlib.crc32(prompt.encode()), **self.sampling) for prompt in prompts]
        choices = [output.outputs[0] for output in self.llm.generate(prompts, params, use_tqdm=False)]
        return batch | {
            "completion": [choice.text for choice in choices],
            "finish_reason": [choice.finish_reason for choice in choices],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("input", help="a JSON Lines file, a folder of them, or a URI that Ray can read")
    parser.add_argument("output", help="a folder for JSON Lines files")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--cpus", type=int, default=1, help="for each replica; leave Ray one to read and write with")
    parser.add_argument("--gpus", type=int, default=0, help="for each replica, which splits the model among them")
    parser.add_argument("--cache-gib", type=float, default=2, help="each replica's cache, without GPUs")
    parser.add_argument("--batch-size", type=int, default=256, help="prompts that a replica gets at a time")
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--temperature", type=float, default=0.8)
    args = parser.parse_args()

    on_gpus = {"device": "cuda", "tensor_parallel_size": args.gpus}
    on_cpus = {"device": "cpu", "kv_cache_memory_bytes": int(args.cache_gib * 2**30)}
    sampling = {"max_tokens": args.max_tokens, "temperature": args.temperature}
    # A replica takes whole blocks, and a file may be read as a single one.
    prompts = ray.data.read_json(args.input, lines=True).repartition(target_num_rows_per_block=args.batch_size)
    prompts.map_batches(
        Replica,
        fn_constructor_args=(args.model, on_gpus if args.gpus else on_cpus, sampling, args.cpus),
        compute=ray.data.ActorPoolStrategy(size=args.replicas),
        batch_size=args.batch_size,
        num_cpus=args.cpus,
        num_gpus=args.gpus,
    ).write_json(args.output)


if __name__ == "__main__":
    main()
