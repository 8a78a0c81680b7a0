"""A config means what it means to transformers, however it is spelled, and flags override it as in vLLM."""

import json
import re
import subprocess

import pytest
import transformers

from conftest import ROOT, program
from test_plan import REFUSALS, error_of, run, table_of

MODEL_TYPES = (
    "gemma2 gemma3 gemma3_text gpt2 gpt_oss idefics3 llama llava llava_next ministral mistral mixtral opt phi3 "
    "qwen2 qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_moe smolvlm"
)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
LINEAR = {"rope_type": "linear", "factor": 8.0}
FACTORS = {"short_factor": [1.5] * 48, "long_factor": [2.5] * 48}
SLIDING, FULL = "sliding_attention", "full_attention"


@pytest.fixture
def describe(tmp_path):
    def describe(config, overrides=None):
        if config["model_type"] in ("gemma3", "idefics3", "smolvlm"):  # The default patches do not merge evenly.
            config = {"vision_config": {"image_size": 256}} | config
        (tmp_path / "config.json").write_text(json.dumps(config))
        command = [program("program_probe"), tmp_path / "config.json", json.dumps(overrides or {})]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return describe


@pytest.fixture
def check_against_transformers(describe, tmp_path):
    """transformers fills in every field and spells it the newest way, which must change nothing."""

    def check(config):
        ours = describe(config)
        complete = json.loads(transformers.AutoConfig.from_pretrained(tmp_path).to_json_string(use_diff=False))
        assert complete != config and describe(complete) == ours, config

    return check


@pytest.mark.parametrize("model_type", MODEL_TYPES.split())
def test_fields_left_out_take_the_defaults_of_the_class(check_against_transformers, model_type):
    check_against_transformers({"model_type": model_type})


def test_real_configs(check_against_transformers, test_data):
    paths = [path for path in test_data.glob("configs/*/config.json") if path.parent.name not in REFUSALS]
    assert len(paths) > 20
    for path in paths:
        check_against_transformers(json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("model_type", "fields"),
    [
        ("mistral", {"sliding_window": None}),
        ("mistral", {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL]}),
        ("mixtral", {"sliding_window": 100, "num_experts": 4}),
        ("phi3", {"max_position_embeddings": 9000, "rope_scaling": {"type": "yarn", **FACTORS}}),
        ("phi3", {"partial_rotary_factor": 0.75, "sliding_window": 2047}),
        ("qwen2", {"num_attention_heads": 64}),
        ("qwen2", {"num_attention_heads": 64, "num_key_value_heads": None}),
        ("qwen2", {"use_sliding_window": True}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": None}),
        ("qwen2", {"use_sliding_window": False, "sliding_window": 16, "max_window_layers": 0}),
        ("qwen3", {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 3}),
        ("qwen3", {"rope_scaling": {"type": "yarn", "factor": 4.0}, "rope_theta": 1e6}),
        ("qwen3_moe", {"use_sliding_window": True, "max_window_layers": 3, "num_experts": 16}),
        ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
        ("gemma3_text", {"sliding_window_pattern": 3, "rope_local_base_freq": 500, "rope_theta": 7000}),
        ("gemma3_text", {"rope_scaling": LINEAR, "rope_parameters": {FULL: {"rope_theta": 7000}, SLIDING: LINEAR}}),
        ("gemma3", {"tie_word_embeddings": False}),
        ("gpt_oss", {"rope_scaling": None, "rope_parameters": None, "rope_theta": 7000}),
        ("gpt_oss", {"rope_scaling": LINEAR, "num_experts": 8}),
        ("qwen3_5_text", {"full_attention_interval": 3, "partial_rotary_factor": 0.5}),
    ],
)
def test_older_spellings_and_nulls(check_against_transformers, model_type, fields):
    check_against_transformers({"model_type": model_type, **fields})


def theta(value, **fields):
    return {"rope_type": "default", "rope_theta": value, **fields}


