"""Quantized checkpoints and flags compute what transformers computes on the dequantized weights."""

import functools
import json
import re
import shutil

import pytest
import torch

from devices import DEVICES, require, serve_ids
from quantized import CHANNEL, TENSOR, quantization_config
from quantized_cases import CASES, FP8_DYNAMIC, MODELS, TOKENS, TOLERANCE, Case, awq, case_rounding, compressed, gptq
from quantized_cases import rounded_logprobs as reference
from test_determinism import SAMPLING, answer, answer_together, make_request
from test_plan import run, table_of
from tiny_models import edit_config, edit_tensors, errors, make_model, pick, score

FP8_CACHE = "--kv-cache-dtype", "fp8"
# Between them, every format of a back end and every op that quantization adds.
MAIN_CASES = [
    "gptq-dynamic",
    "gptq-experts-ordered",
    "awq-shared-expert",
    "w8a8",
    "w8a8-static",
    "w8a16-experts",
    "fp8-static",
    "fp8-plain-shared-expert",
    "fp8-blocks-experts",
]


@pytest.fixture(scope="module")
def folders_of(tmp_path_factory):
    return functools.cache(lambda name: CASES[name].save(tmp_path_factory.mktemp(name)))


@pytest.fixture
def copy_of(folders_of, tmp_path):
    return lambda name: shutil.copytree(folders_of(name)[0], tmp_path / name)


def cpu_scores(folder, *flags):
    with serve_ids(folder, "cpu", "--dtype", "float32", *flags) as server:
        return score(server, TOKENS, top=5)


def check_rounding(scores, dense, dtype, **rounding):
    """Against float32 with the same inputs rounded, the mean error is at most 1.5 times transformers' own."""
    exact = reference(dense, "float32", **rounding)
    ours = errors(scores, exact).mean()
    theirs = pick(reference(dense, dtype, **rounding) - exact, scores).abs().mean()
    print(f"mean error {ours:.2e}; transformers' {theirs:.2e}; ratio {ours / theirs:.2f}")
    assert ours <= 1.5 * theirs


@pytest.mark.parametrize("name", CASES)
def test_layout_in_float32(folders_of, name):
    packed, dense = folders_of(name)
    assert errors(cpu_scores(packed), reference(dense, "float32")).max() < TOLERANCE


@pytest.mark.parametrize(
    ("device", "name", "dtype"),
    [("cpu", name, "bfloat16") for name in [*MAIN_CASES, "gptq", "gptq-ordered-ragged", "gptq-head", "w8a8-zeros"]]
    + [("cpu", name, "float16") for name in ["awq", "mixed-precision"]]
    + [("cuda", name, "bfloat16") for name in CASES]
    + [("cuda", name, "float16") for name in MAIN_CASES],
)
def test_layout_in_16_bits(folders_of, device, name, dtype):
    require(device)
    packed, dense = folders_of(name)
    with serve_ids(packed, device, "--dtype", dtype) as server:
        scores = score(server, TOKENS, top=5)
    check_rounding(scores, dense, dtype, rounding_of=case_rounding(CASES[name], device, server))


def edit_quantization(folder, **fields):
    """A field of None is removed."""
    config = json.loads((folder / "config.json").read_text())["quantization_config"] | fields
    edit_config(folder, quantization_config={key: value for key, value in config.items() if value is not None})


def beside(part, **tensors):
    """An edit that gives more tensors to each module that has `part`. Each is made from that one."""

    def edit(name, tensor):
        module, _, last = name.rpartition(".")
        return {name: tensor} | {f"{module}.{new}": make(tensor) for new, make in tensors.items() if last == part}

    return edit


def replace(part, make, new_part=None):
    """An edit of the tensors whose names end so. If `make` is None they are dropped."""

    def edit(name, tensor):
        if not name.endswith(part):
            return {name: tensor}
        return {name.removesuffix(part) + (new_part or part): make(tensor)} if make else {}

    return edit


