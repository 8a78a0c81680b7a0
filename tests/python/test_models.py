"""Every family computes what transformers computes."""

import functools
import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from conftest import ROOT
from devices import DEVICES, require, serve_ids
from tiny_models import (
    EXPERT_COUNT,
    ROTARY,
    VARIANTS,
    edit_config,
    edit_tensors,
    errors,
    longrope,
    make_model,
    pick,
    random_tokens,
    reference_logprobs,
    rope,
    router_scores,
    save_variant,
    score,
)

TOKENS = random_tokens(300)
TINY_TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda variant: save_variant(variant, tmp_path_factory.mktemp(variant)))


@pytest.fixture(params=["chat_model", "gpt2"])
def real(request):
    folder = request.getfixturevalue(request.param)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)((ROOT / "LICENSE").read_text()[:4000]).input_ids
    assert len(tokens) >= 600
    return folder, tokens[:600]


def float32_error(folder, tokens, *flags, reference=None):
    with serve_ids(folder, "cpu", "--dtype", "float32", *flags) as server:
        return errors(score(server, tokens, top=5), reference_logprobs(reference or folder, tokens)).max()


def check_rounding(folder, tokens, device, dtype):
    """In 16 bits, the mean error against float32 is at most 1.5 times transformers' own."""
    require(device)
    with serve_ids(folder, device, "--dtype", dtype) as server:
        scores = score(server, tokens, top=5)
    exact = reference_logprobs(folder, tokens)
    ours = errors(scores, exact).mean()
    theirs = pick(reference_logprobs(folder, tokens, dtype) - exact, scores).abs().mean()
    print(f"mean error {ours:.2e}; transformers' {theirs:.2e}; ratio {ours / theirs:.2f}")
    assert ours <= 1.5 * theirs


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiny_model_in_float32(folder_of, variant):
    assert float32_error(folder_of(variant), TOKENS) < TINY_TOLERANCE


@pytest.mark.parametrize(
    ("variant", "dtype"),
    [(variant, "bfloat16") for variant in VARIANTS]
    + [(variant, "float16") for variant in VARIANTS if not variant.startswith("gemma")],
)
@pytest.mark.parametrize("device", DEVICES)
def test_tiny_model_in_16_bits(folder_of, variant, device, dtype):
    check_rounding(folder_of(variant), TOKENS, device, dtype)


@pytest.mark.parametrize(
    "variant", [name for name in VARIANTS if name.startswith(("mixtral", "gpt-oss")) or "moe" in name]
)
def test_rounding_cannot_flip_the_routing_of_a_tiny_model(folder_of, variant):
    """Or comparing errors in 16 bits would be a matter of luck."""
    exact, rounded = (router_scores(folder_of(variant), TOKENS, dtype) for dtype in (torch.float32, torch.bfloat16))
    ranked, order = exact.sort()
    assert (rounded.gather(-1, order).diff() > ranked.diff() / 2).all()
    assert all(len(layer.argmax(-1).unique()) == EXPERT_COUNT for layer in exact)


