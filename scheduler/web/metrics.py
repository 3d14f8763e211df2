"""An HTTP server with one page, for Prometheus to scrape."""

import contextlib
import socket
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ...shared.errors import KunturError

_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class MetricsServer(ThreadingHTTPServer):
    """Serves what `read` returns at /metrics, for `kuntur metrics --listen`."""

    def __init__(self, address: str, read: Callable[[], bytes]) -> None:
        """`address` is HOST:PORT, or a port of the loopback interface."""
        self.read = read
        host, _, port = address.rpartition(":")
        if not (port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
            raise KunturError(f"--listen takes HOST:PORT, such as 127.0.0.1:9118, not {address!r}.")
        self.host = host or "127.0.0.1"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((self.host.strip("[]"), int(port)), _MetricsHandler)
        except OSError as error:
            raise KunturError(f"Cannot listen on {address}: {error.strerror}") from None

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.server_port}/metrics"


class _MetricsHandler(BaseHTTPRequestHandler):
    """Answers one request to the `MetricsServer`."""

    server: MetricsServer
    timeout = 30

    def do_GET(self) -> None:
        status, body = self._content()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", _TEXT)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each scrape would tell nothing."""

    def _content(self) -> tuple[HTTPStatus, bytes]:
        if self.path.partition("?")[0] != "/metrics":
            return HTTPStatus.NOT_FOUND, b"The metrics are at /metrics\n"
        try:
            return HTTPStatus.OK, self.server.read()
        except KunturError as error:  # Prometheus then sets its own `up` to 0
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n".encode(errors="replace")
