"""Who may reach the server, and how: keys, CORS, the root path, Unix sockets and TLS."""

import contextlib
import http.client
import json
import socket
import ssl
import subprocess

import httpx
import openai
import pytest

from server import TIMEOUT, serve
from stub import CONTEXT, DRAWN_TOKEN, copy_without_weights, serve_stub
from test_cli import assert_fails, run

COMPLETIONS = "/v1/completions"
SHORT = {"prompt": [5], "max_tokens": 3, "return_token_ids": True}
KEY = {"Authorization": "Bearer first"}
PAGE = {"Origin": "https://page.example"}
STUB = ["--device", "stub", "--load-format", "dummy", "--skip-tokenizer-init"]


def connect(server, **transport):
    url = server.url if server.address else "http://localhost"
    return httpx.Client(base_url=url, transport=httpx.HTTPTransport(**transport), timeout=TIMEOUT, trust_env=False)


def preflight(client, origin="https://page.example", method="POST", headers="Authorization, content-type"):
    asked = {"Origin": origin, "Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
    return client.options(COMPLETIONS, headers=asked)


@pytest.fixture(scope="module")
def model(chat_model, tmp_path_factory):
    return copy_without_weights(
        chat_model, tmp_path_factory.mktemp("model"), config={"max_position_embeddings": CONTEXT}
    )


@pytest.fixture(scope="module")
def client(model):
    flags = ["--api-key", "first", "second", "--root-path", "/llm/"]
    with serve(model, *STUB, *flags, env={"VLLM_API_KEY": "overridden"}) as server, connect(server) as connected:
        yield connected


@pytest.mark.parametrize(
    "credentials",
    ["Bearer", "Bearer firs", "Bearer first1", "Bearer FIRST", "first", "Basic first", "Bearer overridden"],
)
def test_wrong_keys(client, credentials):
    reply = client.post(COMPLETIONS, json=SHORT, headers={"Authorization": credentials})
    assert (reply.status_code, reply.json()) == (401, {"error": "Unauthorized"})


def test_only_health_is_open(client):
    for root in ("", "/llm"):
        for path in ("/v1/models", "/v1/models/", "/metrics", "/load", "/version", "/nowhere"):
            assert client.get(root + path).status_code == client.head(root + path).status_code == 401
        for path in (COMPLETIONS, "/v1/chat/completions", "/tokenize", "/detokenize", "/reset_prefix_cache"):
            assert client.post(root + path, json=SHORT).status_code == client.options(root + path).status_code == 401
        for method, path in [("GET", "/health"), ("GET", "/ping"), ("POST", "/ping")]:
            assert client.request(method, root + path).status_code == 200
    assert client.put("/ping").headers["Allow"] == "GET, POST"


def test_each_key_opens(client):
    assert client.get("/metrics", headers={"authorization": "bearer second"}).status_code == 200
    assert client.post(COMPLETIONS, json=SHORT, headers=KEY).json()["choices"][0]["token_ids"] == [DRAWN_TOKEN] * 3
    url = str(client.base_url.join("/v1"))
    assert openai.OpenAI(base_url=url, api_key="second").models.list().data
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=url, api_key="third").models.list()


@pytest.mark.parametrize("env", [{"VLLM_API_KEY": "first"}, {"OCTAVO_API_KEY": "first", "VLLM_API_KEY": "other"}])
def test_key_from_the_environment(model, env):
    with serve(model, *STUB, env=env) as server, connect(server) as client:
        replies = [client.get("/load", headers=headers) for headers in (KEY, {}, {"Authorization": "Bearer other"})]
        assert [reply.status_code for reply in replies] == [200, 401, 401]


def test_an_empty_key_does_not_leave_the_server_open(model):
    assert_fails(run("serve", model, *STUB, "--port", 0, "--api-key", ""), "--api-key")


def test_root_path(client):
    statuses = {"/llm/version": 200, "/version": 200, "/llmversion": 404, "/llm/llm/version": 404, "/llm": 200}
    assert {path: client.get(path, headers=KEY).status_code for path in statuses} == statuses
    assert client.post("/llm" + COMPLETIONS, json=SHORT, headers=KEY).status_code == 200


def test_cors_allows_all_by_default(client):
    allowed = preflight(client)
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, "*")
    assert allowed.headers["Access-Control-Allow-Methods"] == "POST"
    assert allowed.headers["Access-Control-Allow-Headers"] == "Authorization, content-type"
    cases = [(SHORT, KEY, 200), ({**SHORT, "stream": True}, KEY, 200), ({}, KEY, 400), (SHORT, {}, 401)]
    for body, key, status in cases:
        reply = client.post(COMPLETIONS, json=body, headers=PAGE | key)
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (status, "*")
    assert "Access-Control-Allow-Origin" not in client.get("/health").headers


def test_cors_lists(model):
    flags = ["--allowed-origins", '["https://page.example"]', "--allowed-methods", '["POST"]']
    flags += ["--allowed-headers", '["Authorization"]', "--allow-credentials"]
    with serve(model, *STUB, *flags) as server, connect(server) as client:
        for reply in (preflight(client), client.get("/health", headers=PAGE)):
            assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, PAGE["Origin"])
            assert (reply.headers["Access-Control-Allow-Credentials"], reply.headers["Vary"]) == ("true", "Origin")
        for part, value in {"origin": "https://page.example.net", "method": "PUT", "headers": "accept,x-a"}.items():
            refused = preflight(client, **{part: value})
            assert (refused.status_code, refused.text) == (400, f"Disallowed CORS {part}")
        assert "Access-Control-Allow-Origin" not in client.get("/health", headers={"Origin": "null"}).headers
    assert_fails(run("serve", model, "--allowed-origins", "*"), "--allowed-origins must be a JSON list")