@pytest.mark.parametrize(
    ("variant", "mistake"),
    [
        ("mistral", {"sliding_window": 40}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("qwen3-moe-sparse", {"norm_topk_prob": True}),
        ("gpt-oss", {"swiglu_limit": 100}),
        ("gpt-oss", "sinks"),
        ("gpt-oss", "router.bias"),
        ("qwen3.5", "A_log"),
        ("qwen3.5", "dt_bias"),
        ("qwen3.5-moe-multimodal", "shared_expert_gate.weight"),
    ],
    ids=str,
)
def test_the_comparison_notices(folder_of, tmp_path, variant, mistake):
    """A mistake is a change to the config, or the name of weights to zero."""
    shutil.copytree(folder_of(variant), tmp_path, dirs_exist_ok=True)
    if isinstance(mistake, dict):
        edit_config(tmp_path, **mistake)
    else:
        edit_tensors(tmp_path, lambda name, tensor: {name: tensor * (not name.endswith(mistake))})
    assert float32_error(tmp_path, TOKENS, reference=folder_of(variant)) > 1000 * TINY_TOLERANCE


@pytest.mark.download
def test_real_model_in_float32(real):
    error = float32_error(*real)
    print(f"largest error {error:.2e}")
    assert error < 2e-3


@pytest.mark.download
@pytest.mark.parametrize("device", DEVICES)
def test_real_model_in_bfloat16(real, device):
    check_rounding(*real, device, "bfloat16")


def test_echoed_logprobs(tmp_path):
    make_model(*VARIANTS["llama2"]).save_pretrained(tmp_path)
    body = {"prompt": [[11, 12, 13, 14], [21, 22]], "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    with serve_ids(tmp_path, "cpu", "--dtype", "float32") as server:
        choices = server.post("/v1/completions", body)["choices"]
        server.assert_recovered()
    for prompt, choice in zip(body["prompt"], choices, strict=True):
        tokens, exact = prompt + choice["token_ids"], reference_logprobs(tmp_path, prompt)
        own = [exact[row, token].item() for row, token in enumerate(tokens[1:])]
        assert choice["logprobs"]["token_logprobs"] == pytest.approx([None, *own], abs=TINY_TOLERANCE)
        best = [max(top.values()) for top in choice["logprobs"]["top_logprobs"][1:]]
        assert best == pytest.approx(exact.amax(-1).tolist(), abs=TINY_TOLERANCE)


def test_spellings_of_a_config(tmp_path):
    make_model("qwen2", {**ROTARY, "max_position_embeddings": 1024}).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["rope_parameters"], config["dtype"], config["layer_types"]
    tokens = random_tokens(1000)

    def scores(**fields):
        (tmp_path / "config.json").write_text(json.dumps(config | fields))
        with serve_ids(tmp_path, "cpu") as server:
            first = score(server, tokens)
            assert score(server, tokens) == first
            server.assert_recovered()
        return first

    # Neither is the default, so a spelling that went unread would show.
    theta, half = {"rope_theta": 5000.0}, {"torch_dtype": "float16"}
    original = scores(**theta, **half)
    assert scores(**theta) != original != scores(**half)
    assert scores(**rope("default"), **half) == original
    assert scores(rope_parameters={"rope_type": "default"}, **theta, **half) == original
    assert scores(dtype="float16", **theta) == original
    assert scores(sliding_window=16, use_sliding_window=False, max_window_layers=0, **theta, **half) == original
    with pytest.raises(RuntimeError, match='rope_type is "spiral"'):
        scores(**rope("spiral"))


def test_the_comparison_notices_a_wrong_rope(tmp_path):
    make_model(*VARIANTS["llama3"]).save_pretrained(tmp_path / "right")
    shutil.copytree(tmp_path / "right", tmp_path / "wrong")
    config = json.loads((tmp_path / "wrong/config.json").read_text())
    config["rope_parameters"]["factor"] = 7.0
    (tmp_path / "wrong/config.json").write_text(json.dumps(config))
    assert float32_error(tmp_path / "wrong", TOKENS, reference=tmp_path / "right") > 1000 * TINY_TOLERANCE


def test_dynamic_rope_is_that_of_the_longest_sequence(tmp_path):
    fields = {**ROTARY, **rope("dynamic", factor=4.0), "max_position_embeddings": 128}
    make_model("llama", fields).save_pretrained(tmp_path)
    assert float32_error(tmp_path, TOKENS[:127]) < TINY_TOLERANCE
    with serve_ids(tmp_path, "cpu", "--dtype", "float32", "--max-model-len", len(TOKENS)) as server:
        assert errors(score(server, TOKENS[:-1]), reference_logprobs(tmp_path, TOKENS)).max() < TINY_TOLERANCE


def test_longrope_is_that_of_the_longest_sequence(tmp_path):
    make_model("phi3", {**ROTARY, **longrope(16, 128)}).save_pretrained(tmp_path)
    assert float32_error(tmp_path, TOKENS[:127]) < TINY_TOLERANCE
    assert float32_error(tmp_path, TOKENS, "--max-model-len", 512) < TINY_TOLERANCE
    with serve_ids(tmp_path, "cpu", "--dtype", "float32", "--max-model-len", 129) as server:
        assert errors(score(server, TOKENS[:128]), reference_logprobs(tmp_path, TOKENS[:129])).max() < TINY_TOLERANCE


@pytest.mark.parametrize("variant", ["mixtral", "qwen3-moe", "gemma3-multimodal", "qwen3.5-moe-multimodal"])
def test_published_names_and_those_of_transformers_5_give_the_same_model(folder_of, tmp_path, variant):
    """The fixture saves under the published names, where each expert has tensors of its own."""
    make_model(*VARIANTS[variant]).save_pretrained(tmp_path, save_original_format=False)
    names = [set(load_file(folder / "model.safetensors")) for folder in (tmp_path, folder_of(variant))]
    assert names[0] != names[1]
    if variant.startswith("qwen3.5"):
        edit_tensors(tmp_path, lambda name, tensor: {name: tensor, "mtp.fc.weight": torch.zeros(1)})
    with serve_ids(tmp_path, "cpu") as newer, serve_ids(folder_of(variant), "cpu") as published:
        assert score(newer, TOKENS) == score(published, TOKENS)


def test_text_config_gives_the_dtype_and_the_end_of_text(folder_of, tmp_path):
    def start(variant, **fields):
        config = json.loads((folder_of(variant) / "config.json").read_text())
        config = {"model_type": config["model_type"], "text_config": config["text_config"] | fields}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return serve_ids(tmp_path, "cpu", "--load-format", "dummy")

    with start("qwen3.5-moe-multimodal", dtype="float16", eos_token_id=7) as server:
        assert " float16 weights" in server.log
        reply = server.post("/v1/completions", {"prompt": [3], "logit_bias": {"7": 100}})
        assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("stop", 1)
    with start("gemma3-multimodal", dtype="float16") as server:
        assert " bfloat16 weights" in server.log


def save_sharded(model, folder):
    model.bfloat16().save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 1


def save_pickled(model, folder):
    model.config.save_pretrained(folder)
    torch.save(model.half().state_dict(), folder / "pytorch_model.bin")


def save_without_head(model, folder):
    model.base_model.save_pretrained(folder)


def save_only_the_tied_head(model, folder):
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors.pop("model.decoder.embed_tokens.weight")
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize("save", [save_sharded, save_pickled, save_without_head, save_only_the_tied_head])
def test_each_way_of_saving_gives_the_same_model(tmp_path, save):
    model = make_model(*VARIANTS["opt"])
    model.save_pretrained(tmp_path / "plain")
    save(model, tmp_path / "other")
    assert float32_error(tmp_path / "other", TOKENS, reference=tmp_path / "plain") < TINY_TOLERANCE


@pytest.mark.parametrize("device", DEVICES)
def test_penalties_follow_their_definitions(tmp_path, device):
    """Recomputes each greedy choice from the raw logprobs, to which these two penalties are blind to a shift."""
    require(device)
    make_model("llama", {**ROTARY, "vocab_size": 16}).save_pretrained(tmp_path)
    request = {"prompt": [3, 4, 5], "temperature": 0, "max_tokens": 60, "ignore_eos": True, "return_token_ids": True}
    request |= {"frequency_penalty": 0.3, "presence_penalty": -0.7, "logit_bias": {"7": 1.5}}
    with serve_ids(tmp_path, device) as server:
        drawn = server.post("/v1/completions", request)["choices"][0]["token_ids"]
        scores = score(server, request["prompt"] + drawn, top=16)
    for index, token in enumerate(drawn):
        counts = [drawn[:index].count(other) for other in range(16)]
        values = [scores[index + 2, t] - 0.3 * c + 0.7 * (c > 0) + 1.5 * (t == 7) for t, c in enumerate(counts)]
        assert values[token] > max(values) - 1e-4
    assert len(set(drawn)) > 8


def test_greedy_generation_matches_transformers(tmp_path):
    model = make_model(*VARIANTS["qwen3"])
    model.save_pretrained(tmp_path)
    options = {"repetition_penalty": 1.3, "max_new_tokens": 40, "min_new_tokens": 40}
    expected = model.generate(torch.tensor([TOKENS[:50]]), do_sample=False, **options)[0, 50:].tolist()
    request = {"prompt": TOKENS[:50], "temperature": 0, "repetition_penalty": 1.3, "max_tokens": 40, "min_tokens": 40}
    with serve_ids(tmp_path, "cpu", "--dtype", "float32") as server:
        assert (
            server.post("/v1/completions", {**request, "return_token_ids": True})["choices"][0]["token_ids"] == expected
        )