@pytest.mark.parametrize(
    ("model_type", "stored", "overrides", "expected"),
    [
        ("qwen3", {"head_dim": 64, "vocab_size": 9}, {"head_dim": 32}, {"head_dim": 32, "vocab_size": 9}),
        ("mistral", {"sliding_window": 9}, {"sliding_window": None}, {"sliding_window": None}),
        ("gpt_oss", {"layer_types": [SLIDING, FULL] * 18}, {"num_hidden_layers": 2}, {"num_hidden_layers": 2}),
        # An object is replaced whole, in either spelling, but theta stays.
        ("qwen3", {"rope_scaling": {**YARN, "beta_fast": 9}}, {"rope_scaling": YARN}, {"rope_scaling": YARN}),
        ("qwen3", {"rope_scaling": LINEAR}, {"rope_parameters": YARN}, {"rope_scaling": YARN}),
        ("qwen3", {"rope_parameters": theta(9)}, {"rope_scaling": YARN}, {"rope_scaling": YARN, "rope_theta": 9}),
        ("qwen3", {"rope_parameters": theta(9, **YARN)}, {"rope_scaling": None}, {"rope_theta": 9}),
        ("qwen3", {"rope_parameters": theta(9)}, {"rope_theta": 7}, {"rope_theta": 7}),
        ("gemma3_text", {"rope_parameters": {FULL: theta(9)}}, {"rope_theta": 7}, {"rope_theta": 7}),
        (
            "gemma3_text",
            {"rope_parameters": {FULL: theta(9), SLIDING: theta(5)}},
            {"rope_scaling": {"type": "linear", "factor": 8}},
            {"rope_theta": 9, "rope_local_base_freq": 5, "rope_scaling": LINEAR},
        ),
        # text_config merges at every depth.
        (
            "qwen3_5",
            {"text_config": {"vocab_size": 9, "rope_parameters": theta(9, **YARN)}},
            {"text_config": {"rope_parameters": {"factor": 2}}},
            {"text_config": {"vocab_size": 9, "rope_parameters": theta(9, **YARN | {"factor": 2})}},
        ),
        (
            "gemma3",
            {"text_config": {"rope_scaling": LINEAR}},
            {"text_config": {"rope_parameters": {SLIDING: {"rope_theta": 5}}}},
            {"text_config": {"rope_scaling": LINEAR, "rope_local_base_freq": 5}},
        ),
    ],
)
def test_overrides(describe, model_type, stored, overrides, expected):
    base = {"model_type": model_type}
    assert describe(base | stored, overrides) == describe(base | expected) != describe(base | stored)


def test_the_flags_reach_the_config_and_errors_name_them(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mistral", "max_position_embeddings": 8192}))

    def plan(*flags):
        return run("plan", tmp_path, "--device", "stub", *flags)

    def context(*flags):
        return table_of(plan(*flags))["Longest context"].split()[2]

    assert context() == "8192"
    assert context("--hf-overrides", '{"max_position_embeddings": 100}') == "100"
    assert context("--rope-scaling", json.dumps(LINEAR), "--rope-theta", 5000) == "65536"
    assert context("--disable-sliding-window") == "4096"
    for flags, words in [
        (["--hf-overrides", "{"], "--hf-overrides: "),
        (["--hf-overrides", "[]"], "--hf-overrides: expected a JSON object"),
        (["--hf-overrides", '{"hidden_size": "wide"}'], 'with --hf-overrides: hidden_size is "wide"'),
        (["--rope-scaling", '{"type": "spiral"}'], 'with --rope-scaling: rope_scaling.type is "spiral"'),
        (["--rope-theta", 0], "with --rope-theta: rope_theta is 0"),
        (["--disable-sliding-window", "--max-model-len", 4097], "--disable-sliding-window limits it to the window"),
        (["--hf-overrides", '{"model_type": "gemma2"}', "--dtype", "half"], "in which gemma2 overflows"),
    ]:
        assert words in error_of(plan(*flags))


def test_the_manual_quotes_a_real_family_and_lists_them_all(tmp_path):
    manual = (ROOT / "docs/models.md").read_text()
    assert re.search(r"```cpp\n(.*?)```", manual, re.DOTALL)[1] in (ROOT / "src/models/qwen3.cpp").read_text()
    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    assert error_of(run("plan", tmp_path)).endswith("the supported ones are " + MODEL_TYPES.replace(" ", ", "))
    assert all(f"`{name.removesuffix('_text')}`" in manual for name in MODEL_TYPES.split())