def test_the_comparison_notices_the_other_convention_of_zeros(folders_of, copy_of):
    edit_quantization(folder := copy_of("gptq-zeros"), checkpoint_format="gptq_v2")
    assert errors(cpu_scores(folder), reference(folders_of("gptq-zeros")[1], "float32")).max() > 1000 * TOLERANCE


def split_gate_up(name, tensor):
    if "gate_up_proj" not in name:
        return {name: tensor}
    halves = [tensor] * 2 if name.endswith("g_idx") else tensor.chunk(2, 1)
    names = [name.replace("gate_up", half) for half in ("gate", "up")]
    return {name: half.contiguous().clone() for name, half in zip(names, halves, strict=True)}


SPELLINGS = {
    "no format is v1": ("gptq-zeros", {"checkpoint_format": None}),
    "format": ("gptq-v2-zeros", {"checkpoint_format": None, "format": "gptq_v2"}),
    "zeros count whatever sym says": ("gptq-zeros", {"sym": True}),
    "g_idx counts whatever desc_act says": ("gptq-ordered", {"desc_act": False}),
    "tensors tell what is plain": ("gptq-plain-shared-expert", {"dynamic": None}),
    "no g_idx": ("gptq", replace("g_idx", None)),
    "static groups": ("gptq", {"desc_act": True, "static_groups": True}),
    "AutoGPTQ's biases": ("gptq", beside("scales", bias=lambda scales: torch.zeros_like(scales[0]))),
    "GPTQModel's Phi-3": ("gptq-phi3", split_gate_up),
    "float32 scales": ("gptq", replace("scales", torch.Tensor.float)),
    "capitals": ("awq", {"version": "GEMM"}),
    "substrings": ("awq-shared-expert", {"modules_to_not_convert": ["gate"]}),
    "frozen": ("w4a16", {"quantization_status": "frozen", "sparsity_config": {"format": "dense"}}),
    "narrow shape": ("w4a16", replace("weight_shape", torch.Tensor.int)),
    "unset g_idx": ("w4a16", beside("weight_packed", weight_g_idx=lambda w: torch.full([8 * w.shape[1]], -1).int())),
    "zero points of zero": ("w8a8", beside("weight_scale", weight_zero_point=lambda s: torch.zeros_like(s).char())),
    "flat scales": ("fp8-channel", replace("weight_scale", torch.flatten)),
    "one block": ("fp8-tensor", replace("weight_scale", lambda scale: scale.reshape(1, 1), "weight_scale_inv")),
    "activation_scale": ("fp8-tensor-static", replace("input_scale", torch.clone, "activation_scale")),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_gives_the_same_bits(folders_of, copy_of, spelling):
    name, change = SPELLINGS[spelling]
    folder = copy_of(name)
    edit_quantization(folder, **change) if isinstance(change, dict) else edit_tensors(folder, change)
    assert cpu_scores(folder) == cpu_scores(folders_of(name)[0])


@pytest.mark.parametrize(("name", "file"), [("gptq-zeros", "quantize_config.json"), ("awq", "quant_config.json")])
def test_the_config_may_be_in_a_file_of_its_own(folders_of, copy_of, name, file):
    config = json.loads(((folder := copy_of(name)) / "config.json").read_text())
    fields = config.pop("quantization_config")
    del fields["quant_method"]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / file).write_text(json.dumps(fields))
    assert cpu_scores(folder) == cpu_scores(folders_of(name)[0])


def test_a_module_takes_the_group_that_names_it_most_exactly(tmp_path):
    """compressed-tensors puts names before patterns, and those before classes, whatever the order of the groups."""
    name = "model.layers.1.mlp.down_proj"
    exceptions = {name: compressed("int8", 32), ".*mlp": compressed(group=64)}
    packed, dense = Case("llama", compressed(), exceptions).save(tmp_path)
    usual, named, matched = quantization_config(compressed(), exceptions)["config_groups"].values()
    edit_quantization(packed, config_groups={"a": usual, "b": matched, "c": named | {"targets": [name]}})
    assert errors(cpu_scores(packed), reference(dense, "float32")).max() < TOLERANCE


