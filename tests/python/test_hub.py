"""Downloads from a mock Hub, through checkpoint_probe."""

import json
import os
import pty
import random
import select
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from conftest import program
from mock_hub import MODEL, Handler, MockHub, etag

WEIGHTS = random.Random(0).randbytes(300_000)
SMALL = {"config.json": b"{}", "generation_config.json": b"{ }", "tokenizer.json": b"[]", "chat_template.jinja": b""}
SMALL |= {"preprocessor_config.json": b"{  }", "processor_config.json": b"{   }"}
NEEDED = {**SMALL, "model.safetensors": WEIGHTS}
UNNEEDED = dict.fromkeys(["README.md", "pytorch_model.bin", "vocab.json", "onnx/config.json", "../config.json"], b"x")
BLOB = etag("model.safetensors", WEIGHTS)


class Client:
    """The probe, with no environment but a home folder and the mock's address."""

    def __init__(self, home, hub):
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.blobs = self.cache / "models--owner--model/blobs"
        self.environment = {"HOME": home, "HF_ENDPOINT": hub.url(hub.front) + "/"}

    def start(self, model=MODEL, *arguments, stderr=subprocess.PIPE, **variables):
        command = [program("checkpoint_probe"), "locate", model, *arguments]
        environment = {**self.environment, **variables}
        return subprocess.Popen(
            command, env=environment, cwd=self.home, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    def finish(self, process, status):
        output, self.log = process.communicate(timeout=120)
        assert process.returncode == status, self.log
        return output.strip()

    def locate(self, *arguments, **variables):
        return Path(self.finish(self.start(*arguments, **variables), 0))

    def error(self, *arguments, **variables):
        self.finish(self.start(*arguments, **variables), 1)
        return self.log.splitlines()[-1]


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.push({**NEEDED, **UNNEEDED})
        yield mock


@pytest.fixture
def client(tmp_path, hub):
    return Client(tmp_path, hub)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ranges(hub):
    return [headers["Range"] for at_storage, _, _, headers in hub.requests if at_storage]


def test_an_adapter(hub, client):
    assert "has no adapter_config.json: it is not an adapter" in client.error(MODEL, "", "adapter")
    adapter = {"adapter_config.json": b"{}", "adapter_model.safetensors": WEIGHTS}
    hub.push({**adapter, **UNNEEDED, "adapter_model.bin": b"x"})
    assert contents(client.locate(MODEL, "", "adapter")) == adapter
    assert contents(client.locate(MODEL, "", "adapter", HF_HUB_OFFLINE="1")) == adapter
    hub.push({"adapter_config.json": b"{}", "adapter_model.bin": b"x"}, "old")
    assert set(contents(client.locate(MODEL, "old", "adapter"))) == {"adapter_config.json", "adapter_model.bin"}
    assert "has no adapter_config.json" in client.error(client.home, "", "adapter")


def test_downloads_only_what_is_needed_and_only_once(hub, client):
    assert contents(client.locate(MODEL, "", "no-weights")) == SMALL
    assert contents(client.locate()) == NEEDED
    assert "downloading the weights" in client.log and "\r" not in client.log and "\x1b" not in client.log
    hub.requests.clear()
    client.locate()
    assert len(hub.requests) == 1 and client.log == ""

    hub.push({**NEEDED, "config.json": b"{  }"})
    assert set(contents(client.locate(MODEL, "", "no-tokenizer"))) == set(NEEDED) - {
        "tokenizer.json",
        "chat_template.jinja",
    }
    assert ranges(hub) == []  # The new commit shares the blob.


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_shards_and_older_tokenizers(hub, client, name):
    shards = {f"{index}-{name}": bytes([index % 5]) * 999 for index in range(7)}  # Some share a blob.
    index = json.dumps({"weight_map": {shard: shard for shard in shards}}).encode()
    files = {"config.json": b"{}", "vocab.json": b"1", "merges.txt": b"2", f"{name}.index.json": index, **shards}
    files["additional_chat_templates/tool use.jinja"] = b"3"
    hub.push({**files, "consolidated.safetensors": b"x"})
    folder = client.locate()
    assert contents(folder) == files
    (folder / f"3-{name}").resolve().unlink()
    assert f"lacks 3-{name}" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.locate()) == files


