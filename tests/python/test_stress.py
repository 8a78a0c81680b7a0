"""No load and no request takes the server down. OCTAVO_STRESS=full gives the long forms, for half an hour."""

import collections
import contextlib
import itertools
import json
import os
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from devices import serve_ids
from processes import memory_of
from request_maker import CONTROLS, SERVING, RequestMaker
from server import HttpError, parse
from stub import serve_stub
from test_adapters import ATTENTION, save_adapter
from test_api_http import ENDLESS, Client, post
from test_determinism import SAMPLING, answer, make_request
from tiny_models import save_variant
from vision_models import save_family, serve_tiny

IS_FULL = os.environ.get("OCTAVO_STRESS") == "full"
STEPS = "vllm:iteration_tokens_total_count"


@pytest.fixture
def everything(tmp_path, monkeypatch):
    """A tiny model on the CPU with every feature on, which can reach no host."""
    monkeypatch.chdir(tmp_path)
    save_adapter(
        save_family("llava", tmp_path / "model"), "adapter", trained="language_model", target_modules=ATTENTION
    )
    flags = [
        "--served-model-name",
        "base",
        "--enable-lora",
        "--lora-modules",
        "tuned=adapter",
        "--spec-method",
        "ngram",
    ]
    flags += ["--tool-call-parser", "hermes", "--reasoning-parser", "qwen3", "--allowed-media-domains", "none.invalid"]
    flags += ["--num-gpu-blocks-override", 512, "--max-num-batched-tokens", 256]
    switches = ["OCTAVO_SERVER_DEV_MODE", "OCTAVO_ALLOW_RUNTIME_LORA_UPDATING", "HF_HUB_OFFLINE", "OCTAVO_NUM_THREADS"]
    with serve_tiny("model", *flags, env=dict.fromkeys(switches, "1")) as server:
        yield server


def check_reply(response):
    text, kind = response.read().decode(), response.headers.get_content_type()
    assert response.status < 500, text
    if kind == "application/json":
        parse(text)
    elif kind == "text/event-stream":
        assert text.endswith("\n\n")
        for line in text.split("\n"):
            if line.startswith("data: ") and line != "data: [DONE]":
                event = parse(line.removeprefix("data: "))
                assert event.get("error") is None and event.get("type") != "response.failed", line
    else:
        assert response.status == 200


def send_generated(server, seed, count, routes=SERVING):
    """How often each path gave each status."""
    maker, statuses = RequestMaker(seed, routes), collections.Counter()
    with server.connect() as connection:
        for _ in range(count):
            method, path, body = maker.request()
            try:
                connection.request(method, path, body)
                response = connection.getresponse()
                check_reply(response)
            except Exception as error:
                raise AssertionError(f"{method} {path} {body}\n{server.log[-3000:]}") from error
            statuses[path, response.status] += 1
    return statuses


def send_round(server, seed):
    """A thousand requests: from four clients at once, and then a few controls."""
    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(lambda client: send_generated(server, f"{seed} {client}", 245), range(4)))
    counts.append(send_generated(server, seed, 20, CONTROLS))
    for path in ("/reload_weights", "/wake_up", "/resume"):
        server.post(path, {"path": "model"})
    return sum(counts, collections.Counter())


def test_generated_requests(everything):
    statuses = sum((send_round(everything, seed) for seed in range(100 if IS_FULL else 2)), collections.Counter())
    print(collections.Counter(status for _, status in statuses.elements()))
    assert all(statuses[path, 200] > 0 for path in SERVING | CONTROLS)
    assert all(statuses[path, 400] > 0 for path, (_, needed, _) in SERVING.items() if needed)
    everything.assert_recovered()
    assert "ERROR" not in everything.log


def unload_new_adapters(server):
    """Spoiled requests load them under ever new names, and a server must keep each until it is unloaded."""
    for card in server.get("/v1/models")["data"]:
        if card["id"] not in ("base", "tuned"):
            server.request("POST", "/v1/unload_lora_adapter", {"lora_name": card["id"]})


