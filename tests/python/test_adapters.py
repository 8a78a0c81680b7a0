"""LoRA adapters that PEFT saved give PEFT's results, and the same bits whatever shares their step."""

import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from devices import DEVICES, require, serve_ids
from test_determinism import SAMPLING, answer, answer_together, make_request
from tiny_models import errors, load_reference, pick, random_tokens, save_variant

TOKENS = random_tokens(120)
TOLERANCE = 1e-4
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]

pytestmark = pytest.mark.filterwarnings(
    "ignore:fan_in_fan_out", "ignore:Could not find a config file", "ignore:Model has"
)


def save_adapter(base, folder, seed=0, trained="", **settings):
    """Only modules with `trained` in their names are changed, and by enough to matter."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 8, "lora_alpha": 16, "target_modules": "all-linear", **settings})
    model = peft.get_peft_model(load_reference(base, torch.float32), config)
    for name, parameter in model.named_parameters():
        if "lora_A" in name or ("lora_B" in name and trained in name):
            parameter.data.copy_((0.5 * torch.randn_like(parameter) / parameter.shape[1] ** 0.5).bfloat16())
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def peft_logprobs(base, adapter, dtype=torch.float32):
    model = peft.PeftModel.from_pretrained(load_reference(base, dtype), adapter, autocast_adapter_dtype=False)
    return model(torch.tensor([TOKENS])).logits[0].double().log_softmax(-1)


def serve_adapters(base, adapters, *flags, device="cpu"):
    modules = [f"{name}={folder}" for name, folder in adapters.items()]
    return serve_ids(base, device, "--served-model-name", "base", "--enable-lora", *flags, "--lora-modules", *modules)


def score(server, model):
    reply = server.post("/v1/completions", {"model": model, "prompt": TOKENS, "max_tokens": 1, "prompt_logprobs": 3})
    rows = reply["choices"][0]["prompt_logprobs"][1:]
    return {(row, int(token)): entry["logprob"] for row, entries in enumerate(rows) for token, entry in entries.items()}


def check_against_peft(base, adapter, *flags):
    expected = peft_logprobs(base, adapter)
    with serve_adapters(base, {"tuned": adapter}, "--dtype", "float32", *flags) as server:
        assert errors(score(server, "tuned"), expected).max() < TOLERANCE
        assert errors(score(server, "base"), expected).mean() > 100 * TOLERANCE


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_variant("llama2-linear-biased", tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def adapter(llama, tmp_path_factory):
    return save_adapter(llama, tmp_path_factory.mktemp("adapter"))


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        ("gpt2", {}),
        ("opt-350m", {}),
        ("phi3", {}),
        ("qwen3.5", {}),
        ("gpt-oss", {"target_modules": ATTENTION}),
        ("gemma3-multimodal", {"target_modules": ATTENTION, "trained": "language_model"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_layout_of_linears(tmp_path, variant, settings):
    base = save_variant(variant, tmp_path / "base")
    check_against_peft(base, save_adapter(base, tmp_path / "adapter", **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"r": 1, "target_modules": ["k_proj", "up_proj"], "layers_to_transform": [1]},
        {"r": 13, "use_rslora": True, "lora_alpha": 5},
        {
            "rank_pattern": {"^model.layers.0.self_attn.q_proj": 3, "q_proj": 16, r"1\.mlp\..*": 5},
            "alpha_pattern": {"o_proj": 3.5, "layers.1.mlp.down_proj": 2},
        },
    ],
    ids=["sparse", "rslora", "patterns"],
)
def test_ranks_and_scales(llama, tmp_path, settings):
    check_against_peft(llama, save_adapter(llama, tmp_path, **settings))


@pytest.mark.parametrize(
    ("variant", "flags"),
    [
        ("llama3", ["--tensor-parallel-size", 2, "--pipeline-parallel-size", 2]),
        ("phi3", ["--tensor-parallel-size", 2]),
    ],
    ids=str,
)
def test_on_several_ranks(tmp_path, variant, flags):
    base = save_variant(variant, tmp_path / "base")
    check_against_peft(base, save_adapter(base, tmp_path / "adapter"), *flags)


def test_an_adapter_saved_by_torch(llama, adapter, tmp_path):
    shutil.copy(adapter / "adapter_config.json", tmp_path)
    torch.save(load_file(adapter / "adapter_model.safetensors"), tmp_path / "adapter_model.bin")
    check_against_peft(llama, tmp_path)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("device", DEVICES)
def test_in_16_bits_the_error_is_like_pefts_own(llama, adapter, device, ranks):
    require(device)
    with serve_adapters(llama, {"tuned": adapter}, "--dtype", "bfloat16", "-tp", ranks, device=device) as server:
        scores = score(server, "tuned")
    exact = peft_logprobs(llama, adapter)
    theirs = pick(peft_logprobs(llama, adapter, torch.bfloat16) - exact, scores).abs().mean()
    assert errors(scores, exact).mean() <= 1.5 * theirs


@pytest.mark.parametrize("device", DEVICES)
def test_over_quantized_weights_it_adds_little_to_their_error(llama, adapter, device):
    require(device)
    with serve_adapters(llama, {"tuned": adapter}, "--quantization", "int8", device=device) as server:
        tuned, base = score(server, "tuned"), score(server, "base")
    with torch.no_grad():
        plain = load_reference(llama, torch.float32)(torch.tensor([TOKENS])).logits[0].double().log_softmax(-1)
    assert errors(tuned, peft_logprobs(llama, adapter)).mean() <= 1.5 * errors(base, plain).mean()


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-loras", 3],
        ["--max-loras", 1, "--max-num-batched-tokens", 19],
        ["--max-loras", 2, "--num-gpu-blocks-override", 16, "--max-model-len", 256],
        ["--max-loras", 3, "--speculative-config", '{"method": "ngram", "prompt_lookup_min": 1, "adaptive": false}'],
    ],
    ids=str,
)
@pytest.mark.parametrize("device", DEVICES)
def test_the_same_bits_among_other_adapters(llama, adapter, tmp_path, device, flags):
    """All get the same prompts, so a page that crossed from one adapter to another would show."""
    require(device)
    adapters = {"a": adapter, "b": save_adapter(llama, tmp_path / "b", 1, r=3)}
    adapters["c"] = save_adapter(llama, tmp_path / "c", 2, target_modules=["v_proj"])
    prompts = [make_request(length, sampling, 0) for length, sampling in zip((4, 70, 100), SAMPLING, strict=True)]
    requests = [{**prompt, "model": name} for prompt in prompts for name in ["base", *adapters]]
    with serve_adapters(llama, adapters, "--no-enable-prefix-caching", device=device) as server:
        alone = [answer(server, request) for request in requests]
    assert len({str(result) for result in alone}) == len(requests)
    with serve_adapters(llama, adapters, "--block-size", 16, *flags, device=device) as server:
        for _ in range(2):
            assert answer_together(server, requests) == alone
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0


def test_the_base_model_is_as_it_is_without_the_flag(llama, adapter):
    request = make_request(70, SAMPLING[2], 0)
    with serve_ids(llama, "cpu") as plain, serve_adapters(llama, {"tuned": adapter}) as server:
        assert answer(server, request) == answer(plain, request)


def refusal(base, adapter):
    with pytest.raises(RuntimeError) as caught, serve_adapters(base, {"tuned": adapter}):
        pass
    return str(caught.value).splitlines()[-1]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"r": 17}, "the rank 17 for model.layers.0.mlp.down_proj, but --max-lora-rank is 16"),
        ({"use_dora": True}, "use_dora is true"),
        ({"init_lora_weights": "pissa"}, "changes the model's own weights"),
        ({"bias": "all"}, ".bias, but only the lora_A and lora_B"),
        ({"modules_to_save": ["lm_head"]}, "lm_head.weight, but only the lora_A and lora_B"),
    ],
    ids=str,
)
def test_what_peft_would_apply_otherwise_is_refused(llama, tmp_path, settings, cause):
    assert cause in refusal(llama, save_adapter(llama, tmp_path, **settings))


NAME = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda tensors: tensors.pop(NAME), "lacks the lora_B of model.layers.1.mlp.up_proj"),
        (lambda tensors: tensors[NAME].fill_(torch.inf), "is not finite"),
        (
            lambda tensors: tensors.update({NAME: torch.ones(9, 8)}),
            "the shape [9, 8], but the model and a rank of 8 imply [176, 8]",
        ),
        (lambda tensors: tensors.update({NAME: torch.ones(8)}), "is not a matrix"),
        (
            lambda tensors: tensors.update({f"lm_head.lora_{letter}.weight": torch.ones(8, 8) for letter in "AB"}),
            "changes lm_head",
        ),
        (lambda tensors: tensors.clear(), "changes none of this model's linears"),
    ],
    ids=["missing", "infinite", "shape", "vector", "head", "empty"],
)
def test_damaged_tensors_are_named(llama, adapter, tmp_path, edit, cause):
    shutil.copy(adapter / "adapter_config.json", tmp_path)
    tensors = load_file(adapter / "adapter_model.safetensors")
    edit(tensors)
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    assert cause in refusal(llama, tmp_path)


def test_a_pattern_that_is_no_regular_expression_is_named(llama, adapter, tmp_path):
    shutil.copytree(adapter, tmp_path, dirs_exist_ok=True)
    config = json.loads((adapter / "adapter_config.json").read_text()) | {"alpha_pattern": {"q_(": 3}}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    assert "alpha_pattern.q_( is 3: its key is not a regular expression" in refusal(llama, tmp_path)