@pytest.mark.parametrize(("name", "flag"), [("gptq", "gptq_marlin"), ("awq", "awq"), ("fp8-blocks", "fp8")])
def test_a_flag_that_agrees_with_the_config_changes_nothing(folders_of, name, flag):
    assert cpu_scores(folders_of(name)[0], "--quantization", flag) == cpu_scores(folders_of(name)[0])


@pytest.mark.parametrize("model", ["llama", "experts", "ragged"])
@pytest.mark.parametrize("flag", ["fp8", "int8", "int4"])
@pytest.mark.parametrize("device", DEVICES)
def test_quantizing_while_loading_loses_no_more_than_rounding_to_the_nearest(tmp_path, device, flag, model):
    require(device)
    scheme = {"fp8": FP8_DYNAMIC, "int8": compressed("int8", CHANNEL), "int4": compressed(symmetric=False)}[flag]
    case = Case(model, scheme)
    _, nearest = case.save(tmp_path, extreme_zeros=False)
    make_model(*MODELS[model]).save_pretrained(plain := tmp_path / "plain")
    with serve_ids(plain, device, "--quantization", flag) as server:
        scores = score(server, TOKENS)
    exact = reference(plain, "float32")
    ours = errors(scores, exact).mean()
    theirs = pick(reference(nearest, "bfloat16", case_rounding(case, device, server)) - exact, scores).abs().mean()
    print(f"mean error {ours:.2e}; to the nearest {theirs:.2e}; ratio {ours / theirs:.2f}")
    assert 0.3 * theirs <= ours <= 1.25 * theirs


def layer_scales(layer):
    """Of keys and values. Neither is a power of two, and the keys' clamps some."""
    return (3 + layer) / 1024 * 1.625, (5 + 2 * layer) / 256


def store_cache_scales(folder, spelling):
    def edit(name, tensor):
        if not (found := re.match(r"(.*\.(\d+)\.self_attn)\.o_proj\.(weight|qweight)$", name)):
            return {name: tensor}
        scales = zip("kv", layer_scales(int(found[2])), strict=True)
        return {name: tensor} | {f"{found[1]}.{spelling.format(key)}": torch.tensor([s]) for key, s in scales}

    edit_tensors(folder, edit)


@pytest.mark.parametrize("spelling", [None, "{}_scale", "{0}_proj.{0}_scale", "{}_proj.output_scale"])
def test_fp8_cache_in_float32(folders_of, copy_of, spelling):
    """A number on the edge between two of FP8's may fall either way, so the largest error would tell nothing."""
    folder, dense = copy_of("fp8-static"), folders_of("fp8-static")[1]
    if spelling:
        store_cache_scales(folder, spelling)
        assert cpu_scores(folder) == cpu_scores(folders_of("fp8-static")[0])
    scores = cpu_scores(folder, *FP8_CACHE)
    exact = reference(dense, "float32", cache_scales=layer_scales if spelling else lambda _layer: (1, 1))
    assert errors(scores, exact).mean() < errors(scores, reference(dense, "float32")).mean() / 50


@pytest.mark.parametrize("is_stored", [False, True], ids=["ones", "stored"])
@pytest.mark.parametrize("model", ["llama3", "gemma2", "qwen3.5"])
@pytest.mark.parametrize("device", DEVICES)
def test_fp8_cache_in_16_bits(tmp_path, device, model, is_stored):
    require(device)
    make_model(*MODELS[model]).save_pretrained(plain := tmp_path / "plain")
    folder = shutil.copytree(plain, tmp_path / "served")
    if is_stored:
        store_cache_scales(folder, "{}_scale")
    with serve_ids(folder, device, *FP8_CACHE) as server:
        scores = score(server, TOKENS, top=5)
    check_rounding(scores, plain, "bfloat16", cache_scales=layer_scales if is_stored else lambda _layer: (1, 1))


