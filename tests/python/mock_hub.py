"""A Hub and its storage on two loopback ports, answering as the real ones do."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

MODEL = "owner/model"
# Storage refuses a query that was decoded or encoded again.
SIGNATURE = "?disposition=inline%3B+filename*%3DUTF-8%27%27a%20b%2A&Signature=x~y_-%3d"


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def etag(name, data):
    return (hashlib.sha256(data) if is_large(name) else hashlib.sha1(b"blob %d\0" % len(data) + data)).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=(), body=b"", cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Connection": "close", **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        hub = self.server.hub
        path = urlsplit(self.path).path
        hub.requests.append((self.server is hub.storage, self.command, self.path, self.headers))
        if self.server is hub.storage:
            return self.send_large_file(hub, path)
        if hub.refusals:
            return self.reply(*hub.refusals.pop(0))
        if "owner/renamed" in path:
            return self.reply(307, {"Location": path.replace("owner/renamed", MODEL)})
        if MODEL not in path:
            return self.reply(401, {"X-Error-Message": "Invalid username or password."})
        if path.startswith("/api/models/"):
            return self.send_listing(hub, unquote(path.split("/")[-1]))
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        return self.send_file(hub, path)

    do_HEAD = do_GET

    def send_listing(self, hub, revision):
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        listing = {"id": MODEL, "sha": commit, "siblings": [{"rfilename": name} for name in hub.commits[commit]]}
        return self.reply(200, body=json.dumps(listing).encode())

    def send_file(self, hub, path):
        revision, name = unquote(path).split("/resolve/")[1].split("/", 1)
        commit = hub.refs.get(revision, revision)
        if name not in hub.commits[commit]:
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        data = hub.commits[commit][name]
        tag = f'"{etag(name, data)}"'
        if is_large(name):
            location = f"http://localhost:{hub.storage.server_port}/{commit}/{name}{SIGNATURE}"
            linked = {"X-Linked-Etag": tag, "X-Linked-Size": hub.claimed_size or len(data)}
            return self.reply(302, {"Location": location, "X-Repo-Commit": commit, **linked})
        if not path.startswith("/api/resolve-cache"):
            return self.reply(307, {"Location": f"/api/resolve-cache{path}", "X-Linked-Etag": tag})
        return self.reply(200, {"ETag": f"W/{tag}", "X-Repo-Commit": commit}, hub.alter(name, data))

    def send_large_file(self, hub, path):
        if not self.path.endswith(SIGNATURE):
            return self.reply(403)
        _, commit, name = path.split("/", 2)
        data = hub.alter(name, hub.commits[commit][name])
        cut = hub.cuts.pop(0) if hub.cuts else None
        if "Range" not in self.headers or not hub.ranges:
            return self.reply(200, {"ETag": '"storage"'}, data, cut)
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        return self.reply(206, {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:], cut)


class MockHub(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.commits, self.refs = {}, {}
        self.requests = []  # (at storage, method, path, headers)
        self.refusals = []  # (status, headers) for the Hub's next requests.
        self.cuts = []  # After how many bytes storage's next answers break off.
        self.ranges = True
        self.token = self.claimed_size = None
        self.alter = lambda name, data: data
        self.front, self.storage = self.serve(Handler), self.serve(Handler)

    def serve(self, handler, tls=None):
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.callback(server.shutdown)
        return server

    @staticmethod
    def url(server, scheme="http"):
        return f"{scheme}://127.0.0.1:{server.server_port}"

    def push(self, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.refs[revision] = files, commit
        return commit
