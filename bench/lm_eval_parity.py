#!/usr/bin/env python3
"""Check that lm-evaluation-harness scores a model served by Octavo as it scores it in transformers.

Needs `pip install 'lm-eval[api]' transformers accelerate`. The tasks are made here, so no data set is downloaded. Both
sides compute in float32 on the CPU. Exits with 1 unless every sample's text, greedy flag and score is the same, and its
log-likelihood within the tolerance.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.tasks import TaskManager

from octavo_process import Octavo

CONTEXT = 512
TOLERANCE = 2e-3
CAPITALS = {
    "France": "Paris",
    "Iceland": "Reykjavík",
    "Japan": "Tokyo",
    "Colombia": "Bogotá",
    "Australia": "Canberra",
    "Turkey": "Ankara",
    "Canada": "Ottawa",
    "Moldova": "Chișinău",
    "Brazil": "Brasília",
    "Nigeria": "Abuja",
    "Switzerland": "Bern",
    "India": "New Delhi",
}
# What each task is, apart from its documents. The second item names its metrics.
TASKS: dict[str, tuple[dict[str, Any], list[str]]] = {
    "choose": ({"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "label"}, ["acc"]),
    "perplexity": (
        {"output_type": "loglikelihood_rolling", "doc_to_target": "answer"},
        ["word_perplexity"],
    ),
    "generate": (
        {
            "output_type": "generate_until",
            "doc_to_target": "answer",
            "generation_kwargs": {"until": ["\n", "."], "max_gen_toks": 12, "do_sample": False},
        },
        ["exact_match"],
    ),
}


def documents(task: str) -> Iterator[dict[str, Any]]:
    draw = random.Random(0)
    facts = {country: f"The capital of {country} is {city}." for country, city in CAPITALS.items()}
    if task == "perplexity":
        yield from ({"text": "", "answer": " ".join(draw.sample(list(facts.values()), n))} for n in (1, 6, 12))
        return
    for country, city in CAPITALS.items():
        others = [other for other in CAPITALS if other != country]
        examples = "".join(f"{facts[other]}\n" for other in draw.sample(others, draw.randrange(4)))
        choices = sorted([city, *(CAPITALS[other] for other in draw.sample(others, 3))])
        text = f"{examples}The capital of {country} is"
        yield {"text": text, "choices": choices, "label": choices.index(city), "answer": f" {city}"}


def write_tasks(folder: Path) -> None:
    for name, (config, metrics) in TASKS.items():
        data = folder / f"{name}.jsonl"
        data.write_text("".join(json.dumps(document) + "\n" for document in documents(name)))
        source = {"data_files": {"test": str(data)}, "cache_dir": str(folder)}
        task: dict[str, Any] = {"task": name, "dataset_path": "json", "dataset_kwargs": source, "test_split": "test"}
        task |= {"doc_to_text": "text", "metric_list": [{"metric": metric} for metric in metrics], **config}
        (folder / f"{name}.yaml").write_text(json.dumps(task))


def evaluate(folder: Path, back_end: str, **arguments: object) -> Any:
    tasks = TaskManager(include_path=str(folder), include_defaults=False)
    return lm_eval.simple_evaluate(
        back_end, arguments, list(TASKS), batch_size=4, device="cpu", task_manager=tasks, bootstrap_iters=0
    )


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def compare(task: str, ours: Any, theirs: Any) -> bool:
    pairs: list[tuple[Any, Any]] = []
    for mine, other in zip(ours["samples"][task], theirs["samples"][task], strict=True):
        responses = ([sample["resps"], [sample[name] for name in TASKS[task][1]]] for sample in (mine, other))
        pairs += zip(*map(leaves, responses), strict=True)
    largest = max((abs(a - b) for a, b in pairs if isinstance(a, float)), default=0)
    unequal = [(a, b) for a, b in pairs if not (abs(a - b) <= TOLERANCE if isinstance(a, float) else a == b)]
    print(f"{task}: {len(ours['samples'][task])} samples, largest difference {largest:.1e}, unequal: {unequal}")
    agrees = not unequal
    for metric in TASKS[task][1]:
        mine, other = (results["results"][task][f"{metric},none"] for results in (ours, theirs))
        print(f"  {metric}: Octavo {mine:.5f}, transformers {other:.5f}")
        agrees &= math.isclose(mine, other, rel_tol=1e-4)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/bin/octavo"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    model = arguments.model

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tasks(folder)
        options = {"dtype": "float32", "max_model_len": CONTEXT, "kv_cache_memory_bytes": "256M"}
        with Octavo(arguments.program, "cpu").serve(model, with_tokenizer=True, **options) as server:
            url = f"{server.url}/v1/completions"
            ours = evaluate(folder, "local-completions", model=model, base_url=url, max_length=CONTEXT)
        theirs = evaluate(folder, "hf", pretrained=model, dtype="float32", max_length=CONTEXT)
    agreements = [compare(task, ours, theirs) for task in TASKS]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
