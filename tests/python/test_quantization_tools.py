"""Checkpoints that the real tools write, against transformers on the weights as each tool dequantizes them.

Only compressed-tensors is among the locked dependencies. docs/quantization.md says how to run the rest.
"""

import json
import os
import shutil
from types import SimpleNamespace

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from quantized import BLOCK, CHANNEL, TENSOR, compressed_group, module_tensors, quantize, ranges, save_tensors
from quantized import Scheme as OurScheme
from quantized_cases import CASES, MODELS, TOKENS, TOLERANCE, rounded_logprobs
from test_quantization import FP8_CACHE, cpu_scores
from tiny_models import VOCABULARY, auto_class, edit_config, errors, make_model, random_tokens

# GPTQModel does not start with fewer, which is its default on two cores.
os.environ.setdefault("GPTQMODEL_CPU_WORKERS", "2")

CALIBRATION = [{"input_ids": random_tokens(256, seed), "attention_mask": [1] * 256} for seed in range(1, 5)]


def schemes_of(*methods):
    schemes = {case.scheme: name for name, case in reversed(CASES.items()) if case.scheme.method in methods}
    return [pytest.param(scheme, id=name) for scheme, name in schemes.items()]


def sample_matrix(scheme, shape=(136, 768)):
    matrix = quantize("x.proj", torch.randn(shape, generator=torch.Generator().manual_seed(0)), scheme)
    linear = torch.nn.Linear(*reversed(shape), bias=False).requires_grad_(False)
    linear.weight.copy_(matrix.dequantize())
    return matrix, linear, module_tensors("x.proj", matrix, scheme)


def assert_same_bytes(ours, theirs):
    def describe(tensor):
        return tensor.dtype, tensor.shape, tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes()

    assert ours.keys() == theirs.keys()
    assert [name for name in ours if describe(ours[name]) != describe(theirs[name])] == []


@pytest.mark.parametrize("scheme", schemes_of("compressed-tensors"))
def test_our_packer_writes_what_compressed_tensors_does(scheme):
    compressors = pytest.importorskip("compressed_tensors.compressors")
    from compressed_tensors.compressors.format import infer_module_format
    from compressed_tensors.quantization import QuantizationScheme

    if scheme.order:
        pytest.skip("compressed-tensors no longer writes weight_g_idx")
    matrix, linear, ours = sample_matrix(scheme)
    state = {"weight": linear.weight} | {key: ours[key] for key in ours.keys() & {"weight_scale", "input_scale"}}
    if not scheme.symmetric:
        state["weight_zero_point"] = (matrix.zeros - 2 ** (scheme.bits - 1)).char()
    theirs = QuantizationScheme(**compressed_group(scheme, ["Linear"]) | {"format": None})
    written = infer_module_format(torch.nn.Linear, theirs).value
    assert written == compressed_group(scheme, [])["format"]
    assert_same_bytes(ours, compressors.BaseCompressor.get_value_from_registry(written).compress(state, theirs))


def gptqmodel_linear(kind, scheme, linear):
    group = scheme.group if scheme.group in kind.SUPPORTS_GROUP_SIZE else pytest.skip("GPTQModel has no such group")
    sizes = {"in_features": linear.in_features, "out_features": linear.out_features}
    return kind(bits=scheme.bits, group_size=group, sym=scheme.symmetric, desc_act=bool(scheme.order), **sizes)


@pytest.mark.parametrize("scheme", schemes_of("gptq", "gptq_v2", "awq"))
def test_our_packer_writes_what_gptqmodel_does(scheme):
    gptqmodel = pytest.importorskip("gptqmodel")
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    matrix, linear, ours = sample_matrix(scheme)
    packed = gptqmodel_linear(AwqTorchLinear if scheme.method == "awq" else TorchLinear, scheme, linear)
    pack = packed.pack if scheme.method == "awq" else packed.pack_original
    pack(linear, matrix.scales.float(), matrix.zeros.float(), matrix.groups.int())
    if scheme.method == "gptq":
        convert_gptq_v2_to_v1_format_module(packed, gptqmodel.QuantizeConfig(bits=scheme.bits))
    assert_same_bytes(ours, {name: getattr(packed, name) for name in ours})


def transformers_fp8(operation, block=(128, 128)):
    from transformers.integrations import finegrained_fp8

    config = transformers.FineGrainedFP8Config(weight_block_size=block)
    return getattr(finegrained_fp8, operation)(SimpleNamespace(quantization_config=config))


def test_transformers_reads_our_fp8_blocks_as_we_do():
    _, linear, ours = sample_matrix(CASES["fp8-blocks"].scheme, (256, 384))
    assert torch.equal(transformers_fp8("Fp8Dequantize").convert(ours)["weight"][0], linear.weight)


