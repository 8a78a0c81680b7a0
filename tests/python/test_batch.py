"""`octavo run-batch`, on the stub back end."""

import contextlib
import json
import os
import signal
import subprocess
import time

import pytest

from conftest import program
from server import TIMEOUT, parse
from stub import CONTEXT, FATAL_TOKEN, copy_without_weights, scripted, serve_stub

CHAT = "/v1/chat/completions"


def row(custom_id, url="/v1/completions", **body):
    body = body if url == CHAT else {"prompt": "Hi", "max_tokens": 2} | body
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}, ensure_ascii=False)


class Batch:
    def __init__(self, model, folder):
        self.model, self.input, self.output = model, folder / "in.jsonl", folder / "out.jsonl"

    def write(self, *rows):
        self.input.write_text("".join(f"{text}\n" for text in rows), encoding="utf-8")

    def command(self, *flags):
        engine = ["--model", self.model, "--device", "stub", "--load-format", "dummy"]
        return [program("octavo"), "run-batch", "-i", self.input, "-o", self.output, *engine, *map(str, flags)]

    def attempt(self, *flags, env=None):
        environment = os.environ | (env or {})
        return subprocess.run(
            self.command(*flags), capture_output=True, text=True, timeout=TIMEOUT, check=False, env=environment
        )

    def run(self, *flags, env=None):
        result = self.attempt(*flags, env=env)
        assert result.returncode == 0, result.stderr
        self.log = result.stderr
        return [parse(line) for line in self.lines()]

    def lines(self):
        return self.output.read_bytes().splitlines(keepends=True) if self.output.exists() else []

    def assert_refused(self, mention, *flags):
        before = self.input.read_bytes(), self.lines()
        result = self.attempt(*flags)
        assert result.returncode in (1, 2)
        assert mention in result.stderr.splitlines()[-1]
        assert (self.input.read_bytes(), self.lines()) == before

    @contextlib.contextmanager
    def running(self, rows, *flags):
        """A batch that has written at least this many rows."""
        with subprocess.Popen(
            self.command(*flags), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as process:
            try:
                while len(self.lines()) < rows:
                    assert process.poll() is None
                    time.sleep(0.01)
                yield process
            finally:
                process.kill()


@pytest.fixture(scope="module")
def model(chat_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stub")
    return copy_without_weights(chat_model, folder, config={"max_position_embeddings": CONTEXT})


@pytest.fixture
def batch(model, tmp_path):
    return Batch(model, tmp_path)


def test_replies_are_the_servers_in_the_order_of_the_input(batch, chat_model, tmp_path_factory):
    rows = [row("slow", max_tokens=100), row("é", CHAT, **scripted("Voilà\n")), row("two", n=2), row("t", "/tokenize")]
    batch.write(*rows)
    replies = batch.run("--served-model-name", "m", env={"VLLM_API_KEY": "secret"})
    assert "has all 4 rows, of which 0 failed" in batch.log
    assert sorted(batch.output.parent.iterdir()) == [batch.input, batch.output]
    assert batch.output.stat().st_mode == batch.input.stat().st_mode
    assert replies[1]["response"]["body"]["choices"][0]["message"]["content"] == "Voilà\n"
    unique = {"id": None, "created": None}
    with serve_stub(chat_model, tmp_path_factory.mktemp("served"), "--served-model-name", "m") as server:
        for request, reply in zip(map(json.loads, rows), replies, strict=True):
            assert (reply["custom_id"], reply["error"]) == (request["custom_id"], None)
            assert reply["response"]["status_code"] == 200
            assert reply["response"]["body"] | unique == server.post(request["url"], request["body"]) | unique


def test_a_bad_row_names_its_line_and_the_others_finish(batch):
    bad = [
        ('{"custom_id": "cut', None, 400, "invalid JSON"),
        ("[1]", None, 400, "must be a JSON object"),
        ('{"url": "/v1/completions", "body": {}}', None, 400, "custom_id is missing"),
        (row(7), None, 400, "custom_id must be a JSON string, not 7"),
        (row("first"), "first", 400, "already that of line 1"),
        ('{"custom_id": "a", "body": {}}', "a", 400, "url is missing"),
        ('{"custom_id": "b", "url": "/v1/completions", "body": "{}"}', "b", 400, "body must be a JSON object"),
        (row("c").replace("POST", "GET"), "c", 400, "method must be"),
        (row("d", "/v1/nothing"), "d", 404, "no route /v1/nothing"),
        (row("e", "/metrics"), "e", 405, "takes only GET"),
        (row("f", stream=True), "f", 400, "stream must be false"),
        (row("g", temperature=-1), "g", 400, "temperature"),
        (row("h", model="other"), "h", 404, "`other` does not exist"),
    ]
    batch.write(row("first"), "", *(case[0] for case in bad), row("last"))
    for _ in range(2):
        first, *replies, last = batch.run()
        assert (first["error"], last["error"]) == (None, None)
        assert f"of which {len(bad)} failed" in batch.log
        for line, (reply, (_, custom_id, status, cause)) in enumerate(zip(replies, bad, strict=True), 3):
            assert (reply["custom_id"], reply["response"]["status_code"]) == (custom_id, status)
            assert reply["error"]["line"] == line
            assert reply["error"]["message"].startswith(f"line {line}: ")
            assert cause in reply["error"]["message"]


@pytest.mark.parametrize("shape", ["\ufeff{}\r\n{}\r\n", "\n \n{} \n\t\n{}", "{}\r{}\r", "\ufeff{}\n\ufeff{}\n"])
def test_untidy_files_read_as_clean_ones(batch, shape):
    batch.write(row("a"), row("b"))
    clean = [(reply["id"], reply["custom_id"], None) for reply in batch.run()]
    batch.output.unlink()
    batch.input.write_bytes(shape.format(row("a"), row("b")).encode())
    assert [(reply["id"], reply["custom_id"], reply["error"]) for reply in batch.run()] == clean


def test_an_empty_input_gives_an_empty_output(batch):
    batch.write()
    assert (batch.run(), batch.output.exists()) == ([], True)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_batch_resumes(batch, interruption):
    names = [str(number) for number in range(300)]
    batch.write(*(row(name, max_tokens=50) for name in names))
    with batch.running(3, "--max-num-seqs", 1) as process:
        process.send_signal(interruption)
        assert process.wait(TIMEOUT) == -interruption
    finished = {line for line in batch.lines() if line.endswith(b"\n")}
    assert len(finished) < len(names)
    assert [reply["custom_id"] for reply in batch.run()] == names
    # A reply's own id is random, so one that was redone would differ.
    assert finished <= set(batch.lines())


def test_a_slow_row_holds_up_no_other_and_the_output_is_locked(batch):
    batch.write(row("endless", max_tokens=CONTEXT - 10), *(row(str(number)) for number in range(20)))
    with batch.running(20, "--max-num-seqs", 2):
        batch.assert_refused("another batch is writing")


@pytest.mark.parametrize("kept", [1, 20, 27, 35, 100, -2, -1])
def test_a_half_written_row_is_redone(batch, kept):
    batch.write(row("a"), row("b"), row("c"))
    batch.run()
    a, _, c = batch.lines()
    batch.output.write_bytes(a + c[:kept])
    assert [reply["custom_id"] for reply in batch.run()] == ["a", "b", "c"]
    assert (a in batch.lines(), c in batch.lines()) == (True, kept == -1)


def test_a_mended_row_and_new_ones_join_the_rest(batch):
    batch.write(row("a", temperature=-1), row("b"))
    batch.run()
    _, b = batch.lines()
    batch.write(row("a"), row("b"), row("c"))
    batch.assert_refused("line 1 of")
    batch.output.write_bytes(b)
    assert [reply["error"] for reply in batch.run()] == [None] * 3
    assert batch.lines()[1] == b


def test_an_engines_failure_is_not_recorded_as_a_rows(batch):
    batch.write(row("fatal", prompt=[FATAL_TOKEN]), row("other", max_tokens=1000))
    batch.assert_refused("the engine failed")


def test_an_output_that_is_not_this_batchs_is_left_alone(batch, chat_model):
    batch.write(row("a"), row("b"))
    batch.run()
    a, b = batch.lines()
    batch.assert_refused("not this model's reply", "--model", chat_model)
    for content, mention in [
        (b"notes", "not this model's reply"),
        (b'{"id":"batch_req_123","custom_id":"a"}', "not this model's reply"),
        (a + a, "repeats"),
        (a[:100] + b"\n" + b, "damaged"),
    ]:
        batch.output.write_bytes(content)
        batch.assert_refused(mention)
    batch.output.write_bytes(a + b[:100])
    for rows in ([row("a", prompt="Other"), row("b")], [row("a"), row("b", prompt="Other")], [row("a")], []):
        batch.write(*rows)
        batch.assert_refused("not this model's reply")


def test_unusable_files_are_refused(batch, tmp_path):
    batch.write(row("a"))
    (tmp_path / "soft").symlink_to(batch.input)
    (tmp_path / "hard").hardlink_to(batch.input)
    for output in (batch.input, tmp_path / "soft", tmp_path / "hard"):
        batch.assert_refused("one file", "-o", output)
    batch.assert_refused("cannot write", "-o", tmp_path / "absent" / "out")
    batch.assert_refused("cannot read", "-i", tmp_path / "absent")
    batch.assert_refused("not a regular file", "-i", tmp_path)
    batch.assert_refused("needs an --output-file", "-o", "")
    batch.input.write_text(row("a"), encoding="utf-16")
    batch.assert_refused("not UTF-8")
    assert not batch.output.exists()