@pytest.mark.parametrize("name", [*MAIN_CASES, "fp8", "int8", "int4"])
@pytest.mark.parametrize("device", DEVICES)
def test_equal_bits_across_batching_chunking_and_cache_hits(folders_of, device, name):
    require(device)
    if name in CASES:
        folder, flags = folders_of(name)[0], []
    else:
        folder, flags = folders_of("gptq-experts")[1], ["--quantization", name, *FP8_CACHE]
    lengths = [1, 5, 40, 150] if device == "cpu" else [*range(1, 40), 150, 300, 470]
    requests = [make_request(length, SAMPLING[length % 3], length, max_tokens=12) for length in lengths]
    with serve_ids(folder, device, *flags, "--no-enable-prefix-caching") as server:
        alone = [answer(server, request) for request in requests]
        assert answer_together(server, requests) == alone
    flags += ["--block-size", 16, "--max-num-batched-tokens", 37]
    with serve_ids(folder, device, *flags, env={"OCTAVO_NUM_THREADS": "3"}) as server:
        for _ in range(2):
            assert answer_together(server, requests) == alone
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0
        tokens, logprobs, _ = alone[-1]
        assert list(score(server, requests[-1]["prompt"] + tokens).values())[-len(tokens) :] == logprobs


def loaded_size(server):
    return re.search(r"Loaded (\S+ \S+) of", server.log)[1]


@pytest.mark.parametrize("name", ["gptq-dynamic", "gptq-head", "awq-striped", "mixed-precision", "fp8-blocks-experts"])
@pytest.mark.parametrize("device", DEVICES)
def test_plan_and_made_up_weights_follow_the_config(folders_of, device, name):
    require(device)
    packed, _ = folders_of(name)
    with serve_ids(packed, device) as real, serve_ids(packed, device, "--load-format", "dummy") as made_up:
        assert loaded_size(made_up) == loaded_size(real) == table_of(run("plan", packed, "--device", device))["Weights"]
        assert len(set(score(made_up, TOKENS).values())) > len(TOKENS) / 2


@pytest.mark.parametrize(
    ("scheme", "bits"),
    [
        (gptq(), 4.125),
        (gptq(group=32, order="shared"), 4.5),
        (awq(), 4.1875),
        (gptq("int8"), 8.125),
        (compressed("fp8", TENSOR, inputs="static"), 8),
        (CASES["fp8-blocks"].scheme, 8.25),
        ("fp8", 8),
        ("int8", 8),
        ("int4", 4.1875),
    ],
    ids=lambda value: getattr(value, "method", value),
)
@pytest.mark.parametrize("device", DEVICES)
def test_weights_stay_packed(tmp_path, device, scheme, bits):
    """`bits` is what a weight takes with its scale and zero. A back end may widen those two."""
    require(device)
    if device == "cpu" and scheme in ("int8", "int4"):
        bits = int(scheme[-1]) + (16 + 8) / 32
    config = {"model_type": "llama", "vocab_size": 64, "hidden_size": 2048, "intermediate_size": 4096}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 16}
    flags = ["--quantization", scheme] if isinstance(scheme, str) else []
    config |= {} if flags else {"quantization_config": quantization_config(scheme)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    size, unit = table_of(run("plan", tmp_path, "--device", device, *flags))["Weights"].split()
    count = 2 * 2048 * (4 * 2048 + 3 * 4096)
    assert unit == "MiB"
    assert bits <= float(size) * 2**20 * 8 / count <= bits + 0.75


@pytest.mark.parametrize("device", DEVICES)
def test_an_fp8_cache_takes_half_the_bytes(folders_of, device):
    require(device)
    tables = [table_of(run("plan", folders_of("gptq")[0], "--device", device, *flags)) for flags in ([], FP8_CACHE)]
    assert [table["Bytes per token"] for table in tables] == ["1.00 KiB", "512 B"]
