"""Quantizes a small model on the CPU with GPTQModel or llm-compressor, for perplexity.py to measure.

They calibrate on the end of the text, since perplexity.py scores its start. docs/quantization.md names their versions.
"""

import argparse
import importlib
import os
from pathlib import Path
from typing import Any

CONTEXT = 512
# SmolLM2-135M is 576 wide, which the usual 128 does not divide.
GROUP = 64

GPTQMODEL: dict[str, dict[str, Any]] = {
    "gptq": {"desc_act": True, "act_group_aware": False},
    "awq": {"method": "awq", "format": "gemm", "sym": False},
}
# Presets of compressed-tensors, which round to the nearest.
PRESETS = ["W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"]

Samples = list[dict[str, list[int]]]


def run_gptqmodel(model: str, scheme: str, samples: Samples, folder: Path) -> None:
    os.environ.setdefault("GPTQMODEL_CPU_WORKERS", "2")  # It does not start with fewer.
    tool = importlib.import_module("gptqmodel")
    config = tool.QuantizeConfig(
        group_size=GROUP, device="cpu", offload_to_disk=False, pack_impl="original", **GPTQMODEL[scheme]
    )
    writer = tool.GPTQModel.load(model, config)
    writer.quantize(samples, backend=getattr(tool.BACKEND, f"{scheme.upper()}_TORCH"))
    writer.save(str(folder))


def run_llm_compressor(model: str, preset: str, samples: Samples, folder: Path) -> None:
    names = ["llmcompressor", "llmcompressor.modifiers.quantization", "compressed_tensors.quantization", "datasets"]
    tool, modifiers, formats, datasets = map(importlib.import_module, names)
    scheme = formats.preset_name_to_scheme(preset, ["Linear"])
    if scheme.weights.group_size:
        scheme.weights.group_size = GROUP
    tool.oneshot(
        model=model,
        recipe=modifiers.QuantizationModifier(config_groups={"all": scheme}, ignore=["lm_head"]),
        dataset=datasets.Dataset.from_list(samples),
        num_calibration_samples=len(samples),
        pipeline="basic" if preset == "FP8" else "datafree",  # Only that one has scales for its inputs.
        output_dir=str(folder),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("schemes", nargs="+", choices=[*GPTQMODEL, *PRESETS])
    parser.add_argument("--output", type=Path, required=True, help="gets a folder for each scheme")
    parser.add_argument("--windows", type=int, default=8, help=f"how many of {CONTEXT} tokens to calibrate on")
    args = parser.parse_args()

    tokenizer = importlib.import_module("transformers").AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(args.text.read_text(), add_special_tokens=False).input_ids[-args.windows * CONTEXT :]
    windows = [tokens[first : first + CONTEXT] for first in range(0, len(tokens), CONTEXT)]
    samples = [{"input_ids": window, "attention_mask": [1] * len(window)} for window in windows]
    for scheme in args.schemes:
        run = run_gptqmodel if scheme in GPTQMODEL else run_llm_compressor
        run(args.model, scheme, samples, args.output / scheme)


if __name__ == "__main__":
    main()
