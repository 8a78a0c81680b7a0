"""Speculation never changes an answer: every comparison here is for equality, with a server that does not guess."""

import json
import random

import pytest

from devices import DEVICES, require, serve_ids
from server import serve
from test_determinism import SAMPLING, answer, answer_together, make_request
from test_plan import error_of, run
from tiny_models import ROTARY, VARIANTS, save_variant

DRAFTED, ACCEPTED = "vllm:spec_decode_num_draft_tokens_total", "vllm:spec_decode_num_accepted_tokens_total"
# A random model repeats itself only if it has few tokens to choose from.
FEW_TOKENS = {"logit_bias": {"7": 30, "8": 30, "9": 30}}
REQUESTS = [
    make_request(length, sampling | narrowing, seed, max_tokens=60)
    for seed, (length, narrowing) in enumerate([(5, FEW_TOKENS), (150, FEW_TOKENS), (90, {})])
    for sampling in SAMPLING
]
REQUESTS += [
    make_request(20, {"temperature": 1, "seed": 3, "allowed_token_ids": [7, 8]}, 10),
    make_request(20, {"temperature": 1, "seed": 4, **FEW_TOKENS, "stop_token_ids": [9], "min_tokens": 25}, 11),
    make_request(
        20, {"temperature": 1, "seed": 5, "allowed_token_ids": [7, 9], "stop_token_ids": [9], "min_tokens": 25}, 12
    ),
    *(make_request(20, {"temperature": 0, "allowed_token_ids": [7]}, 13, max_tokens=count) for count in (1, 2, 7, 8)),
]


def guessing(**config):
    """Whatever it costs, so that the tests do not depend on the clock."""
    return ["--speculative-config", json.dumps({"adaptive": False, **config})]


def check_same_answers(folder, device, speculation, *flags):
    require(device)
    with serve_ids(folder, device, *flags) as server:
        plain = answer_together(server, REQUESTS)
    with serve_ids(folder, device, *flags, *speculation) as server:
        assert [answer(server, request) for request in REQUESTS] == plain
        assert answer_together(server, REQUESTS) == plain
        server.wait_until_idle()
        metrics = server.metrics()
    assert 50 < metrics[ACCEPTED] < metrics[DRAFTED] - 50


@pytest.mark.parametrize("variant", ["llama3", "gpt2", "gemma3", "gpt-oss-mxfp4", "qwen3.5"])
@pytest.mark.parametrize("device", DEVICES)
def test_ngrams(tmp_path, device, variant):
    check_same_answers(save_variant(variant, tmp_path), device, guessing(method="ngram", num_speculative_tokens=5))


@pytest.mark.parametrize(
    ("variant", "flags"),
    [
        ("llama3", []),
        ("gemma3", ["--max-num-batched-tokens", 23, "--block-size", 16]),
        ("llama3", ["--quantization", "int8", "--kv-cache-dtype", "fp8"]),
        ("smollm2", ["--num-gpu-blocks-override", 40, "--block-size", 16]),
        ("qwen3", ["--tensor-parallel-size", 2]),
        ("qwen3", ["--pipeline-parallel-size", 2]),
    ],
    ids=str,
)
@pytest.mark.parametrize("device", DEVICES)
def test_a_draft_model(tmp_path, device, variant, flags):
    """The model itself in 4 bits is right more often than not."""
    folder = save_variant(variant, tmp_path)
    check_same_answers(folder, device, guessing(model=str(folder), quantization="int4"), *flags)


@pytest.mark.parametrize("flags", [["--tensor-parallel-size", 2], ["--pipeline-parallel-size", 2]], ids=str)
def test_recurrent_state_is_rolled_back_on_every_rank(tmp_path, flags):
    check_same_answers(save_variant("qwen3.5-moe-multimodal", tmp_path), "cpu", guessing(method="ngram"), *flags)


@pytest.mark.parametrize("vocabulary", [300, 900])
def test_a_draft_of_another_family_with_another_padding(tmp_path, vocabulary):
    draft = save_variant("draft", tmp_path / "draft", ("mistral", {**VARIANTS["mistral"][1], "vocab_size": vocabulary}))
    check_same_answers(save_variant("qwen3.5", tmp_path / "main"), "cpu", guessing(model=str(draft)))