def test_huggingface_hub_reads_our_cache(client):
    folder = client.locate()
    assert Path(snapshot_download(MODEL, cache_dir=client.cache, local_files_only=True)) == folder
    report = scan_cache_dir(client.cache)
    assert not report.warnings
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in report.repos] == [(MODEL, len(NEEDED), {"main"})]


def test_we_read_the_cache_of_huggingface_hub(hub, client):
    for name in "config.json", "tokenizer.json", "model.safetensors":
        path = hf_hub_download(MODEL, name, cache_dir=client.cache, endpoint=hub.url(hub.front), token=False)
    hub.requests.clear()
    assert client.locate(HF_HUB_OFFLINE="1") == Path(path).parent and not hub.requests
    assert contents(client.locate()) == NEEDED and ranges(hub) == []


def test_waits_for_the_lock_of_huggingface_hub(hub, client):
    with FileLock(client.cache / f".locks/models--owner--model/{BLOB}.lock"):
        process = client.start()
        assert any("waiting for another download" in line for line in process.stderr)
        (client.blobs / BLOB).write_bytes(WEIGHTS)
    assert contents(Path(client.finish(process, 0))) == NEEDED and ranges(hub) == []


def test_cache_variables_in_order_of_precedence(client):
    variables = {}
    for name, below in [("XDG_CACHE_HOME", "huggingface/hub"), ("HF_HOME", "hub"), ("HF_HUB_CACHE", "")]:
        variables[name] = f"~/{name}"
        assert client.locate(**variables).parents[2] == client.home / name / below


def test_revisions_and_renamed_models(hub, client):
    commit = hub.push({**NEEDED, "config.json": b"{  }"}, "refs/pr/1")
    assert client.locate(MODEL, "refs/pr/1").name == client.locate(MODEL, commit).name == commit
    assert client.locate(MODEL, "refs/pr/1", HF_HUB_OFFLINE="true").name == commit
    assert "lacks the revision main" in client.error(HF_HUB_OFFLINE="1")
    assert contents(client.locate("owner/renamed")) == NEEDED


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_opens_a_gated_model_and_stays_at_the_hub(hub, client, source):
    hub.token = "secret"
    assert "is gated" in client.error() and "set HF_TOKEN" in client.log
    assert "is valid" in client.error(HF_TOKEN="wrong")
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text("secret\r\n" if source == "file" else "stale")
    assert contents(client.locate(HF_TOKEN="secret" if source == "variable" else "")) == NEEDED
    assert [headers["Authorization"] for at_storage, _, _, headers in hub.requests if at_storage] == [None]


@pytest.mark.parametrize("honoured", [True, False])
def test_cut_connections_resume(hub, client, honoured):
    hub.cuts, hub.ranges = [1000, 70_000], honoured
    assert contents(client.locate()) == NEEDED
    assert ranges(hub) == [None, "bytes=1000-", "bytes=71000-" if honoured else "bytes=70000-"]


@pytest.mark.parametrize(
    ("left", "expected"),
    [(WEIGHTS[:500], ["bytes=500-"]), (b"junk", ["bytes=4-", None]), (WEIGHTS, []), (WEIGHTS + b"x", [None])],
    ids=["part", "junk", "whole", "too long"],
)
def test_an_earlier_run_is_resumed(hub, client, left, expected):
    client.blobs.mkdir(parents=True)
    (client.blobs / f"{BLOB}.incomplete").write_bytes(left)
    assert contents(client.locate()) == NEEDED and ranges(hub) == expected


@pytest.mark.parametrize("damaged", ["tokenizer.json", "model.safetensors"])
def test_damaged_files_are_not_published(hub, client, damaged):
    hub.alter = lambda name, data: data[::-1] if name == damaged else data
    assert f"{damaged} arrived damaged" in client.error()
    assert not list(client.blobs.glob(etag(damaged, NEEDED[damaged]) + "*"))
    hub.alter = lambda name, data: data
    assert contents(client.locate()) == NEEDED


