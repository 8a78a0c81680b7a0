"""`octavo plan`, and that a server agrees with it."""

import json
import re
import subprocess

import pytest

from conftest import program
from devices import DEVICES, require, serve_ids

# 2 layers x 2 heads x 64 x 2 bytes, for keys and for values: 1 KiB a token.
LLAMA = {
    "model_type": "llama",
    "vocab_size": 1000,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 8192,
}
EXPERTS = {"model_type": "mixtral", "num_key_value_heads": 2, "num_local_experts": 32}
RECURRENT = {
    "model_type": "qwen3_5_text",
    "num_key_value_heads": 2,
    "layer_types": ["linear_attention", "full_attention"],
}
# The rest of the real configs must plan.
REFUSALS = {
    "DeepSeek-V2-Lite": "deepseek_v2",
    "DeepSeek-V3": "deepseek_v3",
    "Genz-70b-GPTQ": "bits is 3",
    "Kimi-K2.5": "kimi_k25",
    "Llama-4-Scout-17B-16E-Instruct-FP8-dynamic": "llama4",
    "Qwen-7B-Chat-Int4": '"qwen"',
    "Qwen2-VL-2B-Instruct-AWQ": "qwen2_vl",
    "Qwen2.5-VL-7B-Instruct": "qwen2_5_vl",
    "Qwen3-Next-80B-A3B": "qwen3_next",
    "Qwen3-VL-8B-Instruct": "qwen3_vl",
}


def run(command, *words):
    return subprocess.run([program("octavo"), command, *map(str, words)], capture_output=True, text=True, timeout=120)


def table_of(result):
    return {line[:18].strip(): line[18:] for line in result.stdout.splitlines()}


def error_of(result):
    assert result.returncode != 0
    return re.sub(r"^ERROR +[-\d]+ [:\d]+ ", "", result.stderr.splitlines()[-1])


@pytest.fixture
def llama(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    return tmp_path


@pytest.mark.parametrize("device", DEVICES)
def test_the_table_is_what_a_server_finds(llama, device):
    require(device)
    flags = ["--num-gpu-blocks-override", 256, "--max-num-seqs", 3, "--swap-space", 0.25, "--max-model-len", "auto"]
    result = run("plan", llama, "--device", device, "--port", 1234, *flags)
    assert result.returncode == 0, result.stderr
    table = table_of(result)
    assert table["Bytes per token"] == "1.00 KiB"
    assert table["Cache"] == "4.00 MiB, for 4096 tokens"
    assert table["Host cache"] == "256.00 MiB, for 262144 tokens"
    assert table["Longest context"] == "4096 of 8192 tokens"
    assert table["Requests at once"] == "3 of 1024 tokens, 1 of 4096 tokens (--max-num-seqs is 3)"
    with serve_ids(llama, device, "--load-format", "dummy", *flags) as server:
        assert f"Loaded {table['Weights']} of" in server.log
        assert server.get("/v1/models")["data"][0]["max_model_len"] == 4096


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"intermediate_size": 196}, "of width 196: it must be a multiple of 8"),
        ({"hidden_size": 16392, "head_dim": 64}, "a norm's width of 16392: the most is 16384"),
        ({"vocab_size": 2**20 + 8}, "a vocabulary of 1048584: the most is 1048576"),
        ({"head_dim": 320}, "a head size that is a multiple of 8 up to 256, not 320"),
        (EXPERTS | {"num_local_experts": 513}, "routed experts of 513: the most is 512"),
        (EXPERTS | {"num_experts_per_tok": 17}, "chosen experts of 17: the most is 16"),
        (EXPERTS | {"intermediate_size": 200}, "experts of width 200: it must be a multiple of 32"),
        (EXPERTS | {"hidden_size": 144, "head_dim": 64}, "experts of width 144: it must be a multiple of 32"),
        (RECURRENT | {"linear_key_head_dim": 96}, "key heads of size 96: it must be 32, 64 or 128"),
        (RECURRENT | {"linear_value_head_dim": 256}, "value heads of size 256: it must be 32, 64 or 128"),
        (RECURRENT | {"linear_conv_kernel_dim": 5}, "a length of 5: the most is 4"),
    ],
)
def test_cuda_names_a_shape_that_only_the_cpu_takes(tmp_path, changes, message):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | changes))
    on_cpu = run("plan", tmp_path, "--device", "cpu")
    assert on_cpu.returncode == 0, on_cpu.stderr
    require("cuda")
    for command in (["plan"], ["serve", "--load-format", "dummy", "--skip-tokenizer-init", "--port", 0]):
        assert message in error_of(run(*command, tmp_path, "--device", "cuda"))


def test_a_refusal_names_flags_that_work_and_serving_says_the_same(llama):
    flags = [llama, "--device", "stub", "--max-model-len", 8000, "--kv-cache-memory-bytes", "1M"]
    refusal = error_of(run("plan", *flags))
    assert refusal == error_of(run("serve", *flags, "--load-format", "dummy", "--skip-tokenizer-init", "--port", 0))
    remedies = re.findall(r"(?:lower|raise) (--\S+) to (\d+)", refusal)
    assert remedies == [("--max-model-len", "1024"), ("--kv-cache-memory-bytes", str(8000 * 1024))]
    for remedy in remedies:
        assert run("plan", *flags, *remedy).returncode == 0


def test_weights_that_cannot_fit_are_refused_with_their_size(llama):
    overrides = json.dumps({"hidden_size": 16384, "intermediate_size": 65536, "num_hidden_layers": 400, "head_dim": 64})
    result = run("plan", llama, "--device", "cpu", "--hf-overrides", overrides)
    assert table_of(result)["Requests at once"] == "none"
    assert re.match(r"the weights take 2\.\d+ TiB .* use more memory, with --device or ", error_of(result))


@pytest.mark.parametrize("scheme", [{"group_size": 16}, {"group_size": 128, "desc_act": True}])
def test_a_config_cannot_ask_for_millions_of_reordered_columns(llama, scheme):
    changes = {"intermediate_size": 2**22, "quantization_config": {"quant_method": "gptq", "bits": 4, **scheme}}
    result = run("plan", llama, "--device", "cpu", "--hf-overrides", json.dumps(changes))
    assert "4194304 columns to reorder or pad, and the limit is 262144" in error_of(result)


@pytest.mark.parametrize("device", DEVICES)
def test_every_real_config_plans_or_is_refused_by_name(test_data, device):
    require(device)
    for folder in sorted((test_data / "configs").iterdir()):
        result = run("plan", folder, "--device", device)
        if folder.name in REFUSALS:
            assert REFUSALS[folder.name] in error_of(result) and not result.stdout, folder.name
        else:
            assert "Longest context" in table_of(result), (folder.name, result.stderr)
            assert result.returncode == 0 or error_of(result).startswith("the weights take"), folder.name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Llama-3.1-8B", r"128\.00 KiB"),
        ("gpt-oss-20b", r"24\.00 KiB, and 24\.00 KiB for each of the last 128"),
        ("Qwen3.5-27B", r"64\.00 KiB, and 1[45]\d\.00 MiB of state for each request"),
    ],
)
def test_bytes_per_token_of_real_models(test_data, name, expected):
    table = table_of(run("plan", test_data / "configs" / name, "--device", "cpu"))
    assert re.fullmatch(expected, table["Bytes per token"])
