"""Seeds for the targets of tests/fuzz. Run with the `fuzz` preset's build, it fuzzes them: see `make fuzz`."""

import argparse
import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import safetensors.torch
import torch

from conftest import ROOT, program
from quantized import quantization_config
from quantized_cases import CASES
from request_maker import RequestMaker
from test_chat_template import CASES as TEMPLATES
from test_tokenizer import PIPELINES, metaspace, random_texts
from tiny_models import VARIANTS
from vision_models import FAMILIES, TEXT, make_tokenizer

# Inputs that once showed a fault, in a folder for each target.
FINDINGS = ROOT / "tests/fuzz/findings"


def tokenizer_seeds():
    """Their vocabularies are cut short, so that the pipelines get their share of the changes."""
    makers = [*PIPELINES.values(), lambda: metaspace("first", True)]
    for make, text in zip(makers, random_texts(len(makers)), strict=False):
        file = json.loads(make().to_str())
        model = file["model"]
        vocab = model["vocab"] = {name: id for name, id in model["vocab"].items() if id < 300}
        model["merges"] = [pair for pair in model["merges"] if {*pair, "".join(pair)} <= vocab.keys()]
        config = {"eos_token": "</s>", "add_bos_token": True, "bos_token": {"content": "<s>"}}
        config["added_tokens_decoder"] = {"900": {"content": "<x>", "special": True, "lstrip": True}}
        yield {"tokenizer.json": file, "tokenizer_config.json": config, "text": f"<s>{text[:60]} a word <mask>"}
    for name in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        yield {
            "vocab.json": {"a": 0, "b": 1, "ab": 2, "Ġ": 3, "<|endoftext|>": 4},
            "merges.txt": "#version: 0.2\na b\n",
            "tokenizer_config.json": {"tokenizer_class": name, "add_prefix_space": True},
            "special_tokens_map.json": {"eos_token": "<|endoftext|>", "additional_special_tokens": ["<y>"]},
            "added_tokens.json": {"<y>": 5},
            "text": "ab a<y>",
        }


def tool_calls_seeds():
    call = '{"name": "add", "arguments": {"text": "é\\n", "list": [1, {"a": null}]}}'
    replies = [
        f"Hi <tool_call>\n{call}\n</tool_call><tool_call>{call}</tool_call>",
        f"<|python_tag|>{call.replace('arguments', 'parameters')}; {call}",
        f'[TOOL_CALLS][{call}, {call}][TOOL_CALLS]add[CALL_ID]abc[ARGS]{{"count": 1}}',
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant to=functions.add<|channel|>commentary "
        "<|constrain|>json<|message|>{}<|call|><|channel|>final<|message|>Yes<|return|>",
        "<|python_start|>[add(text='a\\x41', list=[1.5, (True,), {'k': None}]), add()]<|python_end|>",
        "<tool_call>\n<function=add>\n<parameter=count>\n7\n</parameter>\n</function>\n</tool_call>",
    ]
    for choice in range(8 * len(replies)):
        thought = "<think>Hm</think>\n" if choice // len(replies) % 4 else ""
        yield bytes([choice, choice]) + (thought + replies[choice % len(replies)]).encode()


def weights_seeds():
    matrix = torch.arange(6.0).reshape(2, 3)
    tensors = {"a": matrix, "b": matrix.bfloat16(), "mask": matrix > 0, "none": torch.zeros(0)}
    yield safetensors.torch.save(tensors, {"format": "pt"})
    yield {"a": {"dtype": "F32", "shape": [2, 4], "data_offsets": [0, 32]}} | {
        "b": {"dtype": "BF16", "shape": [16], "data_offsets": [32, 64]}
    }
    for zipped, protocol in [(True, 2), (False, 2), (True, 4)]:
        file = io.BytesIO()
        views = {"t": matrix.T[1:], "p": torch.nn.Parameter(matrix)}
        torch.save(tensors | views, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        yield file.getvalue()


def configs_seeds():
    for model_type, fields in [*VARIANTS.values(), *FAMILIES.items()]:
        yield {"model_type": model_type, **fields}
    llama = {"model_type": "llama", **VARIANTS["llama3"][1]}
    for case in CASES.values():
        yield llama | {"quantization_config": quantization_config(case.scheme, case.exceptions)}
    yield {"peft_type": "LORA", "r": 8, "lora_alpha": 2, "rank_pattern": {r"0\.mlp.*": 2}, "alpha_pattern": {"q": 1}}


def requests_seeds():
    maker = RequestMaker(0)
    for _ in range(400):
        yield dict(zip(("path", "body"), maker.fields(), strict=True))


def environment_with_model(folder):
    """For the target of requests. The model takes no images, and so nothing is ever fetched."""
    make_tokenizer().save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(TEXT | {"eos_token_id": 2}))
    (folder / "chat_template.jinja").write_text("{{ tools | tojson }}{% for m in messages %}{{ m }}{% endfor %}")
    return os.environ | {"OCTAVO_FUZZ_MODEL": str(folder), "OCTAVO_STUB_STEP_MS": "0"}


SEEDS = {
    "requests": requests_seeds,
    "tokenizer": tokenizer_seeds,
    "templates": lambda: (template.removeprefix("! ").encode() for template in TEMPLATES),
    "tool_calls": tool_calls_seeds,
    "weights": weights_seeds,
    "configs": configs_seeds,
}


def write_seeds(target, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target]()):
        (folder / f"seed-{index}").write_bytes(seed if isinstance(seed, bytes) else json.dumps(seed).encode())
    return folder


def fuzz(target, seconds):
    """Whether it found nothing. Its corpus, log and findings stay in the build's folder."""
    fuzzer = program(f"{target}_fuzzer")
    corpus = write_seeds(target, fuzzer.parents[1] / "corpus" / target)
    flags = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=16384", f"-artifact_prefix={corpus}-"]
    log = corpus.with_suffix(".log")
    env = environment_with_model(corpus.with_suffix(".model"))
    with log.open("w") as file:
        status = subprocess.run([fuzzer, corpus, *flags], stderr=file, env=env, check=False).returncode
    print(f"{target}: {log.read_text(errors='replace').splitlines()[-1]} ({log})", flush=True)
    return status == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=600)
    args = parser.parse_args()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sys.exit(not all(list(pool.map(lambda target: fuzz(target, args.seconds), args.targets))))
