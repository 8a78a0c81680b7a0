"""Where images may come from. Whatever is fetched, or would be if a check failed, is this file's own server."""

import base64
import contextlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlsplit

import pytest

from pictures import data_url, encoded, linked, picture, user
from server import TIMEOUT, HttpError
from test_plan import error_of, run
from text_probe import Probe
from vision_models import CHAT, answer, serve_tiny

FILE = encoded(picture(50, 40))
DIRECT = {"no_proxy": "*"}

PUBLIC = """
1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0
172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255
2606:4700::1111 2a00:1450::1 2001:4860::8888 ::ffff:8.8.8.8 64:ff9b::8.8.8.8
"""
NOT_PUBLIC = """
0.0.0.0 0.1.2.3 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.255 168.63.129.16
169.254.0.0 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.0 192.168.255.255
198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.0 240.0.0.1 255.255.255.255
:: ::1 ::127.0.0.1 ::8.8.8.8 ::ffff:127.0.0.1 ::ffff:a00:1 ::ffff:0:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 100::1
2001::1 2001:db8::1 2002:7f00:1:: 3fff::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%lo fec0::1 ff02::1
example.org 2130706433 0x7f.1 1.1.1
"""


def test_which_addresses_are_public():
    with Probe("media_probe") as probe:
        found = [address for address in (PUBLIC + NOT_PUBLIC).split() if probe("is_public", address=address)]
    assert found == PUBLIC.split()


class Handler(BaseHTTPRequestHandler):
    """The first part of a path names a method, which gets the rest."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        _, name, rest = (urlsplit(self.path).path + "/").split("/", 2)
        with contextlib.suppress(ConnectionError):
            getattr(self, name)(rest[:-1])

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def image(self, _):
        self.reply(200, self.server.file, Content_Length=len(self.server.file), Content_Type="text/plain")

    def chunked(self, _):
        body = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (FILE[:100], FILE[100:], b""))
        self.reply(200, body, Transfer_Encoding="chunked")

    def unmeasured(self, _):
        self.reply(200, FILE)

    def status(self, code):
        self.reply(int(code))

    def hops(self, count):
        self.reply(302, Location=f"{int(count) - 1}" if int(count) > 1 else "/image")

    def redirect(self, _):
        self.reply(307, Location=urlsplit(self.path).query)

    def cut(self, _):
        self.reply(200, FILE[:100], Content_Length=len(FILE))

    def huge(self, _):
        self.reply(200, Content_Length=2**40)

    def endless(self, _):
        self.reply(200)
        while True:
            self.wfile.write(bytes(2**20))

    def drip(self, where):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n" + (b"\r\n" if where == "body" else b"Slow: "))
        while not self.server.released.wait(0.05):
            self.wfile.write(b"x")

    def held(self, _):
        self.server.arrivals.release()
        self.server.released.wait()
        self.image(_)

    def silent(self, _):
        self.server.arrivals.release()
        with contextlib.suppress(ConnectionError):
            self.rfile.read()
        self.server.hung_up.set()


class Site(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.file, self.requests = f"http://127.0.0.1:{self.server_port}", FILE, []
        self.arrivals, self.released, self.hung_up = threading.Semaphore(0), threading.Event(), threading.Event()


@pytest.fixture
def site():
    with Site() as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.released.set()
        running.shutdown()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The folder that may be read, beside one whose name begins alike."""
    outer = tmp_path_factory.mktemp("files")
    for name in ("media", "media-private"):
        (outer / name).mkdir()
        (outer / name / "a b.png").write_bytes(FILE)
    (outer / "link").symlink_to("media")
    return outer / "link"


@pytest.fixture(scope="module")
def closed(vision_model):
    with serve_tiny(vision_model("llava"), env=DIRECT) as server:
        yield server


@pytest.fixture(scope="module")
def trusting(vision_model, root):
    flags = ["--allowed-media-domains", "127.0.0.1", "--allowed-local-media-path", root]
    with serve_tiny(vision_model("llava"), *flags, env=DIRECT | {"OCTAVO_IMAGE_FETCH_TIMEOUT": "600"}) as server:
        yield server