def check_against_dense(folder, dequantized):
    """`dequantized` has the weights of the quantized modules, by the modules' names."""
    dense = shutil.copytree(folder, folder.with_name("dense"))
    config = json.loads((dense / "config.json").read_text())
    del config["quantization_config"]
    (dense / "config.json").write_text(json.dumps(config))
    stored = load_file(folder / "model.safetensors")
    kept = [name for name in stored if name.rpartition(".")[0] not in dequantized or name.endswith(".bias")]
    tensors = {name: stored[name] for name in kept} | {f"{m}.weight": w for m, w in dequantized.items()}
    for gate in [name for name in tensors if config["model_type"] == "phi3" and ".gate_proj." in name]:
        halves = tensors.pop(gate), tensors.pop(gate.replace("gate", "up"))  # GPTQModel has split them.
        tensors[gate.replace("gate", "gate_up")] = torch.cat(halves)
    save_tensors(tensors, dense)
    assert dequantized
    assert errors(cpu_scores(folder), rounded_logprobs(dense, "float32")).max() < TOLERANCE


@pytest.mark.parametrize(
    ("model", "block"), [("llama", (128, 128)), ("experts", (128, 128)), ("striped", (128, 128)), ("biased", None)]
)
def test_fp8_from_transformers(tmp_path, model, block):
    """Its writer runs only as it loads a model onto a GPU, so this calls the two conversions that it would."""
    make_model(*MODELS[model]).save_pretrained(folder := tmp_path / "model")
    tensors, dequantized = load_file(folder / "model.safetensors"), {}
    for name in [name for name in tensors if name.endswith(("_proj.weight", "_qkv.weight", "_z.weight"))]:
        written = transformers_fp8("Fp8Quantize", block).convert({name: tensors[name]})
        tensors |= written
        parts = {key.rpartition(".")[2]: tensor for key, tensor in written.items()}
        [dequantized[name.removesuffix(".weight")]] = transformers_fp8("Fp8Dequantize", block).convert(parts)["weight"]
    save_tensors(tensors, folder)
    edit_config(folder, quantization_config=transformers.FineGrainedFP8Config(weight_block_size=block).to_dict())
    check_against_dense(folder, dequantized)


@torch.no_grad()
def check_against_decompressed(folder, model):
    """`model` is the one that was saved, and is still compressed."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import disable_quantization

    assert any(tensor.element_size() == 1 or tensor.dtype == torch.int32 for tensor in model.state_dict().values())
    ModelCompressor.from_pretrained_model(model).decompress_model(model)
    exact = model.apply(disable_quantization)(torch.tensor([TOKENS])).logits[0].double().log_softmax(-1)
    assert errors(cpu_scores(folder), exact).max() < TOLERANCE


def observe(module):
    """Sets scales by the least and the largest weight, which is llm-compressor's part."""
    from compressed_tensors.quantization.utils import calculate_qparams

    args = module.quantization_scheme.weights
    group = {"channel": CHANNEL, "tensor": TENSOR, "block": BLOCK}.get(args.strategy, args.group_size)
    groups = torch.arange(module.in_features) // (args.group_size or (128 if group == BLOCK else module.in_features))
    rows = {TENSOR: module.out_features, BLOCK: 128}.get(group, 1)
    bounds = (bound[::rows] for bound in ranges(module.weight.data, groups, OurScheme("", group=group)))
    for name, value in zip(["weight_scale", "weight_zero_point"], calculate_qparams(*bounds, args), strict=True):
        getattr(module, name).data.copy_(value.view_as(getattr(module, name)))
    if hasattr(module, "input_scale"):
        module.input_scale.data.fill_(0.05)


ASYMMETRIC_INPUTS = {"targets": ["Linear"], "weights": {}, "input_activations": {"symmetric": False}}


