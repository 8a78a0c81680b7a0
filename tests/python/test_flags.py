"""--config, vLLM's other flags, and the flags that say where files and defaults come from."""

import json
import re

import pytest

from conftest import ROOT
from mock_hub import MODEL, MockHub
from server import serve
from stub import copy_without_weights, serve_stub
from test_cli import CHAT, COMPLETIONS, HI, assert_fails, rendered, run

STUB = ["--device", "stub", "--load-format", "dummy"]


def documented(heading):
    """The rows of a table in docs/cli.md, with each cell as the words that it quotes."""
    section = (ROOT / "docs/cli.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")][2:]
    assert rows
    return [[re.findall("`(.+?)`", cell) for cell in row] for row in rows]


def accepted(*flags):
    """What was logged of the flags before the server found that it had no model."""
    *lines, error = run("serve", "/no/model", "--port", 0, *flags).stderr.splitlines()
    assert "/no/model" in error
    return lines


def default_length(server):
    return server.post(CHAT, {"messages": HI})["usage"]["completion_tokens"]


def test_ignored_flags_log_one_line_each():
    for _, switches, others in documented("Ignored"):
        lines = accepted(*switches, *(f"{flag}=1" for flag in others))
        assert sorted(re.search(r"Ignoring (\S+): \w", line)[1] for line in lines) == sorted(switches + others)
    assert len(accepted("--cudagraph_capture_sizes", 1, 2, 4, "--no-enable-chunked-prefill", "-O3", "-cc", "{}")) == 4


def test_unsupported_flags_pass_only_if_they_ask_for_nothing():
    for flags, neutral in documented("Not supported"):
        for value in neutral:
            assert accepted(*(f"{flag}={value}" for flag in flags)) == []
        for flag in flags:
            assert_fails(run("serve", "m", flag if neutral == ["false"] else f"{flag}=2"), flag)
    assert accepted("-tp", 1, "-pp=1", "--cpu-offload-gb", "0.0", "--no-enable-prompt-embeds") == []


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("serve m -dp 2", "--data-parallel-size only as 1, not '2'"),
        ("serve m -q gguf", "--quantization"),
        ("serve m --max-model-length 8", "no flag --max-model-length; did you mean --max-model-len?"),
        ("serve --prot=80", "did you mean --port?"),
        ("serve --enforce_eagre m", "did you mean --enforce-eager?"),
        ("serve m --tensor-parallel 1", "did you mean --tensor-parallel-size?"),
        ("serve m --compilation-config.mode=3", "did you mean --compilation-config?"),
        ("bench serve --num-promts 1", "did you mean --num-prompts?"),
        ("serve --config /no/such.yaml", "/no/such.yaml"),
    ],
)
def test_bad_flags(arguments, mention):
    assert_fails(run(*arguments.split()), mention)


def test_nothing_far_fetched_is_suggested():
    assert run("serve", "m", "--xylophone").stderr.endswith("there is no flag --xylophone\n")


def test_config_file(chat_model, tmp_path):
    copy_without_weights(chat_model, tmp_path)
    lines = [
        "\ufeff# A comment",
        f"model: {tmp_path}",
        "",
        "device: stub",
        "load_format: dummy",
        "port: 1",
        "max-model-len: 1K",
        "block-size: null",
        "served-model-name:",
        "  - a",
        "  - '7'",
        "no-enable-prefix-caching: yes",
        "trust-remote-code: True",
        "tensor-parallel-size: 1",
        "allowed-origins: ['7']",
        "override-generation-config: {max_new_tokens: 3, temperature: 0.5}",
    ]
    config = tmp_path / "config.yaml"
    config.write_bytes("\r\n".join(lines).encode())
    with serve(f"--config={config}") as server:
        assert server.address[1] != 1 and server.log.count("Ignoring --trust-remote-code") == 1
        cards = server.get("/v1/models")["data"]
        assert [(card["id"], card["max_model_len"]) for card in cards] == [("a", 1024), ("7", 1024)]
        assert 'enable_prefix_caching="False"' in server.request("GET", "/metrics")
        assert default_length(server) == 3
    with serve(tmp_path, "--served-model-name", "b", "--enable-prefix-caching", "--config", config) as server:
        assert [card["id"] for card in server.get("/v1/models")["data"]] == ["b"]
        assert 'enable_prefix_caching="True"' in server.request("GET", "/metrics")
    assert_fails(run("serve", "/no/model", "--port", 0, "--config", config), "/no/model")