def seen(server, url):
    return answer(server, user(linked(url)))[0]


def refusal(server, url):
    with pytest.raises(HttpError) as caught:
        seen(server, url)
    assert (caught.value.status, caught.value.error["param"]) == (400, "messages")
    return caught.value.error["message"]


def test_data_urls_as_people_write_them(closed):
    text = base64.b64encode(FILE).decode()
    spellings = [base64.encodebytes(FILE).decode(), base64.urlsafe_b64encode(FILE).decode().rstrip("="), quote(text)]
    urls = [f"data:image/png;base64,{data}" for data in spellings]
    urls += [f"{start},{text}" for start in ("data:image/jpeg;base64", "DATA:;charset=utf-8;BASE64")]
    assert all(seen(closed, url) == seen(closed, data_url(FILE)) for url in urls)
    assert seen(closed, data_url(picture(50, 40, 1))) != seen(closed, data_url(FILE))
    assert "not base64, from character 2" in refusal(closed, f"data:image/png;base64,{base64.b64encode(FILE)}")
    assert "must begin like data:image/png;base64," in refusal(closed, f"data:image/png,{text}")
    for url in (text, "", "cat.png", "unknown:cat.png"):
        assert "must begin with data:, http:, https: or file:" in refusal(closed, url)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"])
def test_a_private_host_is_not_asked_however_it_is_spelled(closed, site, host):
    assert "is not a public one" in refusal(closed, f"http://{host}:{site.server_port}/image")
    assert site.requests == []


def test_a_checked_address_is_connected_to_in_place_of_a_name_or_a_proxy(site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    host = f"localhost:{site.server_port}"
    with Probe("media_probe") as probe:
        assert [probe("get", url=f"http://{host}/image", address=address) for address in ("127.0.0.1", "")] == [200] * 2
    assert site.requests == [(host, "/image"), (host, f"http://{host}/image")]


def test_a_named_host_is_fetched(trusting, site):
    for path in ("image", "image/café au lait?a=%2F#top", "chunked", "unmeasured", "hops/5"):
        assert seen(trusting, f"{site.url}/{path}") == seen(trusting, data_url(FILE))
    assert site.requests[1][1] == "/image/caf%C3%A9%20au%20lait?a=%2F"
    site.file = encoded(picture(50, 40, 1))
    assert seen(trusting, f"{site.url}/image") == seen(trusting, data_url(site.file))


def test_no_other_host_is_asked_even_after_a_redirect(trusting, site, root):
    other = f"http://localhost:{site.server_port}/image"
    for url in (other, f"{site.url}/redirect?{other}", other.replace("//", "//127.0.0.1@")):
        assert "localhost is not among --allowed-media-domains" in refusal(trusting, url)
    assert "not an http or https URL" in refusal(trusting, f"{site.url}/redirect?file://{root}/a%20b.png")
    assert [urlsplit(path).path for _, path in site.requests] == ["/redirect"] * 2


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("hops/6", "redirected more than 5 times"),
        ("status/404", "answered with status 404"),
        ("cut", "broke"),
        ("huge", "larger than 64.00 MiB"),
        ("endless", "larger than 64.00 MiB"),
    ],
)
def test_limits(trusting, site, path, reason):
    assert reason in refusal(trusting, f"{site.url}/{path}")


def test_the_time_limit_is_for_the_whole_fetch(vision_model, site):
    limit = DIRECT | {"VLLM_IMAGE_FETCH_TIMEOUT": "0.3"}
    with serve_tiny(vision_model("llava"), "--allowed-media-domains", "127.0.0.1", env=limit) as server:
        for path in ("drip/headers", "drip/body", "silent"):
            assert "took more than 0.3 s" in refusal(server, f"{site.url}/{path}")


@pytest.mark.parametrize("variable", ["OCTAVO_MAX_IMAGE_PIXELS", "VLLM_MAX_IMAGE_PIXELS"])
def test_the_limit_on_pixels_can_be_lowered(vision_model, variable):
    with serve_tiny(vision_model("llava"), env={variable: "2000"}) as server:
        for kind in ("PNG", "JPEG", "WEBP"):
            assert len(seen(server, data_url(encoded(picture(50, 40), kind)))) == 6
            message = refusal(server, data_url(encoded(picture(29, 69), kind)))
            assert message.endswith("it has 29 by 69 pixels, and OCTAVO_MAX_IMAGE_PIXELS allows 2000 in all")


