"""`octavo bench serve`, against a mock that records what it is sent, and against Octavo itself."""

import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conftest import program
from server import serve


class Handler(BaseHTTPRequestHandler):
    """Streams as servers other than ours do: CRLF, comments, an empty last chunk and no usage."""

    def log_message(self, *_):
        pass

    def reply(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply(200, json.dumps({"data": [{"id": "listed"}]}))

    def do_POST(self):
        mock = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with mock.lock:
            mock.requests.append({**body, "path": self.path, "key": self.headers["Authorization"]})
            number = len(mock.requests)
        if number == mock.refuse:
            return self.reply(429, "too busy")
        choices = [{"text": "a", "finish_reason": None}] * body["max_tokens"] + [
            {"text": "", "finish_reason": "length"}
        ]
        events = [": comment", *(f"data: {json.dumps({'choices': [choice]})}" for choice in choices), "data: [DONE]"]
        with mock.lock:
            mock.open += 1
            mock.most_open = max(mock.most_open, mock.open)
        time.sleep(0.01)
        with mock.lock:
            mock.open -= 1
        self.reply(200, "".join(f"{event}\r\n\r\n" for event in (events[:2] if number == mock.cut else events)))


@pytest.fixture
def mock():
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.lock, server.requests = threading.Lock(), []
        server.open = server.most_open = server.refuse = server.cut = 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bench(tmp_path):
    def run(url, flags, exit_code=0):
        output = tmp_path / "results.json"
        command = [program("octavo"), "bench", "serve", "--base-url", url, "--output-json", output, *flags.split()]
        environment = {**os.environ, "OPENAI_API_KEY": "secret", "no_proxy": "*"}
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
        assert result.returncode == exit_code, result.stderr
        return json.loads(output.read_text() or "{}") | {"log": result.stderr}

    return run


def test_random_prompts_have_their_lengths_prefix_and_limit(mock, bench):
    lengths = "--random-input-len 20 --random-output-len 10 --random-range-ratio 0.5 --random-prefix-len 7"
    result = bench(
        f"{mock.url}/v1", f"--num-prompts 40 --max-concurrency 3 --skip-tokenizer-init --ignore-eos {lengths}"
    )
    _, *requests = mock.requests
    assert {(r["path"], r["model"], r["key"], r["ignore_eos"]) for r in requests} == {
        ("/v1/completions", "listed", "Bearer secret", True)
    }
    assert len({tuple(r["prompt"][:7]) for r in requests}) == 1
    assert len({tuple(r["prompt"]) for r in requests}) == 40
    outputs = {r["max_tokens"] for r in requests}
    assert len(outputs) > 5 and outputs <= set(range(5, 16))
    assert mock.most_open <= 3
    assert result["total_input_tokens"] == sum(len(r["prompt"]) for r in requests)
    assert result["total_output_tokens"] == sum(r["max_tokens"] for r in requests)
    assert result["output_throughput"] == pytest.approx(result["total_output_tokens"] / result["duration"])
    assert 0 < result["median_ttft_ms"] <= result["p99_ttft_ms"] <= result["p99_e2el_ms"]


def test_a_rate_spreads_the_requests_out(mock, bench):
    result = bench(mock.url, "--num-prompts 11 --request-rate 20 --burstiness 1e6 --random-output-len 1")
    assert result["duration"] > 0.49
    assert result["mean_tpot_ms"] is None


def test_failures_are_counted_and_named(mock, bench):
    mock.refuse, mock.cut = 3, 4
    result = bench(mock.url, "--num-prompts 5 --max-concurrency 1 --random-output-len 4", exit_code=1)
    assert (result["completed"], result["failed"], result["total_output_tokens"]) == (3, 2, 12)
    assert "answered 429: too busy" in result["log"]


@pytest.mark.download
def test_sharegpt_takes_first_turns_of_a_usual_length(mock, bench, gpt2, tmp_path):
    texts = [["one two three four five", " a" * 9, "ignored"], ["short", " a" * 9], [" b" * 1025, " a" * 9], ["alone"]]
    path = tmp_path / "sharegpt.json"
    path.write_text(
        json.dumps([{"conversations": [{"from": "human", "value": text} for text in turns]} for turns in texts])
    )
    flags = f"--dataset-name sharegpt --dataset-path {path} --tokenizer {gpt2} --num-prompts 2 --num-warmups 0"
    bench(mock.url, flags)
    assert [(r["prompt"], r["max_tokens"]) for r in mock.requests] == [("one two three four five", 9)] * 2
    path.write_text('[{"messages": []}]')
    assert "sharegpt.json: entry 0 is not like" in bench(mock.url, flags, exit_code=1)["log"]


@pytest.mark.parametrize(
    "flags", ["--request-rate 0", "--dataset-name sonnet", "--backend tgi", "--random-range-ratio 1"]
)
def test_a_bad_flag_is_named(mock, bench, flags):
    assert flags.split()[0] in bench(mock.url, flags, exit_code=2)["log"]
    assert not mock.requests


@pytest.mark.download
def test_against_octavo(bench, chat_model):
    shared = "--dataset-name prefix_repetition --prefix-repetition-num-prefixes 2 --prefix-repetition-prefix-len 32"
    shared += " --prefix-repetition-suffix-len 5 --prefix-repetition-output-len 4 --num-prompts 6 --ignore-eos"
    with serve(chat_model, "--device", "cpu", "--block-size", 16) as server:
        result = bench(server.url, shared)
        assert (result["total_input_tokens"], result["total_cached_tokens"]) == (6 * 37, 4 * 32)
        assert result["total_output_tokens"] == 24
        result = bench(server.url, f"{shared} --backend openai-chat --metric-percentiles 25,90")
        assert result["total_output_tokens"] == 24
        assert 0 <= result["p25_itl_ms"] <= result["p90_itl_ms"]
    assert "cannot reach" in bench(server.url, shared, exit_code=1)["log"]