def test_config_file_of_a_benchmark(chat_model, tmp_path):
    copy_without_weights(chat_model, tmp_path)
    (tmp_path / "config.yaml").write_text(
        "batch-size: [1, 2]\nnum-iters: 1\nnum-iters-warmup: 0\noutput-len: 2\nseed: 1"
    )
    result = run("bench", "latency", tmp_path, *STUB, "--config", tmp_path / "config.yaml")
    assert re.findall(r"batch (\d), 32 in, 2 out", result.stdout) == ["1", "2"] and "Ignoring" not in result.stderr


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("", "serve needs a model"),
        ("- port", "config.yaml: expected"),
        ("port: 1\nhost: a: b", "config.yaml, line 2"),
        ("max_model_ln: 8", "did you mean --max-model-len?"),
        ("port: [1]", "config.yaml: --port must be"),
        ("enable-prefix-caching: maybe", "true or false"),
        ("enable-prompt-embeds: true", "--enable-prompt-embeds"),
        ("api-key:", "--api-key needs a value"),
        ("api-key: []", "--api-key needs a value"),
        ("hf-overrides: &loop [*loop]", "nested"),
    ],
)
def test_bad_config_files(tmp_path, text, mention):
    (tmp_path / "config.yaml").write_text(text)
    assert_fails(run("serve", "--config", tmp_path / "config.yaml"), mention)


def test_generation_config(chat_model, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    (other / "generation_config.json").write_text('{"max_new_tokens": 4}')
    edits = {"generation_config": {"max_new_tokens": 5}}
    cases = {
        ("--override-generation-config", '{"top_k": 1}'): 5,
        ("--generation-config", other): 4,
        ("--generation-config", other, "--override-generation-config", '{"max_new_tokens": 3}'): 3,
        ("--generation-config", "vllm", "--max-model-len", 7, "--chat-template", "{{ 'Hi' }}"): 6,
    }
    for flags, length in cases.items():
        with serve_stub(chat_model, tmp_path, *flags, **edits) as server:
            assert default_length(server) == length
    for value in ("[]", '{"top_p": 2}'):
        result = run("serve", tmp_path, *STUB, "--port", 0, "--override-generation-config", value)
        assert_fails(result, "--override-generation-config")
    assert_fails(run("serve", tmp_path, *STUB, "--port", 0, "--generation-config", "/no/folder"), "/no/folder")


def test_tokenizer_from_a_gated_hub_model_into_a_download_dir(chat_model, tmp_path):
    files = {name: (chat_model / name).read_bytes() for name in ("config.json", "tokenizer.json")}
    files["tokenizer_config.json"] = json.dumps({"chat_template": "[{{ messages[0].content }}]"}).encode()
    (tmp_path / "config.json").write_bytes(files["config.json"])
    with MockHub() as hub:
        hub.token = "secret"
        hub.push(files, "other")
        flags = ["--tokenizer", MODEL, "--tokenizer-revision", "other", "--hf-token", "secret"]
        env = {"HF_ENDPOINT": hub.url(hub.front), "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "wrong"}
        env |= {"HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        with serve(tmp_path, *STUB, *flags, "--download-dir", tmp_path / "cache", env=env) as server:
            assert rendered(server, messages=HI) == "[Hi]"
            assert server.post(COMPLETIONS, {"prompt": "Hi"})["choices"][0]["text"]
    assert (tmp_path / "cache/models--owner--model/refs/other").exists() and not (tmp_path / "home").exists()


@pytest.mark.parametrize("flag", ["--hf-overrides", "--rope-scaling", "--structured-outputs-config"])
def test_an_empty_json_object_is_a_value(tmp_path, flag):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", "n_layer": 1}))
    for words in ([flag, "{}"], [f"{flag}={{}}"]):
        result = run("plan", tmp_path, "--device", "cpu", *words)
        assert result.returncode == 0, result.stderr
