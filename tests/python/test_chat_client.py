"""`octavo chat`, against the stub back end and against a server that records what it is sent."""

import contextlib
import http.server
import json
import os
import pty
import select
import signal
import subprocess
import threading

import pytest

from conftest import program
from server import TIMEOUT
from stub import serve_stub

END_OF_INPUT = "\x04"


class Echo(http.server.BaseHTTPRequestHandler):
    """Answers in capitals, but for a few messages that name something else to do."""

    def log_message(self, *_):
        pass

    def begin(self, status, text=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def send(self, finish_reason=None, **delta):
        chunk = {"choices": [{"delta": delta, "finish_reason": finish_reason}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())

    def do_GET(self):
        self.begin(200, json.dumps({"data": [{"id": "first"}, {"id": "second"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        message = body["messages"][-1]["content"]
        if message == "refuse":
            self.begin(400, json.dumps({"error": {"message": "that is too long"}}))
            return
        if message != "hang":
            self.begin(200)
            self.send(role="assistant", content=None, reasoning="Hmm" if message == "think" else None)
            self.send(content=message.upper())
        if message in ("hang", "stall"):
            self.server.stalled.set()
            self.rfile.read()
        elif message != "break":
            self.send("stop")


@pytest.fixture
def echo():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.requests, server.stalled = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def last_conversation(echo):
    return [(message["role"], message["content"]) for message in echo.requests[-1]["messages"]]


def chat(url, *flags, text="", env=None):
    command = [program("octavo"), "chat", "--url", url, *flags]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", timeout=TIMEOUT, check=False, env=environment
    )


class Terminal:
    def __init__(self, process, screen):
        self.process, self.screen, self.unread = process, screen, b""

    def type(self, text):
        os.write(self.screen, text.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.screen], [], [], TIMEOUT)[0], self.unread
            self.unread += os.read(self.screen, 1 << 16)
        self.unread = self.unread.partition(text.encode())[2]

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        self.expect("> ")


@contextlib.contextmanager
def on_terminal(url, *flags):
    screen, device = pty.openpty()
    command = [program("octavo"), "chat", "--url", url, *flags]
    with subprocess.Popen(command, stdin=device, stdout=device, stderr=device) as process:
        os.close(device)
        try:
            terminal = Terminal(process, screen)
            terminal.expect("> ")
            yield terminal
            terminal.type(END_OF_INPUT)
            assert process.wait(TIMEOUT) == 0
        finally:
            process.kill()
            os.close(screen)


def test_piped_lines_are_one_conversation(echo):
    result = chat(echo.url, "--system-prompt", "Be brief", text="\ufeffcafé\r\n\r\n  \nthink")
    assert (result.returncode, result.stdout, result.stderr) == (0, "CAFÉ\nTHINK\n", "Hmm\n")
    assert [request["model"] for request in echo.requests] == ["first"] * 2
    assert last_conversation(echo) == [
        ("system", "Be brief"),
        ("user", "café"),
        ("assistant", "CAFÉ"),
        ("user", "think"),
    ]


def test_quick_sends_one_message(echo):
    result = chat(echo.url.removesuffix("v1"), "--model-name", "second", "-q", "hi", text="unread\n")
    assert (result.returncode, result.stdout) == (0, "HI\n")
    assert echo.requests == [{"model": "second", "messages": [{"role": "user", "content": "hi"}], "stream": True}]


@pytest.mark.parametrize(("message", "reason"), [("refuse", "400: that is too long\n"), ("break", "broke off")])
def test_a_failed_message_is_reported_and_forgotten(echo, message, reason):
    result = chat(echo.url, text=f"one\n{message}\ntwo\n")
    assert result.returncode == 1
    assert reason in result.stderr
    assert last_conversation(echo) == [("user", "one"), ("assistant", "ONE"), ("user", "two")]


def test_on_a_terminal_nothing_but_the_end_of_input_leaves(echo):
    with on_terminal(echo.url) as terminal:
        terminal.interrupt()
        terminal.type("hang\n")
        assert echo.stalled.wait(TIMEOUT)
        terminal.interrupt()
        terminal.type("stall\n")
        terminal.expect("STALL")
        terminal.interrupt()
        terminal.type("refuse\n")
        terminal.expect("that is too long")
        terminal.type("more\n")
        terminal.expect("MORE")
    assert last_conversation(echo) == [("user", "stall"), ("assistant", "STALL"), ("user", "more")]


def test_with_a_real_server(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path, "--override-generation-config", '{"max_new_tokens": 3}') as server:
        reply = server.post("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]})
        result = chat(server.url, "--quick", "Hi")
        assert (result.returncode, result.stdout) == (0, reply["choices"][0]["message"]["content"] + "\n")
        assert "limit on its length" in result.stderr
        assert "`other` does not exist" in chat(server.url, "--model-name", "other", "-q", "Hi").stderr


def test_an_interrupted_answer_stops_on_the_server(chat_model, tmp_path):
    with serve_stub(chat_model, tmp_path) as server, on_terminal(server.url) as terminal:
        terminal.type("Hi\n")
        server.wait_for(num_requests_running=1)
        terminal.interrupt()
        server.wait_until_idle()


def test_the_key_comes_from_the_flag_or_the_environment(chat_model, tmp_path):
    short = ["--override-generation-config", '{"max_new_tokens": 1}']
    with serve_stub(chat_model, tmp_path, "--api-key", "right", *short) as server:
        wrong = {"OPENAI_API_KEY": "wrong"}
        assert chat(server.url, "-q", "Hi", "--api-key", "right", env=wrong).returncode == 0
        assert chat(server.url, "-q", "Hi", env={"OPENAI_API_KEY": "right"}).returncode == 0
        refused = chat(server.url, "-q", "Hi", env=wrong)
        assert (refused.returncode, "answered 401" in refused.stderr) == (1, True)


def test_a_bad_url_is_named():
    result = chat("nonsense", "-q", "Hi")
    assert (result.returncode, "not an http or https URL" in result.stderr) == (2, True)