@pytest.mark.skipif(not IS_FULL, reason="the soak takes 20 minutes: set OCTAVO_STRESS=full")
def test_soak(everything):
    """The first five minutes are the warm-up. Requests keep changing, so caches fill and turn over."""
    start, readings = time.monotonic(), []
    for seed in itertools.takewhile(lambda _: time.monotonic() - start < 1200, itertools.count(1000)):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda client: send_generated(everything, f"{seed} {client}", 100), range(4)))  # noqa: B023
        unload_new_adapters(everything)
        readings.append((time.monotonic() - start, memory_of(everything.process.pid, "VmRSS")))
        time.sleep(1)
    minutes = [[size for when, size in readings if when // 60 == minute] for minute in range(20)]
    means = [sum(sizes) / len(sizes) for sizes in minutes]
    print(f"{400 * len(readings)} requests; MiB by the minute: {[round(mean / 2**20, 2) for mean in means]}")
    assert means[-1] < 1.01 * means[5]


@pytest.fixture
def many_files():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < 10_200:
        pytest.skip(f"a process may open only {most} files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def test_streams_that_hang_up_are_aborted_within_two_steps(chat_model, tmp_path, monkeypatch, many_files):
    """Steps are slow here, so that they are what is counted and not the time that a hang-up takes to arrive."""
    monkeypatch.setenv("OCTAVO_STUB_STEP_MS", "500")
    flags = ["--max-num-seqs", 1000, "--max-num-batched-tokens", 1000]
    with serve_stub(chat_model, tmp_path, *flags) as server:
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(Client(server, post(ENDLESS | {"stream": True}))) for _ in range(1000)]
            readers = clients[::2]
            for client in readers:
                assert client.head()[0] == 200 and next(client.chunks())
            server.wait_for(num_requests_running=1000)
            full = server.metrics()
            for client in clients[:300]:
                client.__exit__()
            hung_up = server.metrics()[STEPS]
            while (metrics := server.metrics())["vllm:num_requests_running"] > 700:
                assert metrics[STEPS] <= hung_up + 2
                time.sleep(0.01)
            server.wait_for(num_requests_running=700, kv_cache_usage_perc=full["vllm:kv_cache_usage_perc"] * 0.7)
            assert all(next(client.chunks()) for client in readers[150:])
        server.assert_recovered()


def test_overload_refuses_some_and_changes_no_bits(tmp_path):
    """It runs 8 and queues 8, and gets 160 at once. The 8 would fill its cache four times."""
    folder = save_variant("llama3", tmp_path)
    requests = [make_request(5 + seed, SAMPLING[seed % 3], seed, max_tokens=230) for seed in range(16)]
    with serve_ids(folder, "cpu") as server:
        alone = [answer(server, request) for request in requests]
    flags = ["--max-num-seqs", 8, "--max-num-queued-reqs", 8, "--num-gpu-blocks-override", 32, "--max-model-len", 256]
    with serve_ids(folder, "cpu", *flags) as server, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(server)) for _ in range(160)]
        statuses = collections.Counter()
        for _ in range(3):
            for client, request in zip(clients, itertools.cycle(requests)):
                client.socket.sendall(post(request))
            for client, (tokens, logprobs, _) in zip(clients, itertools.cycle(alone)):
                status, headers = client.head()
                reply = json.loads(client.file.read(int(headers["Content-Length"])))
                statuses[status] += 1
                if status == 429:
                    assert headers["Retry-After"] == "1" and "--max-num-queued-reqs" in reply["error"]["message"]
                    continue
                choice = reply["choices"][0]
                assert (choice["token_ids"], choice["logprobs"]["token_logprobs"]) == (tokens, logprobs)
        assert statuses.keys() == {200, 429} and statuses[200] >= 24
        metrics = server.metrics()
        assert metrics["vllm:num_preemptions_total"] > 0 and metrics["vllm:request_refused_total"] == statuses[429]
        server.assert_recovered()


def test_ten_thousand_idle_connections(chat_model, tmp_path, many_files):
    with serve_stub(chat_model, tmp_path) as server, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(server.address)) for _ in range(10_000)]
        server.assert_recovered()
        for connection in idle[::1000]:
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_a_grammar_that_would_hold_up_the_batch_is_aborted(tmp_path):
    """Each letter has more ways to be read than the last."""
    grammar = 'root ::= item "!"\nitem ::= item item item | item item | [a-z]'
    body = {"prompt": "a", "max_tokens": 1000, "structured_outputs": {"grammar": grammar}, "bad_words": ["!"]}
    with serve_tiny(save_family("llava", tmp_path)) as server:
        assert server.post("/v1/completions", body)["choices"][0]["finish_reason"] == "abort"
        server.assert_recovered()
    assert "its grammar takes over 20 ms a token" in server.log


def test_prompt_logprobs_of_a_long_prompt_fit_in_the_plan(tmp_path):
    """All of its logits at once would take 4 GiB."""
    config = {"model_type": "llama", "vocab_size": 2**16, "hidden_size": 32, "intermediate_size": 32}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 2**14}
    (tmp_path / "config.json").write_text(json.dumps(config))
    body = {"max_tokens": 0, "prompt_logprobs": 1}
    with serve_ids(tmp_path, "cpu", "--load-format", "dummy") as server:
        server.post("/v1/completions", body | {"prompt": [5] * 2048})
        before = memory_of(server.process.pid, "VmHWM")
        reply = server.post("/v1/completions", body | {"prompt": [6] * 2**14})
        assert len(reply["choices"][0]["prompt_logprobs"]) == 2**14
        assert memory_of(server.process.pid, "VmHWM") - before < 32 << 20
        with pytest.raises(HttpError, match="the limit is 8388608"):
            server.post("/v1/completions", body | {"prompt": [6] * 2**14, "n": 25, "prompt_logprobs": 20})
