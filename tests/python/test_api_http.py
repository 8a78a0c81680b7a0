"""Framing, hang-ups, slow clients and the end of the process, through raw sockets."""

import contextlib
import http.client
import json
import signal
import socket

import pytest

from server import TIMEOUT, HttpError, parse
from stub import CONTEXT, DRAWN_TOKEN, FATAL_TOKEN, serve_stub

COMPLETIONS = "/v1/completions"
SHORT = {"prompt": [5], "max_tokens": 3, "return_token_ids": True}
ENDLESS = {"prompt": [5], "max_tokens": CONTEXT // 2}
SLOTS = 600


class Client:
    def __init__(self, server, first_bytes=b""):
        self.socket = socket.create_connection(server.address, TIMEOUT)
        self.file = self.socket.makefile("rb")
        self.socket.sendall(first_bytes)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.file.close()
        self.socket.close()

    def head(self):
        return int(self.file.readline().split()[1]), http.client.parse_headers(self.file)

    def chunks(self):
        while size := int(self.file.readline(), 16):
            yield self.file.read(size + 2)[:-2]
        assert self.file.readline() == b"\r\n"

    def response(self):
        status, headers = self.head()
        if headers["Transfer-Encoding"] == "chunked":
            return status, b"".join(self.chunks()).decode()
        return status, self.file.read(int(headers["Content-Length"] or -1)).decode()

    def is_closed(self):
        return self.file.read() == b""


def post(body, *headers, version="1.1", path=COMPLETIONS):
    text = json.dumps(body)
    return "\r\n".join([f"POST {path} HTTP/{version}", f"Content-Length: {len(text)}", *headers, "", text]).encode()


def events(text):
    *chunks, done = [event.removeprefix("data: ") for event in text.split("\n\n")[:-1]]
    assert done == "[DONE]"
    return [parse(chunk) for chunk in chunks]


def assert_short_answer(response):
    status, text = response
    chunks = events(text) if text.startswith("data: ") else [parse(text)]
    assert (status, [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]) == (
        200,
        [DRAWN_TOKEN] * 3,
    )


@pytest.fixture(scope="module")
def running(chat_model, tmp_path_factory):
    flags = ["--max-num-seqs", SLOTS, "--max-num-batched-tokens", SLOTS]
    with serve_stub(chat_model, tmp_path_factory.mktemp("model"), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def dawdler(running):
    """Its time runs out while the other tests run."""
    with Client(running, b"GET /health HTTP/1.1\r\nX-Slow: ") as client:
        yield client


@pytest.fixture
def server(running, dawdler):
    yield running
    running.assert_recovered()


def test_keep_alive_and_pipelining(server):
    with Client(server, post(SHORT) + b"\r\n" + post({**SHORT, "stream": True}) + post({}) + post(SHORT)) as client:
        assert_short_answer(client.response())
        assert_short_answer(client.response())
        assert client.response()[0] == 400
        assert_short_answer(client.response())
        client.socket.sendall(post(SHORT, "Connection: close"))
        assert_short_answer(client.response())
        assert client.is_closed()


@pytest.mark.parametrize("stream", [False, True])
def test_http_1_0(server, stream):
    with Client(server, post({**SHORT, "stream": stream}, version="1.0")) as client:
        status, headers = client.head()
        assert (headers["Connection"], headers["Transfer-Encoding"]) == ("close", None)
        assert headers.get_content_type() == ("text/event-stream" if stream else "application/json")
        assert_short_answer((status, client.file.read().decode()))


def test_expect_continue(server):
    head, separator, body = post(SHORT, "Expect: 100-continue").partition(b"\r\n\r\n")
    with Client(server, head + separator) as client:
        assert client.head()[0] == 100
        client.socket.sendall(body)
        assert_short_answer(client.response())


def test_chunked_body_a_byte_at_a_time(server):
    body = json.dumps(SHORT).encode()
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (body[:7], body[7:], b""))
    with Client(server) as client:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"POST /v1/completions?x=1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks:
            client.socket.sendall(bytes([byte]))
        assert_short_answer(client.response())


def test_head_and_wrong_routes(server):
    requests = ["HEAD /version", "GET /v1/completions", "GET /nowhere", "GET /v1/models/"]
    with Client(server, "".join(f"{line} HTTP/1.1\r\n\r\n" for line in requests).encode()) as client:
        assert client.head()[0] == 200
        status, headers = client.head()
        assert (status, headers["Allow"]) == (405, "POST")
        client.file.read(int(headers["Content-Length"]))
        assert parse(client.response()[1])["error"]["code"] == 404
        assert client.response()[0] == 200


CHUNKED = b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
UNREADABLE = {
    "garbage": (b"\x16\x03\x01 hello\r\n\r\n", 400),
    "bad length": (b"POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
    "bad chunk": (CHUNKED + b"xyz\r\n", 400),
    "long header": (b"GET /health HTTP/1.1\r\nX: " + b"x" * 100_000, 431),
    "long chunk header": (CHUNKED + b"1;" + b"x" * 100_000, 400),
    "long body, announced": (
        b"POST /tokenize HTTP/1.1\r\nContent-Length: 33554433\r\nExpect: 100-continue\r\n\r\n",
        413,
    ),
    "long body, sent": (b"POST /tokenize HTTP/1.1\r\nContent-Length: 40000000\r\n\r\n" + bytes(40_000_000), 413),
    "long chunk": (CHUNKED + b"2000001\r\n", 413),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_unreadable_requests(server, case):
    request, expected = UNREADABLE[case]
    with Client(server, request) as client:
        status, text = client.response()
        assert status == parse(text)["error"]["code"] == expected
        assert client.is_closed()


def test_large_body_and_reply(server):
    assert server.post("/detokenize", {"tokens": [DRAWN_TOKEN] * 1_000_000})["prompt"] == (
        server.post("/detokenize", {"tokens": [DRAWN_TOKEN]})["prompt"] * 1_000_000
    )


def test_impossible_tokens_have_finite_logprobs(server):
    choice = server.post(COMPLETIONS, {"prompt": [5, 6], "max_tokens": 1, "echo": True, "logprobs": 1})["choices"][0]
    assert choice["logprobs"]["token_logprobs"] == [None, -9999, -9999]
    assert choice["prompt_logprobs"][1]["6"]["logprob"] == -9999


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt_length", [1, CONTEXT // 4], ids=["decode", "prefill"])
def test_hanging_up_aborts(server, stream, prompt_length):
    prompt = [7 + stream] * prompt_length
    with Client(server, post({**ENDLESS, "prompt": prompt, "n": 3, "stream": stream})):
        assert any(server.metrics()["vllm:kv_cache_usage_perc"] > 0 for _ in range(100_000))
        assert server.get("/load") == {"server_load": 3}
    server.wait_until_idle()


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_while_queued_aborts(server, stream):
    with Client(server, post({**ENDLESS, "prompt": [[5]] * SLOTS})):
        server.wait_for(num_requests_running=SLOTS)
        with Client(server, post({**ENDLESS, "n": 3, "stream": stream})):
            server.wait_for(num_requests_waiting=3)
        server.wait_for(num_requests_running=SLOTS, num_requests_waiting=0)


def test_hanging_up_at_once(server):
    for stream in [False, True] * 100:
        with Client(server, post({**ENDLESS, "stream": stream})):
            pass
    with Client(server, post(SHORT)) as client:
        assert_short_answer(client.response())


def test_streams_that_nobody_reads_disturb_nobody(server):
    with contextlib.ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(Client(server, post({**ENDLESS, "stream": True})))
        server.wait_for(num_requests_running=500)
        assert server.get("/health") is None
        with pytest.raises(HttpError):
            server.post(COMPLETIONS, {"prompt": [-1]})
        with Client(server, post({**SHORT, "stream": True})) as client:
            assert_short_answer(client.response())
        assert server.get("/load") == {"server_load": 500}


def test_slow_reader_gets_tokens_in_bulk(server):
    n, length = 64, 600  # Sent a token at a time, this is several times what the sockets hold.
    body = {**SHORT, "n": n, "max_tokens": length, "stream": True, "request_id": "x" * 256}
    with Client(server, post(body)) as client:
        client.head()
        chunks, text = client.chunks(), b""
        while text.count(b"data: ") < 3 * n:
            text += next(chunks)
        server.wait_until_idle()
        text += b"".join(chunks)
    pieces = [chunk["choices"][0]["token_ids"] for chunk in events(text.decode())]
    assert sum(map(len, pieces)) == n * length
    assert len(pieces) < n * length / 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_end_it_cleanly_under_load(chat_model, tmp_path, number):
    with serve_stub(chat_model, tmp_path, "--shutdown-timeout", 0) as server, contextlib.ExitStack() as stack:
        for request in (b"", b"GET /hea", post(ENDLESS), post({**ENDLESS, "stream": True})):
            stack.enter_context(Client(server, request))
        server.wait_for(num_requests_running=2)
        server.process.send_signal(signal.SIGPIPE)
        assert server.get("/health") is None
        server.process.send_signal(number)
        assert server.process.wait(TIMEOUT) == 0


def test_failed_device(chat_model, tmp_path):
    with (
        serve_stub(chat_model, tmp_path, "--skip-tokenizer-init", exit_code=1) as server,
        Client(server, post(ENDLESS)) as waiting,
        Client(server, post({**ENDLESS, "stream": True})) as streaming,
    ):
        server.wait_for(num_requests_running=2)
        for status, request in [
            (500, ("POST", COMPLETIONS, {"prompt": [FATAL_TOKEN]})),
            (503, ("GET", "/health")),
            (500, ("POST", COMPLETIONS, {**SHORT, "stream": True})),
        ]:
            with pytest.raises(HttpError, match="fatal token") as caught:
                server.request(*request)
            assert caught.value.status == status
        assert parse(waiting.response()[1])["error"]["type"] == "InternalServerError"
        assert "fatal token" in events(streaming.response()[1])[-1]["error"]["message"]
        assert server.process.wait(TIMEOUT) == 1
    assert "fatal token" in server.log.splitlines()[-1]


def test_slow_headers_time_out(dawdler):
    assert dawdler.response()[0] == 408
    assert dawdler.is_closed()
