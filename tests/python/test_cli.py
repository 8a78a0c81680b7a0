"""The flags of `octavo serve`, and `octavo bench`."""

import contextlib
import http.client
import json
import os
import re
import socket
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import ROOT, program
from server import TIMEOUT, HttpError, serve
from stub import DRAWN_TOKEN, copy_without_weights, serve_stub

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]


def run(*arguments):
    command = [program("octavo"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)


def assert_fails(result, mention):
    assert result.returncode in (1, 2)
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("INFO")]
    assert mention in line


def refusal(server, path, body):
    with pytest.raises(HttpError) as caught:
        server.post(path, body)
    assert caught.value.status == 400
    return caught.value.error["message"]


def rendered(server, **body):
    return server.post("/detokenize", server.post("/tokenize", body))["prompt"]


@pytest.fixture(scope="module")
def tiny(chat_model, tmp_path_factory):
    """A model's flags, for when its answers do not matter."""
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
    shape |= {"num_hidden_layers": 1, "vocab_size": 512}
    folder = copy_without_weights(chat_model, tmp_path_factory.mktemp("tiny"), config=shape)
    return [folder, "--device", "cpu", "--load-format", "dummy", "--skip-tokenizer-init"]


def test_version():
    result = run("--version")
    assert result.returncode == 0
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", result.stdout)


def test_the_manuals_tables_are_fresh():
    tool = [sys.executable, ROOT / "tools/flag_tables.py", "--check", "--program", program("octavo")]
    assert subprocess.run(tool, check=False).returncode == 0, "run tools/flag_tables.py"


def test_help_lists_the_settings_and_no_other_flags():
    for command, options in json.loads(run("--dump-options").stdout).items():
        result = run(*command.split()[1:], "--help")
        assert result.returncode == 0
        for option in options:
            assert bool(re.search(rf"^ +--{option['name']}[ ,]", result.stdout, re.MULTILINE)) == (
                option["kind"] == "setting"
            ), option


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("", "serve, plan, bench"),
        ("bench", "latency, throughput"),
        ("sevre m", "sevre"),
        ("serve", "model"),
        ("serve m extra", "extra"),
        ("serve m --colour red", "--colour"),
        ("serve m --port", "--port"),
        ("serve m --port 65536", "65536"),
        ("serve m --max-model-len 1.5K", "1.5K"),
        ("serve m --max-model-len 4G", "4G"),
        ("serve m --max_num_seqs=0", "--max-num-seqs"),
        ("serve m --block-size -16", "-16"),
        ("serve m --kv-cache-memory-bytes 99999999T", "99999999T"),
        ("serve m --gpu-memory-utilization nan", "nan"),
        ("serve m --chat-template no_such.jinja", "no_such.jinja"),
        ("bench latency --model m --batch-size 1,,2", "--batch-size"),
        ("bench latency --model m --batch-size 1,2,3 --input-len 4,5", "--input-len"),
        ("bench throughput --model m --output-json /no/such/folder.json", "/no/such/folder.json"),
    ],
)
def test_bad_arguments(arguments, mention):
    assert_fails(run(*arguments.split()), mention)


@pytest.mark.parametrize(
    "flag",
    ["--device=abacus", "--dtype=int3", "--load-format=scroll", "--gpu-memory-utilization=1.5", "--max-model-len=8193"],
)
def test_flags_that_the_engine_refuses(tiny, flag):
    assert_fails(run("serve", *tiny, "--port", 0, flag), flag.split("=")[1])


def test_bad_checkpoints(chat_model, tmp_path):
    assert_fails(run("serve", tmp_path, "--port", 0, "--device", "cpu"), "config.json")
    copy_without_weights(chat_model, tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"\xff" * 64)
    assert_fails(run("serve", tmp_path, "--port", 0, "--device", "cpu"), "model.safetensors")


