"""Limits that flags set, a stuck device, shutting down, and what the log says."""

import contextlib
import json
import os
import re
import signal
import socket
import time

import pytest

from devices import serve_ids
from processes import children_of, wait_until_gone
from server import TIMEOUT, HttpError
from stub import HANGING_TOKEN, serve_stub
from test_api_http import COMPLETIONS, ENDLESS, Client, events, post
from test_parallel import DUMMY, write_config
from test_plan import error_of, run
from tiny_models import edit_config, save_variant

STUCK = "the device is stuck: a step has taken over 2 s (--step-timeout)"


def test_a_stuck_device_fails_requests_and_health_and_ends_the_server(chat_model, tmp_path):
    with (
        serve_stub(chat_model, tmp_path, "--step-timeout", 2, exit_code=1) as server,
        Client(server, post(ENDLESS | {"stream": True})) as streaming,
    ):
        server.wait_for(num_requests_running=1)
        for status, request in [(500, ("POST", COMPLETIONS, {"prompt": [HANGING_TOKEN]})), (503, ("GET", "/health"))]:
            with pytest.raises(HttpError, match=re.escape(STUCK)) as caught:
                server.request(*request)
            assert caught.value.status == status
        assert events(streaming.response()[1])[-1]["error"]["message"] == STUCK
        assert server.process.wait(TIMEOUT) == 1
    assert server.log.endswith(f"{STUCK}\n")


def test_ctrl_c_does_not_wait_for_a_stuck_device(chat_model, tmp_path):
    with (
        serve_stub(chat_model, tmp_path, "--step-timeout", 2) as server,
        Client(server, post({"prompt": [HANGING_TOKEN]})),
    ):
        server.wait_for(num_requests_running=1)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(TIMEOUT) == 0


def test_a_rank_that_hangs_is_noticed_and_ended(tmp_path):
    folder = write_config(tmp_path, max_position_embeddings=500_000)
    with serve_ids(folder, "cpu", "-tp", 2, "--step-timeout", 2, *DUMMY, exit_code=1) as server:
        ranks = children_of(server.process.pid)
        os.kill(ranks[1], signal.SIGSTOP)
        with pytest.raises(HttpError, match=re.escape(STUCK)):
            server.post(COMPLETIONS, {"prompt": [5]})
        server.process.wait(TIMEOUT)
    wait_until_gone(ranks)


def test_a_process_that_was_stopped_is_not_taken_for_stuck(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, "--step-timeout", 2) as server:
        with Client(server, post(ENDLESS)):
            server.wait_for(num_requests_running=1)
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(4)
            server.process.send_signal(signal.SIGCONT)
        server.assert_recovered()


def test_sigterm_lets_open_requests_finish(chat_model, tmp_path):
    body, late = {"prompt": [5], "max_tokens": 1000}, post({"prompt": [5]})
    with (
        serve_stub(chat_model, tmp_path, "--shutdown-timeout", 10 * TIMEOUT) as server,
        contextlib.ExitStack() as stack,
    ):
        idle, arriving, whole, streamed = (
            stack.enter_context(Client(server, first))
            for first in (b"", late[:-3], post(body), post(body | {"stream": True, "return_token_ids": True}))
        )
        server.wait_for(num_requests_running=2)
        server.process.terminate()
        assert idle.is_closed()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(server.address)
        arriving.socket.sendall(late[-3:])
        assert arriving.response()[0] == 200
        assert json.loads(whole.response()[1])["usage"]["completion_tokens"] == 1000
        assert sum(len(chunk["choices"][0]["token_ids"]) for chunk in events(streamed.response()[1])) == 1000
        assert server.process.wait(TIMEOUT) == 0


def test_what_outlasts_the_shutdown_timeout_is_aborted(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, "--shutdown-timeout", 1) as server, Client(server, post(ENDLESS)) as client:
        server.wait_for(num_requests_running=1)
        server.process.terminate()
        assert json.loads(client.response()[1])["choices"][0]["finish_reason"] == "abort"
        assert server.process.wait(TIMEOUT) == 0


