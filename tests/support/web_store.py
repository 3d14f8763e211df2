"""A web server on loopback that keeps what is PUT, and fails when a test tells it to."""

import json
import ssl
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        store, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        fault = store.faults[path].pop(0) if store.faults.get(path) else None
        status, headers, content = self.decide(store, path, query, body, fault)
        store.heard.append((self.command, path, status))
        self.send_response(status)
        for name, value in {"Content-Length": len(content) + (fault == "short"), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def decide(self, store, path, query, body, fault):
        if path in store.moved:
            return 302, {"Location": store.moved[path]}, b""
        if path.startswith("/login"):
            return 200, {"Content-Type": "text/html"}, b"Who are you?"
        if isinstance(fault, int):
            return fault, {"Location": "/login"} if 300 < fault < 400 else {}, b""
        if store.login not in (None, self.headers["Authorization"]) or store.query not in (
            None,
            query,
        ):
            return 403, {}, b""
        if path == "/.well-known/pelican-configuration":
            return 200, {}, json.dumps({"director_endpoint": f"{store.url}/director"}).encode()
        if path.startswith("/director/"):
            place = store.url + path.removeprefix("/director")
            namespace = "namespace=/public, require-token=false"
            link = f'<{place}>; rel="duplicate"; pri=1'
            return 307, {"Location": place, "Link": link, "X-Pelican-Namespace": namespace}, b""
        if self.command == "PUT":
            store.files[path] = body
            return 201, {}, b""
        if path not in store.files:
            return 404, {}, b""
        if self.command == "DELETE":
            del store.files[path]
            return 204, {}, b""
        headers = store.validators(store.files[path])
        if self.headers["If-None-Match"] == headers.get("ETag", 0):
            return 304, headers, b""
        return 200, headers, store.files[path]

    do_GET = do_HEAD = do_PUT = do_DELETE = answer  # noqa: N815

    def log_message(self, *_):
        pass


class WebStore(ThreadingHTTPServer):
    """With an `identity` it speaks TLS, and is also a Pelican federation's director and cache."""

    def __init__(self, files=(), identity=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = dict(files)
        self.faults = {}  # by path, for its next requests: a status, or "short"
        self.moved = {}  # by path, where it redirects to
        self.heard = []
        self.login = self.query = None  # if set, requests without them are refused
        self.validators = lambda content: {"ETag": f'"{sha256(content).hexdigest()}"'}
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.server_port}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def downloads(self):
        return sum(method == "GET" and status == 200 for method, _, status in self.heard)