def test_unix_socket(chat_model, tmp_path):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as killed_server:
        killed_server.bind(str(path))
    with serve_stub(chat_model, tmp_path, "--uds", path) as server, connect(server, uds=str(path)) as client:
        assert_fails(run("serve", tmp_path, "--uds", path), "Address already in use")
        assert client.post(COMPLETIONS, json={**SHORT, "stream": True}).text.endswith("data: [DONE]\n\n")
    assert not path.exists()

    assert_fails(run("serve", tmp_path, "--uds", tmp_path / "config.json"), "Address already in use")
    assert (tmp_path / "config.json").exists()
    assert_fails(run("serve", tmp_path, "--uds", tmp_path / ("s" * 108)), "longer than 107 bytes")


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A folder with NAME.crt, which signs itself, and NAME.key, for three names."""
    folder = tmp_path_factory.mktemp("pems")
    for name in ("server", "friend", "stranger"):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} "
        command += f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    command = "openssl pkey -in server.key -aes256 -passout pass:word -out locked.key"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "both.pem").write_text((folder / "server.key").read_text() + (folder / "server.crt").read_text())
    return folder


def trusting(pems, identity=None, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.create_default_context(cafile=pems / "server.crt")
    context.maximum_version = version
    if identity:
        context.load_cert_chain(pems / f"{identity}.crt", pems / f"{identity}.key")
    return context


@pytest.fixture(scope="module")
def secure(model, pems):
    with serve(model, *STUB, "--ssl-certfile", pems / "server.crt", "--ssl-keyfile", pems / "server.key") as server:
        yield server


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_tls_carries_long_bodies_and_streams(secure, pems, version):
    assert secure.url.startswith("https://")
    with connect(secure, verify=trusting(pems, version=version)) as client:
        prompt = list(range(1000, 41_000))
        reply = client.post(COMPLETIONS, json={**SHORT, "prompt": prompt})
        assert reply.json()["choices"][0]["prompt_token_ids"] == prompt
        *events, done, _ = client.post(COMPLETIONS, json={**SHORT, "max_tokens": 50, "stream": True}).text.split("\n\n")
        tokens = [token for event in events for token in json.loads(event[6:])["choices"][0]["token_ids"]]
        assert (tokens, done) == ([DRAWN_TOKEN] * 50, "data: [DONE]")


def test_tls_ends_cleanly(secure, pems):
    plain = socket.create_connection(secure.address, TIMEOUT)
    with trusting(pems).wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False) as tls:
        tls.sendall(b"GET /version HTTP/1.0\r\n\r\n")
        assert b"".join(iter(lambda: tls.recv(4096), b"")).endswith(b'"}')


def test_tls_hang_ups_abort_and_other_bytes_are_dropped(secure, pems):
    context = trusting(pems)
    with contextlib.closing(http.client.HTTPSConnection(*secure.address, context=context)) as endless:
        endless.request("POST", COMPLETIONS, json.dumps({"prompt": [5], "max_tokens": CONTEXT // 2, "stream": True}))
        assert endless.getresponse().read(5) == b"data:"
    with socket.create_connection(secure.address, TIMEOUT) as plain:
        plain.sendall(b"GET /version HTTP/1.1\r\n\r\n")
        assert b"HTTP" not in plain.makefile("rb").read()
    with connect(secure, verify=context) as client:
        assert any(client.get("/load").json() == {"server_load": 0} for _ in range(100_000))


@pytest.mark.parametrize(("mode", "admitted"), [(1, ["friend", None]), (2, ["friend"])])
def test_client_certificates(model, pems, mode, admitted):
    flags = ["--ssl-certfile", pems / "both.pem", "--ssl-ca-certs", pems / "friend.crt", "--ssl-cert-reqs", mode]
    with serve(model, *STUB, *flags) as server:
        for identity in ("stranger", None, "friend"):
            outcome = contextlib.nullcontext() if identity in admitted else pytest.raises(httpx.TransportError)
            with connect(server, verify=trusting(pems, identity)) as client, outcome:
                assert client.get("/health").status_code == 200


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ("--ssl-keyfile server.key", "need --ssl-certfile"),
        ("--ssl-certfile absent.crt", "absent.crt: No such file"),
        ("--ssl-certfile server.crt", "--ssl-keyfile"),
        ("--ssl-certfile server.crt --ssl-keyfile friend.key", "friend.key"),
        ("--ssl-certfile server.crt --ssl-keyfile locked.key", "locked.key"),
        ("--ssl-certfile both.pem --ssl-cert-reqs 2", "needs --ssl-ca-certs"),
        ("--ssl-certfile both.pem --ssl-ca-certs server.key", "--ssl-ca-certs server.key"),
    ],
)
def test_bad_tls_flags(model, pems, flags, mention):
    arguments = [pems / word if "." in word else word for word in flags.split()]
    result = run("serve", model, *STUB, "--port", 0, *arguments)
    result.stderr = result.stderr.replace(f"{pems}/", "")
    assert_fails(result, mention)