@pytest.mark.parametrize(
    ("model", "groups"),
    [("biased", {preset: ["Linear"]}) for preset in ["W4A16", "W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC"]]
    + [
        ("ragged", {"FP8_BLOCK": ["Linear"]}),
        ("striped", {"FP8_BLOCK": ["re:.*_proj$"], "W8A8": ["re:.*in_proj_(qkv|z)"]}),
        ("phi3", {"static": ASYMMETRIC_INPUTS}),
        ("llama", {"W4A16": ["Linear"], "FP8": ["re:.*k_proj"], "W8A16": ["model.layers.1.mlp.up_proj"]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_compressed_tensors(tmp_path, model, groups):
    library = pytest.importorskip("compressed_tensors")
    model = make_model(*MODELS[model])
    config = library.QuantizationConfig(config_groups=groups, ignore=["lm_head", r"re:.*\.0\.mlp\.down"])
    library.quantization.apply_quantization_config(model, config)
    for module in filter(library.quantization.utils.is_module_quantized, model.modules()):
        observe(module)
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    check_against_decompressed(tmp_path, model)


def save_with_tokenizer(model, folder):
    """The heavier tools want one, even for token ids."""
    make_model(*MODELS[model]).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    special = {"pad_token": "w0", "bos_token": "w1", "eos_token": "w2"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    return folder


def run_llm_compressor(tmp_path, model, modifier, **recipe):
    llmcompressor = pytest.importorskip("llmcompressor")
    from datasets import Dataset
    from llmcompressor.modifiers import quantization

    plain = save_with_tokenizer(model, tmp_path / "plain")
    loaded = auto_class(transformers.AutoConfig.from_pretrained(plain)).from_pretrained(plain)
    ignore = ["lm_head", r"re:.*(\.gate|_gate|in_proj_[ab])$", "re:.*vis(ual|ion)"]
    llmcompressor.oneshot(
        model=loaded,
        processor=transformers.AutoTokenizer.from_pretrained(plain),
        recipe=getattr(quantization, modifier)(targets="Linear", ignore=ignore, **recipe),
        dataset=Dataset.from_list(CALIBRATION),
        num_calibration_samples=len(CALIBRATION),
        pipeline="basic",
    )
    loaded.save_pretrained(tmp_path / "model", save_compressed=True)
    return tmp_path / "model", loaded


@pytest.mark.parametrize(
    ("model", "modifier", "scheme"),
    [
        ("biased", "GPTQModifier", "W4A16"),
        ("llama", "GPTQModifier", "W8A8"),
        ("gemma3-multimodal", "QuantizationModifier", "FP8_DYNAMIC"),
        ("experts", "QuantizationModifier", "W4A16_ASYM"),
        ("experts", "QuantizationModifier", "FP8_BLOCK"),
        ("mixtral", "QuantizationModifier", "FP8"),
        ("shared-expert", "QuantizationModifier", "FP8_DYNAMIC"),
    ],
)
def test_llm_compressor(tmp_path, model, modifier, scheme):
    check_against_decompressed(*run_llm_compressor(tmp_path, model, modifier, scheme=scheme))


def test_cache_scales_from_llm_compressor(tmp_path):
    cache = {"num_bits": 8, "type": "float", "strategy": "tensor"}
    folder, model = run_llm_compressor(tmp_path, "llama", "QuantizationModifier", kv_cache_scheme=cache)
    attention = [layer.self_attn for layer in model.model.layers]
    exact = rounded_logprobs(
        tmp_path / "plain", "float32", cache_scales=lambda i: (attention[i].k_scale.item(), attention[i].v_scale.item())
    )
    scores = cpu_scores(folder, *FP8_CACHE)
    assert errors(scores, exact).mean() < errors(scores, rounded_logprobs(tmp_path / "plain", "float32")).mean() / 50


ORDERED = {"desc_act": True, "act_group_aware": False}
AWQ = {"method": "awq", "format": "gemm", "sym": False}
OVERRIDES = {r"-:.*\.0\..*k_proj": {}, r"+:.*\.1\.mlp\.up": {"bits": 8, "group_size": 32, "sym": False}}
GPTQMODEL_CASES = {
    "default": ("biased", {}),
    "v1-zeros": ("llama", {"sym": False, "group_size": 16}),
    "v2-zeros": ("llama", {"sym": False, "group_size": 16, "format": "gptq_v2"}),
    "8-bits": ("llama", {"bits": 8, "sym": False, "group_size": -1, "act_group_aware": False}),
    "ordered-ragged": ("ragged", ORDERED),
    "dynamic": ("llama", {"dynamic": OVERRIDES}),
    "head": ("llama", {"lm_head": True}),
    "gpt2": ("gpt2", {"group_size": 32, **ORDERED}),
    "phi3": ("phi3", {"group_size": 32}),
    "experts": ("experts", {"group_size": 32, **ORDERED}),
    "striped": ("striped", {"group_size": 32}),
    "awq": ("biased", AWQ),
    "awq-experts": ("experts", {"group_size": 32, **AWQ}),
}


@pytest.mark.parametrize("name", GPTQMODEL_CASES)
def test_gptqmodel(tmp_path, monkeypatch, name):
    gptqmodel = pytest.importorskip("gptqmodel")
    from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm

    monkeypatch.chdir(tmp_path)  # It writes logs.
    model, options = GPTQMODEL_CASES[name]
    config = gptqmodel.QuantizeConfig(device="cpu", offload_to_disk=False, pack_impl="original", **options)
    backend = gptqmodel.BACKEND.AWQ_TORCH if name.startswith("awq") else gptqmodel.BACKEND.GPTQ_TORCH
    writer = gptqmodel.GPTQModel.load(str(save_with_tokenizer(model, tmp_path / "plain")), config)
    writer.quantize(CALIBRATION, backend=backend)
    writer.save(str(folder := tmp_path / "model"))

    def dequantize(module):
        module.scales = module.scales.float()
        if name.startswith("awq"):
            return dequantize_gemm(module.qweight, module.qzeros, module.scales, module.bits, module.group_size).T
        return module.dequantize_weight() if model == "gpt2" else module.dequantize_weight().T

    reader = gptqmodel.GPTQModel.load(str(folder), backend=backend, device="cpu", dtype=torch.float16)
    modules = {key: module for key, module in reader.model.named_modules() if hasattr(module, "qweight")}
    monkeypatch.undo()  # OCTAVO_BUILD may be relative.
    check_against_dense(folder, {key: dequantize(module) for key, module in modules.items()})