def test_taken_port_fails_before_the_model_is_read(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_fails(run("serve", tmp_path, "--port", port), f"127.0.0.1:{port}: Address already in use")


def test_hub_model_without_a_chat_template(gpt2):
    flags = ["--revision", gpt2.name, "--device", "cpu", "--dtype", "float32", "--no-enable-prefix-caching"]
    with serve("openai-community/gpt2", *flags, "--max_model_len=0.1k", env={"HF_HUB_OFFLINE": "1"}) as server:
        (card,) = server.get("/v1/models")["data"]
        assert (card["id"], card["max_model_len"]) == ("openai-community/gpt2", 100)
        for _ in range(2):
            reply = server.post(COMPLETIONS, {"prompt": "a b c d " * 20 + "a", "temperature": 0, "max_tokens": 2})
            assert reply["choices"][0]["text"] == " b c"
            assert reply["usage"]["prompt_tokens_details"] == {"cached_tokens": 0}
        assert "--chat-template" in refusal(server, CHAT, {"messages": HI})
        for prompt in ["", [""], [], [[]], ["hi", ""]]:
            assert "prompt" in refusal(server, COMPLETIONS, {"prompt": prompt})


def test_token_ids_without_a_tokenizer(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, "--skip_tokenizer_init", "--host", "localhost") as server:
        assert server.url.startswith("http://localhost:")
        body = {"prompt": [5, 6], "max_tokens": 2, "logprobs": 0, "echo": True}
        choice = server.post(COMPLETIONS, body)["choices"][0]
        assert (choice["text"], choice["token_ids"]) == ("", [DRAWN_TOKEN] * 2)
        assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in [5, 6, DRAWN_TOKEN, DRAWN_TOKEN]]
        assert choice["prompt_logprobs"][1]["6"]["decoded_token"] is None
        for path in (COMPLETIONS, CHAT, "/detokenize"):
            assert "--skip-tokenizer-init" in refusal(server, path, {"prompt": "Hi", "messages": HI, "tokens": [5]})
        assert "stop" in refusal(server, COMPLETIONS, {"prompt": [5], "stop": "a"})


def test_small_cache(tiny):
    flags = [
        "--block-size",
        32,
        "--num-gpu-blocks-override",
        16,
        "--max-model-len",
        512,
        "--max-num-batched-tokens",
        256,
    ]
    with serve(*tiny, *flags) as server, ThreadPoolExecutor(32) as pool:
        assert "600" in refusal(server, COMPLETIONS, {"prompt": [5] * 600})
        server.assert_recovered()

        def generate(first):
            body = {"prompt": list(range(first, first + 100)), "max_tokens": 300, "ignore_eos": True, "seed": 0}
            return [token for chunk in server.stream(COMPLETIONS, body) for token in chunk["choices"][0]["token_ids"]]

        outputs = list(pool.map(generate, range(32)))
        assert {len(output) for output in outputs} == {300}
        assert server.metrics()["vllm:num_preemptions_total"] > 0
        assert [generate(first) for first in range(32)] == outputs
        server.assert_recovered()


def test_defaults_fit_the_cpus_allowed_and_are_logged(tiny):
    """tests/cpu has the limits of cgroups."""
    allowed = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, allowed)
        os.sched_setaffinity(0, {min(allowed)})
        server = stack.enter_context(serve(*tiny, env={"OCTAVO_NUM_THREADS": ""}))
        assert re.search(r"on CPU \(.*, 1 thread on CPU \d+\).*The cache has [\d.]+ \w+ for", server.log, re.DOTALL)
        assert len(server.post(COMPLETIONS, {"prompt": [[5 + i] for i in range(16)]})["choices"]) == 16
        server.assert_recovered()


def test_priority(chat_model, tmp_path):
    flags = ["--scheduling-policy", "priority", "--max-num-seqs", 1, "--long-prefill-token-threshold", 4]
    with ThreadPoolExecutor(3) as pool, serve_stub(chat_model, tmp_path, *flags) as server:
        endless = {"prompt": [5] * 9, "messages": HI, "max_tokens": 500_000}
        with contextlib.closing(http.client.HTTPConnection(*server.address)) as first:
            first.request("POST", COMPLETIONS, json.dumps({**endless, "priority": -2}))
            server.wait_for(num_requests_running=1)
            pool.submit(server.post, COMPLETIONS, endless)
            server.wait_for(num_requests_waiting=1)
            urgent = [
                pool.submit(server.post, path, {**endless, "max_tokens": 2, "priority": -1})
                for path in (COMPLETIONS, CHAT)
            ]
            server.wait_for(num_requests_waiting=3)
        assert [reply.result()["usage"]["completion_tokens"] for reply in urgent] == [2, 2]