def test_limits_on_bodies_and_on_stalling(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, "--max-body-bytes", "1M", "--client-timeout", 3) as server:
        with Client(server, post({"prompt": "a" * 2**20})) as client:
            assert "limit of 1.00 MiB (--max-body-bytes)" in client.response()[1]
        with contextlib.ExitStack() as stack:
            unfinished = post({"prompt": [5], "padding": "a" * (2**20 - 100)})[:-1]
            clients = [stack.enter_context(Client(server, unfinished)) for _ in range(20)]
            server.assert_recovered()
            assert {client.response()[0] for client in clients} == {408, 429}
        for _ in range(20):
            with Client(server, unfinished + b"}") as client:
                assert client.response()[0] == 200
        # Each of its chunks is large, so that the socket soon fills.
        with Client(server, post(ENDLESS | {"stream": True, "n": 50, "logprobs": 20})):
            server.wait_for(num_requests_running=50)
            server.wait_until_idle()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stop": "a" * 16385}, "stop must be at most 16384 bytes each"),
        ({"prompt": " " * 200_000, "n": 1400, "echo": True}, "would repeat more than the limit of 256.00 MiB"),
    ],
    ids=["stop", "echo"],
)
def test_limits_on_fields(chat_model, tmp_path, fields, message):
    with serve_stub(chat_model, tmp_path) as server, pytest.raises(HttpError, match=message):
        server.post(COMPLETIONS, {"prompt": [5]} | fields)


def test_slow_grammars_hold_up_no_other_request(chat_model, tmp_path):
    slow = [post({"prompt": [5], "guided_regex": f".{{1,{count}}}"}) for count in range(12, 18)]
    with serve_stub(chat_model, tmp_path) as server, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(server, request)) for request in slow]
        assert server.post(COMPLETIONS, {"prompt": [5], "max_tokens": 1})["usage"]["completion_tokens"] == 1
        assert server.metrics()["vllm:request_params_n_count"] == 1
        assert all(client.response()[0] == 200 for client in clients)


def test_the_status_line_and_that_text_stays_text(chat_model, tmp_path):
    name = 'a"b\\c\nERROR \x1b[2J\x85\u2028{x}'
    with serve_stub(chat_model, tmp_path, "--served-model-name", name) as server:
        with Client(server, post(ENDLESS)):
            deadline = time.monotonic() + TIMEOUT
            while "Tokens/s" not in server.log and time.monotonic() < deadline:
                time.sleep(0.1)
        page = server.request("GET", "/metrics")
    assert re.search(
        r"Tokens/s: \d+ in, \d+ out. Requests: 1 running, 0 waiting. Cache: \d+% used, 0% hits", server.log
    )
    assert r'Serving a"b\c\x0aERROR \x1b[2J\xc2\x85\xe2\x80\xa8{x} at' in server.log
    assert all(line.startswith(("vllm:", "# ")) for line in page.split("\n")[:-1])
    assert r'model_name="a\"b\\c\nERROR' in page


def test_a_damaged_checkpoint_gives_one_line_and_a_mended_one_starts(tmp_path):
    folder = save_variant("qwen3", tmp_path)
    weights, config = folder / "model.safetensors", folder / "config.json"
    saved = {file: file.read_bytes() for file in (weights, config)}
    for damage, cause in [
        (lambda: weights.write_bytes(saved[weights][:-1]), "truncated"),
        (lambda: edit_config(folder, intermediate_size=64), "shape"),
    ]:
        damage()
        result = run("serve", folder, "--device", "cpu", "--skip-tokenizer-init", "--port", 0)
        assert result.returncode == 1 and cause in error_of(result) and result.stderr.count("\n") == 1
        for file, content in saved.items():
            file.write_bytes(content)
    for name in ("hf", "safetensors"):
        with serve_ids(folder, "cpu", "--load-format", name) as server:
            server.assert_recovered()
