"""Runs `octavo serve` for a test, and talks to it with the standard library alone."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import threading
import time

from conftest import program

TIMEOUT = 300


class HttpError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status
        self.text = text

    @property
    def error(self):
        return json.loads(self.text)["error"]


def parse(text):
    """Python would accept NaN and Infinity, which are not JSON."""

    def refuse(constant):
        raise ValueError(f"{constant} in {text}")

    return json.loads(text, parse_constant=refuse)


class Server:
    def __init__(self, process):
        self.process = process
        self.log = ""
        for line in process.stderr:
            self.log += line
            if match := re.search(r"Serving .* at (https?://(?:unix:.+|(\S+):(\d+)))$", line):
                self.url, self.address = match[1], match[2] and (match[2], int(match[3]))
                break
        else:
            raise RuntimeError(f"the server exited with {process.wait()}:\n{self.log}")
        self.reader = threading.Thread(target=self._read_log, daemon=True)
        self.reader.start()

    def _read_log(self):
        for line in self.process.stderr:
            self.log += line

    def connect(self):
        if self.address:
            return contextlib.closing(http.client.HTTPConnection(*self.address, timeout=TIMEOUT))
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(TIMEOUT)
        connection.sock.connect(self.url.partition("unix:")[2])
        return contextlib.closing(connection)

    def request(self, method, path, body=None):
        """The text of the reply. `body` is bytes, or is sent as JSON. Raises HttpError unless it is a 200."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body)
        with self.connect() as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise HttpError(response.status, text)
        return text

    def get(self, path):
        text = self.request("GET", path)
        return parse(text) if text else None

    def post(self, path, body):
        return parse(self.request("POST", path, body))

    def stream(self, path, body):
        """The chunks of a streamed reply."""
        *events, done, rest = self.request("POST", path, {**body, "stream": True}).split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        assert all(event.startswith("data: ") for event in events)
        return [parse(event.removeprefix("data: ")) for event in events]

    @contextlib.contextmanager
    def open_stream(self, path, body):
        """The response, to be read as it comes. Leaving hangs up."""
        with self.connect() as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                yield response

    def metrics(self):
        """Values by name, such as "vllm:num_requests_running"."""
        samples = re.findall(r"^([\w:]+)\{.*\} (\S+)$", self.request("GET", "/metrics"), re.MULTILINE)
        return {name: float(value) for name, value in samples}

    def wait_for(self, **expected):
        """Waits until the metrics, named without "vllm:", have these values."""
        deadline = time.monotonic() + 60
        while True:
            metrics = self.metrics()
            if all(metrics[f"vllm:{name}"] == value for name, value in expected.items()):
                return
            assert time.monotonic() < deadline, f"expected {expected}, but still have {metrics}"
            time.sleep(0.01)

    def wait_until_idle(self):
        self.wait_for(num_requests_running=0, num_requests_waiting=0, kv_cache_usage_perc=0)

    def assert_recovered(self):
        """It is healthy, answers a plain request, and is left with nothing running and no page in use."""
        assert self.get("/health") is None
        assert self.post("/v1/completions", {"prompt": [5], "max_tokens": 1})["usage"]["completion_tokens"] == 1
        self.wait_until_idle()


@contextlib.contextmanager
def serve(model, *flags, env=None, exit_code=0):
    """A server on a free port. `env` adds to the environment. Checks the exit code once it is told to stop."""
    command = [str(word) for word in (program("octavo"), "serve", model, "--port", 0, *flags)]
    environment = {**os.environ, **(env or {})}
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", env=environment) as process:
        try:
            server = Server(process)
            yield server
            process.terminate()
            process.wait(TIMEOUT)
            server.reader.join()
            assert process.returncode == exit_code, server.log
        finally:
            process.kill()