def test_inline_template_and_one_bos(chat_model, tmp_path):
    bos = {"SpecialToken": {"id": "<|im_start|>", "type_id": 0}}
    adds_bos = {
        "type": "TemplateProcessing",
        "single": [bos, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [bos, {"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<|im_start|>": {"id": "<|im_start|>", "ids": [1], "tokens": ["<|im_start|>"]}},
    }
    edits = {
        "tokenizer": {"post_processor": adds_bos},
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast"},
        "generation_config": {"max_new_tokens": 5},
    }
    template = "{{ bos_token }}{{ messages[0].content }}{{ my_ending }}"
    with serve_stub(chat_model, tmp_path, "--chat-template", template, **edits) as server:

        def prompt_ids(**body):
            reply = server.post(CHAT if "messages" in body else COMPLETIONS, {**body, "return_token_ids": True})
            return reply.get("prompt_token_ids") or reply["choices"][0]["prompt_token_ids"]

        (hi,) = prompt_ids(prompt="Hi", add_special_tokens=False)
        assert prompt_ids(prompt="Hi") == prompt_ids(messages=HI) == [1, hi]
        assert prompt_ids(messages=HI, add_special_tokens=True) == [1, 1, hi]
        assert (prompt_ids(prompt=[hi]), prompt_ids(prompt="")) == ([hi], [1])
        assert rendered(server, messages=HI, chat_template_kwargs={"my_ending": "!"}) == "<|im_start|>Hi!"
        echoed = server.post(COMPLETIONS, {"prompt": "Hi there", "echo": True, "logprobs": 0, "max_tokens": 1})
        assert echoed["choices"][0]["logprobs"]["text_offset"] == [0, 0, 2, 8]
        assert server.post(CHAT, {"messages": HI})["usage"]["completion_tokens"] == 5
        server.assert_recovered()


def test_template_file_sees_parts_calls_and_tools(chat_model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{{ tools | tojson }}{% for message in messages %}"
        "{% if message.role == 'robot' %}{{ raise_exception('No robots') }}{% endif %}"
        "{% for part in message.content %}[{{ part.text }}]{% endfor %}"
        "{% for call in message.tool_calls %}{{ call.function.arguments.a }}{% endfor %}{% endfor %}"
    )
    tools = [{"zone": "a < b & café", "area": 1}]
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": '{"a": 7}'}}]}
    messages = [*HI, call, {"role": "tool", "content": [{"type": "text", "text": "x"}, {"type": "text", "text": "y"}]}]
    with serve_stub(chat_model, tmp_path, "--chat-template", template) as server:
        assert rendered(server, messages=messages, tools=tools) == json.dumps(tools, ensure_ascii=False) + "[Hi]7[x][y]"
        assert "No robots" in refusal(server, CHAT, {"messages": [{"role": "robot", "content": ""}]})


def test_unusable_template(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, tokenizer_config={"chat_template": "{% if %}"}) as server:
        assert "WARNING" in server.log
        assert "unusable" in refusal(server, CHAT, {"messages": HI})
        assert server.post(COMPLETIONS, {"prompt": "Hi"})["usage"]["completion_tokens"] == 16
    flags = ["--device", "stub", "--load-format", "dummy", "--port", 0]
    assert_fails(run("serve", tmp_path, *flags, "--chat-template", "{% if %}"), "--chat-template")


def bench(kind, model, output, *flags):
    result = run("bench", kind, "--model", *model, "--output-json", output, *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(output.read_text())


def test_bench_latency(tiny, tmp_path):
    flags = ["--num-iters", 4, "--num-iters-warmup", 1, "--n", 2, "--temperature", 0.5, "--top-p", 0.9, "--seed", 3]
    result = bench("latency", tiny, tmp_path / "out.json", *flags)
    latencies = result["latencies"]
    assert (result["batch_size"], result["input_len"], result["output_len"], len(latencies)) == (8, 32, 128, 4)
    assert result["avg_latency"] == pytest.approx(statistics.mean(latencies))
    assert list(result["percentiles"]) == ["10", "25", "50", "75", "90", "99"]
    quartiles = statistics.quantiles(latencies, method="inclusive")
    assert [result["percentiles"][key] for key in ("25", "50", "75")] == pytest.approx(quartiles)
    assert 0 < result["time_to_first_token"] <= max(latencies)


def test_bench_latency_cases(tiny, tmp_path):
    flags = ["--device", "stub", "--max-num-seqs", 4, "--num-iters", 1, "--num-iters-warmup", 0]
    flags += ["--batch-size", "1,4,5", "--input-len", "1K,8,8", "--output-len", 101]
    alone, together, queued = bench("latency", tiny, tmp_path / "out.json", *flags)
    assert [(case["batch_size"], case["input_len"]) for case in (alone, together, queued)] == [
        (1, 1024),
        (4, 8),
        (5, 8),
    ]
    assert alone["decode_step"] * 100 >= alone["avg_latency"] - alone["time_to_first_token"] - 1e-9
    assert together["decode_step"] > 0
    assert queued["decode_step"] is None


def test_bench_throughput(tiny, tmp_path):
    flags = ["--num-prompts", 10, "--input-len", 20, "--output-len", 5, "--n", 2]
    result = bench("throughput", tiny, tmp_path / "out.json", *flags)
    assert (result["num_requests"], result["total_num_tokens"]) == (10, 300)
    assert result["tokens_per_second"] == pytest.approx(300 / result["elapsed_time"])
    assert result["requests_per_second"] == pytest.approx(10 / result["elapsed_time"])
    assert_fails(run("bench", "throughput", "--model", *tiny, "--input-len", "9k"), "9000")