@pytest.mark.parametrize(("folder", "cause"), [("home", "make room"), ("blobs", "No space left on device")])
def test_a_full_disk_is_named_and_a_second_run_recovers(client, folder, cause):
    """A small disk under the blobs alone is not foreseen, and so fills up midway."""
    disk = getattr(client, folder)
    disk.mkdir(parents=True, exist_ok=True)
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", disk], check=False).returncode != 0:
        pytest.skip("cannot mount a file system in a namespace of its own")
    locate = f"{program('checkpoint_probe')} locate {MODEL}"
    script = f"""mount -t tmpfs -o size=200k none {disk}; ! {locate} && echo Again >&2 &&
        mount -o remount,size=9m {disk} && cat $({locate})/model.safetensors"""
    environment = client.environment | {"PATH": os.environ["PATH"]}
    result = subprocess.run(
        [*unshare, "sh", "-c", script], env=environment, capture_output=True, timeout=120, check=True
    )
    error = result.stderr.decode().partition("Again")[0].splitlines()[-1]
    assert cause in error
    assert result.stdout == WEIGHTS


def test_a_busy_hub_is_retried_but_not_for_ever(hub, client):
    hub.refusals = [(503, {"Retry-After": 0})] * 6
    assert "answered 503" in client.error()
    hub.refusals = [(429, {"RateLimit": '"api";r=0;t=0'}), (500, {})]
    assert contents(client.locate()) == NEEDED
    assert "429 for owner/model; trying again in 0 s" in client.log and "trying again in 0.5 s" in client.log


def test_the_cache_serves_when_the_hub_is_away(hub, client):
    folder = client.locate()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert client.locate(HF_ENDPOINT=f"http://127.0.0.1:{closed.getsockname()[1]}") == folder
    assert "using the cached copy" in client.log and "cannot reach" in client.log


def test_errors_name_their_cause(hub, client):
    (client.home / "weights.gguf").touch()
    assert client.locate(str(client.home)) == client.home
    assert "neither a folder here nor a model" in client.error("owner/modle")
    assert 'no branch, tag or commit "nope"' in client.error(MODEL, "nope")
    assert "is not a branch" in client.error(MODEL, "../x")
    assert "is a file" in client.error("weights.gguf")
    for folder in "./typo", "a/b/c", "~/typo", str(client.home / "typo"), "":
        assert "is not a folder" in client.error(folder)
    assert "HF_ENDPOINT" in client.error(HF_ENDPOINT="127.0.0.1")
    assert "Not a directory" in client.error(HF_HOME="weights.gguf")
    hub.refusals = [(302, {"Location": "/again"})] * 11
    assert "in circles" in client.error()
    hub.claimed_size = 1 << 60
    assert "make room" in client.error()
    hub.push({"model.gguf": b""})
    assert "no config.json" in client.error()
    hub.push(SMALL)
    assert "no *.safetensors" in client.error()


def test_a_terminal_gets_a_bar(client):
    screen, terminal = pty.openpty()
    client.finish(client.start(stderr=terminal), 0)
    assert b"% of 292.97 KiB, " in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


class Proxy(Handler):
    """Answers for the Hub in plain HTTP, and tunnels to its TLS port."""

    def do_CONNECT(self):
        hub = self.server.hub
        hub.requests.append((False, self.command, self.path, self.headers))
        with socket.create_connection(hub.secure.server_address) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (near := select.select(other, [], [])[0][0]).recv(65536):
                other[near].sendall(data)
        self.close_connection = True


def test_plain_proxies(hub, client):
    hub.push(SMALL)
    proxy = f"me:p%40ss@127.0.0.1:{hub.serve(Proxy).server_port}"
    client.locate(MODEL, "", "no-weights", http_proxy=proxy)
    seen = {(path[:7], headers["Proxy-Authorization"]) for _, _, path, headers in hub.requests}
    assert seen == {("http://", "Basic bWU6cEBzcw==")}
    client.locate(MODEL, "", "no-weights", http_proxy=proxy, NO_PROXY="localhost, 127.0.0.1")
    assert hub.requests[-1][2].startswith("/api/")


def test_tls_is_verified_also_through_a_proxy(hub, client):
    key, certificate = client.home / "key.pem", client.home / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub.secure = hub.serve(Handler, tls)
    client.environment["HF_ENDPOINT"] = hub.url(hub.secure, "https")

    assert "certificate" in client.error() and not hub.requests
    misnamed = f"https://localhost:{hub.secure.server_port}"
    assert "is not trusted" in client.error(HF_ENDPOINT=misnamed, SSL_CERT_FILE=certificate)
    assert contents(client.locate(SSL_CERT_FILE=certificate, HTTPS_PROXY=hub.url(hub.serve(Proxy)))) == NEEDED
    assert hub.requests[0][1] == "CONNECT"
