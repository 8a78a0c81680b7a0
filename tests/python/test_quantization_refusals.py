"""A layout that is not supported, or that contradicts its config, is refused by name."""

import functools
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

from devices import serve_ids
from quantized import compressed_group, save_tensors
from quantized_cases import CASES, Case, compressed, gptq
from test_quantization import beside, edit_quantization, replace
from tiny_models import edit_config, edit_tensors


@pytest.fixture(scope="module")
def folders_of(tmp_path_factory):
    return functools.cache(lambda name: CASES[name].save(tmp_path_factory.mktemp(name)))


def refusal(folder, *flags):
    with pytest.raises(RuntimeError, match=r"exited with [12]:") as raised, serve_ids(folder, "cpu", *flags):
        pass
    return str(raised.value).splitlines()[-1]


def group(weights=(), **fields):
    """A change to the one config group of "w4a16"."""
    usual = compressed_group(compressed(), ["Linear"])
    return {"config_groups": {"group_0": usual | {"weights": usual["weights"] | dict(weights)} | fields}}


NVFP4 = {"type": "float", "strategy": "tensor_group", "group_size": 16}
DOWN = "layers.1.mlp.down_proj"
# A case, a change to its quantization_config or its tensors, and what the error must name.
REFUSALS = [
    ("gptq", {"bits": 3}, "bits is 3"),
    ("gptq", {"bits": 2}, "bits is 2"),
    ("gptq", {"dynamic": {"+:.*mlp": {"bits": 3}}}, "bits is 3"),
    ("gptq", {"dynamic": {"+:(": {}}}, "not valid"),
    ("gptq", {"group_size": -2}, "group_size"),
    ("gptq", {"checkpoint_format": "marlin"}, "marlin"),
    ("gptq", {"format": "bitblas"}, "bitblas"),
    ("gptq-zeros", {"format": "gptq_v2"}, "format contradicts"),
    ("gptq", {"is_marlin_format": True}, "is_marlin_format"),
    ("gptq", {"pack_dtype": "int16"}, "pack_dtype"),
    ("gptq", {"rotation": "hadamard"}, "rotation"),
    ("gptq", {"activation": {"mode": "w4a4"}}, "activation"),
    ("gptq", {"quant_method": "marlin"}, "marlin"),
    ("gptq", {"quant_method": "bitsandbytes"}, "bitsandbytes"),
    ("gptq", {"quant_method": "modelopt"}, "modelopt"),
    ("gptq", {"quant_method": "mxfp4"}, "mxfp4"),
    ("awq", {"version": "gemv"}, "gemv"),
    ("awq", {"version": "marlin"}, "marlin"),
    ("awq", {"backend": "llm-awq"}, "llm-awq"),
    ("awq", {"bits": 8}, "bits is 8"),
    ("w4a16", group(NVFP4, format="nvfp4-pack-quantized"), "nvfp4"),
    ("w4a16", group(format="mxfp8-quantized"), "mxfp8"),
    ("w4a16", group(format="marlin-24"), "marlin-24"),
    ("w4a16", group({"num_bits": 3}), "num_bits is 3"),
    ("w4a16", group({"strategy": "tensor_group"}), "tensor_group"),
    ("w4a16", group(targets=["Linear", "Embedding"]), "embedding"),
    ("w4a16", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    ("w4a16", {"transform_config": {"config_groups": {"R1": {"type": "hadamard"}}}}, "transform_config"),
    ("w4a16", {"moe_sparsity_config": {"method": "reap", "num_experts": [4, 4]}}, "moe_sparsity_config"),
    ("fp8-blocks", {"fmt": "e5m2"}, "e5m2"),
    ("fp8-blocks", {"weight_block_size": [128]}, "weight_block_size"),
    # GPTQModel's, whose weight_scale_inv divides.
    ("fp8-blocks", {"weight_scale_semantics": "inverse"}, "weight_scale_semantics"),
    # The config is possible, but is not that of the tensors.
    ("gptq", {"bits": 8}, "qweight"),
    ("gptq", {"checkpoint_format": "gptq_v2"}, "would have to be gptq"),
    ("gptq", replace(f"{DOWN}.qzeros", lambda words: words + 0x11111111), "would have to be gptq_v2"),
    ("gptq", {"group_size": 64}, "scales"),
    ("gptq", {"quant_method": "awq", "checkpoint_format": None}, "qweight"),
    ("awq", {"quant_method": "gptq"}, "qweight"),
    ("w4a16", group({"num_bits": 8}), "weight_packed"),
    ("w4a16", group({"symmetric": False}), "weight_zero_point"),
    ("w4a16", group({"actorder": "group"}), "weight_g_idx"),
    ("w4a16", group(targets=["re:.*self_attn"]), "mlp.gate_proj"),
    ("fp8-blocks", {"weight_block_size": [64, 128]}, "weight_scale_inv"),
    ("fp8-blocks", {"weight_block_size": None}, "weight_scale_inv"),
    ("fp8-tensor", {"activation_scheme": "static"}, "input_scale"),
    ("gptq", replace(f"{DOWN}.qweight", lambda words: words.view(torch.int16)), f"{DOWN}.qweight"),
    ("gptq", replace(f"{DOWN}.qweight", lambda words: words[:-1]), f"{DOWN}.qweight"),
    ("gptq", replace(f"{DOWN}.qzeros", None), f"{DOWN}.qzeros"),
    ("gptq", replace(f"{DOWN}.scales", torch.t), f"{DOWN}.scales"),
    ("gptq", replace(f"{DOWN}.scales", torch.Tensor.int), f"{DOWN}.scales"),
    ("gptq", replace(f"{DOWN}.g_idx", lambda groups: groups + 1), f"{DOWN}.g_idx"),
    ("gptq", replace(f"{DOWN}.g_idx", lambda groups: groups - 1), f"{DOWN}.g_idx"),
    ("gptq", beside("scales", bias=lambda scales: scales[0].clone()), ".bias"),
    ("gptq-ordered", replace(f"{DOWN}.g_idx", None), f"{DOWN}.g_idx"),
    ("w4a16", replace(f"{DOWN}.weight_shape", lambda shape: shape - 1), f"{DOWN}.weight_shape"),
    ("w4a16", beside("weight_scale", weight_global_scale=lambda _: torch.ones(1)), "weight_global_scale"),
    ("w8a8", replace(f"{DOWN}.weight", torch.Tensor.byte), f"{DOWN}.weight"),
    ("w8a8", replace(f"{DOWN}.weight", torch.Tensor.bfloat16), f"{DOWN}.weight"),
    ("w8a8", replace(f"{DOWN}.weight_scale", None), f"{DOWN}.weight"),
    ("w8a8-static", replace(f"{DOWN}.input_scale", torch.neg), f"{DOWN}.input_scale"),
    ("fp8-blocks", replace(f"{DOWN}.weight", lambda weight: weight.view(torch.float8_e5m2)), f"{DOWN}.weight"),
    ("fp8-blocks", replace(f"{DOWN}.weight_scale_inv", torch.t), f"{DOWN}.weight_scale_inv"),
    ("fp8-blocks", replace(f"{DOWN}.weight_scale_inv", torch.Tensor.byte), f"{DOWN}.weight_scale_inv"),
    ("fp8-blocks", replace(f"{DOWN}.weight_scale_inv", None), f"{DOWN}.weight"),
]


@pytest.mark.parametrize(("name", "change", "cause"), REFUSALS, ids=[f"{row[0]}-{row[2]}" for row in REFUSALS])
def test_refusal(folders_of, tmp_path, name, change, cause):
    folder = shutil.copytree(folders_of(name)[0], tmp_path / "model")
    edit_quantization(folder, **change) if isinstance(change, dict) else edit_tensors(folder, change)
    assert cause in refusal(folder).replace(str(folder), "")


@pytest.mark.parametrize("name", ["gptq", "w8a8", "fp8-blocks"])
def test_quantized_tensors_without_a_config(folders_of, tmp_path, name):
    edit_config(folder := shutil.copytree(folders_of(name)[0], tmp_path / "model"), quantization_config=None)
    assert "quantization_config" in refusal(folder)


def test_experts_that_are_quantized_as_one_tensor(folders_of, tmp_path):
    folder = shutil.copytree(folders_of("fp8-blocks-experts")[0], tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    experts = "model.layers.0.mlp.experts"
    for part, fused in [("weight", "gate_up_proj"), ("weight_scale_inv", "gate_up_proj_scale_inv")]:
        names = [name for name in tensors if re.fullmatch(rf"{experts}\.\d+\.(gate|up)_proj\.{part}", name)]
        halves = torch.stack([tensors.pop(name) for name in names])
        tensors[f"{experts}.{fused}"] = halves.reshape(len(names) // 2, -1, halves.shape[-1])
    save_tensors(tensors, folder)
    assert f"{experts}.gate_up_proj has the type F8_E4M3" in refusal(folder)


@pytest.mark.parametrize(
    "case", [Case("mixtral", gptq(group=32, order="apart")), Case("mixtral", gptq(), {".*5.w2": None})]
)
def test_experts_that_are_quantized_unalike(tmp_path, case):
    assert "block_sparse_moe.experts" in refusal(case.save(tmp_path)[0])


@pytest.mark.parametrize(
    ("is_quantized", "flag", "value", "cause"),
    [
        (True, "--quantization", "awq", "already quantized with gptq"),
        (True, "--quantization", "int4", "already quantized with gptq"),
        (False, "--quantization", "gptq", "not quantized"),
        (False, "--quantization", "bitsandbytes", "bitsandbytes"),
        (False, "--kv-cache-dtype", "fp8_e5m2", "fp8_e5m2"),
    ],
)
def test_flags(folders_of, is_quantized, flag, value, cause):
    error = refusal(folders_of("gptq")[not is_quantized], flag, value)
    assert flag in error and cause in error