@pytest.mark.parametrize("value", ["-1", "1e6", "many", "9" * 20])
def test_a_bad_limit_on_pixels_is_refused_before_the_model_is_read(tmp_path, monkeypatch, value):
    monkeypatch.setenv("OCTAVO_MAX_IMAGE_PIXELS", value)
    assert f"must be a count, or 0 for any, not '{value}'" in error_of(run("serve", tmp_path, "--port", 0))


def test_slow_fetches_hold_up_no_other_request(trusting, site):
    with ThreadPoolExecutor(20) as pool:
        slow = [pool.submit(seen, trusting, f"{site.url}/held") for _ in range(20)]
        try:
            assert all(site.arrivals.acquire(timeout=TIMEOUT) for _ in slow)
            trusting.assert_recovered()
            expected = seen(trusting, f"{site.url}/image")
            assert not any(request.done() for request in slow)
        finally:
            site.released.set()
        assert [request.result() for request in slow] == [expected] * 20


@contextlib.contextmanager
def waiting_for_image(server, site):
    with server.connect() as connection:
        connection.request("POST", CHAT, json.dumps({"messages": user(linked(f"{site.url}/silent"))}))
        assert site.arrivals.acquire(timeout=TIMEOUT)
        yield


def test_a_fetch_ends_with_its_client(trusting, site):
    with waiting_for_image(trusting, site):
        assert not site.hung_up.is_set()
    assert site.hung_up.wait(TIMEOUT)


def test_a_fetch_does_not_delay_shutting_down(vision_model, site):
    patient = DIRECT | {"OCTAVO_IMAGE_FETCH_TIMEOUT": "3600"}
    flags = ["--allowed-media-domains", "127.0.0.1"]
    with serve_tiny(vision_model("llava"), *flags, env=patient) as server, waiting_for_image(server, site):
        server.process.terminate()
        assert server.process.wait(TIMEOUT) == 0


def test_files_under_the_allowed_folder(trusting, closed, root):
    (root / "inner.png").symlink_to("a b.png")
    starts = ["file://", "file://localhost", "file:"]
    urls = [f"{start}{root}/a%20b.png" for start in starts] + [f"file://{root.resolve()}/inner.png"]
    assert all(seen(trusting, url) == seen(trusting, data_url(FILE)) for url in urls)
    assert "needs --allowed-local-media-path" in refusal(closed, urls[0])


def test_no_other_file_is_read_or_shown_to_exist(trusting, root):
    private = root.parent / "media-private"
    (root / "out.png").symlink_to(private / "a b.png")
    (root / "out").symlink_to(private)
    paths = [private / "a b.png", private / "absent.png", root / "absent.png", root / "out.png", root / "out/a b.png"]
    paths += [root / "../media-private/a b.png", root / "%2e%2e/media-private/a b.png"]
    assert {refusal(trusting, f"file://{path}") for path in paths} == {
        "image 1 of 1 cannot be used: there is no such file under --allowed-local-media-path"
    }
    os.mkfifo(root / "pipe.png")
    assert all("not a regular file" in refusal(trusting, f"file://{path}") for path in (root / "pipe.png", root))
    for url in ("file:a.png", "file://host/a.png", f"file://{root}/a%20b.png%00"):
        assert "must have an absolute path" in refusal(trusting, url)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("--allowed-media-domains", host) for host in ("http://localhost", "localhost:80", "*.localhost", "a,b", "")),
        ("--allowed-local-media-path", __file__),
        ("--mm-processor-kwargs", "[1]"),
        ("--mm-processor-cache-gb", "-1"),
    ],
)
def test_a_bad_flag_is_refused_before_the_model_is_read(tmp_path, flag, value):
    assert flag in error_of(run("serve", tmp_path, "--port", 0, flag, value))