def test_a_draft_that_is_the_model_is_always_right_even_when_sampling(tmp_path):
    folder = save_variant("gemma3", tmp_path)
    with serve_ids(folder, "cpu", *guessing(model=str(folder), num_speculative_tokens=3)) as server:
        answer(server, make_request(100, SAMPLING[1], 0, max_tokens=41))
        server.wait_until_idle()
        metrics, page = server.metrics(), server.request("GET", "/metrics")
    assert metrics[ACCEPTED] == metrics[DRAFTED] == 3 * metrics["vllm:spec_decode_num_drafts_total"] == 30
    assert page.count("vllm:spec_decode_num_accepted_tokens_per_pos_total{") == 3


def test_a_large_batch_is_not_guessed_for(tmp_path):
    request = make_request(5, {"temperature": 0, "allowed_token_ids": [7]}, 0)
    flags = guessing(method="ngram", disable_by_batch_size=3)
    with serve_ids(save_variant("llama3", tmp_path), "cpu", *flags) as server:
        for count, guesses in [(4, False), (3, True)]:
            prompts = [random.Random(seed).choices(range(100), k=5) for seed in range(count)]
            server.post("/v1/completions", {**request, "prompt": prompts})
            assert (server.metrics()[DRAFTED] > 0) == guesses


def test_it_backs_off_from_a_draft_that_is_always_wrong(tmp_path):
    """Its pauses alone ensure this, whatever the clock says."""
    folder, draft = save_variant("llama3", tmp_path / "main"), save_variant("qwen3", tmp_path / "draft")
    request = make_request(20, SAMPLING[0], 0, max_tokens=400)
    with serve_ids(folder, "cpu") as server:
        plain = answer(server, request)
    with serve_ids(folder, "cpu", "--spec-model", draft, "--spec-tokens", 4) as server:
        assert answer(server, request) == plain
        assert 0 < server.metrics()["vllm:spec_decode_num_drafts_total"] < 20


@pytest.mark.download
def test_a_real_model_with_grammars_and_stop_strings(chat_model):
    record = '{"name": "Ada Lovelace", "born": 1815, "fields": ["mathematics", "computing"]}'
    schema = {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "born": {"type": "integer"},
            "fields": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["name", "born", "fields"],
    }
    base = {"prompt": f"{record}\n{record}\n", "max_tokens": 40, "logprobs": 2, "return_token_ids": True, "seed": 1}
    rules = [
        {"structured_outputs": {"json": schema}},
        {"structured_outputs": {"regex": r'\{"name": "Ada [A-K][a-z]+", "born": 19\d\d\}'}},
        {"bad_words": ["computing"], "stop": ["]}"]},
    ]
    requests = [{**base, **rule, "temperature": temperature} for rule in rules for temperature in (0, 0.9)]
    with serve(chat_model, "--device", "cpu") as server:
        plain = answer_together(server, requests)
    with serve(chat_model, "--device", "cpu", *guessing(method="ngram")) as server:
        assert answer_together(server, requests) == plain
        metrics = server.metrics()
    assert 20 < metrics[ACCEPTED] < metrics[DRAFTED]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (guessing(method="eagle3", model="x"), "only ngram and draft_model are supported"),
        (guessing(method="ngram", model="x"), "takes no model"),
        (guessing(method="draft_model"), "needs the method ngram, or a draft model"),
        (guessing(method="ngram", num_speculative_tokens=0), "num_speculative_tokens is 0"),
        (guessing(method="ngram", prompt_lookup_min=4, prompt_lookup_max=3), "prompt_lookup_min is 4"),
        (guessing(method="ngram", lookahead=3), "lookahead is 3: the supported keys are"),
        ([*guessing(method="ngram"), "--spec-method", "ngram"], "--spec-method is given too"),
        (["--speculative-config", "ngram"], "--speculative-config"),
    ],
    ids=str,
)
def test_a_bad_config_is_named(tmp_path, flags, cause):
    assert cause in error_of(run("plan", tmp_path, *flags))


@pytest.mark.parametrize(
    ("draft", "cause"),
    [
        ({**ROTARY, "model_type": "llama", "vocab_size": 5000}, "has a vocabulary of 5000, but the model's is 509"),
        ({**VARIANTS["qwen3.5"][1], "model_type": "qwen3_5_text"}, "has recurrent layers"),
    ],
    ids=["vocabulary", "recurrent"],
)
def test_a_draft_that_cannot_serve_is_refused(tmp_path, draft, cause):
    for name, config in {"main": {**ROTARY, "model_type": "llama"}, "draft": draft}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    assert cause in error_of(run("plan", tmp_path / "main", "--device", "cpu", "--spec-model", tmp_path / "draft"))
