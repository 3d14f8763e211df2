"""Who may reach the server: where it listens, its host names, and the checks on each request."""

import errno
import ipaddress
import logging
import socket
import ssl
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.fernet import Fernet, InvalidToken
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...shared.errors import KunturError

DEFAULT_PORT = 8618

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_OTHER_LOOPBACK = {"127.0.0.1": (socket.AF_INET6, "::1"), "::1": (socket.AF_INET, "127.0.0.1")}


class WebSite(NamedTuple):
    """The server's public address, and the host names that it answers to."""

    url: str  # without a slash at its end
    names: tuple[str, ...]  # patterns for the Host header

    @property
    def is_secure(self) -> bool:
        return self.url.startswith("https:")

    def answers_to(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return any(fnmatchcase(name, pattern) for pattern in self.names)


class Tls(NamedTuple):
    """The files of the server's certificate and key."""

    certificate: Path
    key: Path | None

    def names(self) -> list[str]:
        """The names that the certificate is for. Raises if it cannot be served with the key."""
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate, self.key, password="")
            [first, *_] = x509.load_pem_x509_certificates(self.certificate.read_bytes())
            listed = first.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except x509.ExtensionNotFound:
            return []
        except (OSError, ValueError) as error:
            files = " and ".join(str(file) for file in self if file)
            reason = getattr(error, "strerror", None) or error
            raise KunturError(
                f"Cannot use {files} as a PEM certificate and its unencrypted key: {reason}"
            ) from None
        addresses = listed.get_values_for_type(x509.IPAddress)
        return [*map(str.lower, listed.get_values_for_type(x509.DNSName)), *map(str, addresses)]


def open_site(listen: str, tls: Tls | None, public_url: str) -> tuple[list[socket.socket], WebSite]:
    """Listen on `listen`, which is HOST:PORT, a port of the loopback interface, or empty."""
    host, _, port = (listen or str(DEFAULT_PORT)).rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise KunturError(f"Expected HOST:PORT to listen on, such as 127.0.0.1:8618: {listen!r}")
    host = host.strip("[]").lower() or "127.0.0.1"
    certified = tls.names() if tls else []
    public = [_public_name(public_url)] if public_url else []
    try:
        family, *_, (ip, *_) = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
        address = ipaddress.ip_address(ip)
        if not (tls or address.is_loopback):
            raise KunturError(
                f"{host} can be reached from other hosts, so it needs TLS: give --certificate and "
                "--key. Or stay on loopback, and forward the port with ssh -L."
            )
        listeners = _bind(family, str(address), int(port), or_any_port=not listen)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise KunturError(f"Cannot listen on {listen}: {reason}") from None
    if address.is_unspecified:
        host = next((name for name in certified if "*" not in name), socket.gethostname().lower())
    shown = f"[{host}]" if ":" in host else host
    url = f"{'https' if tls else 'http'}://{shown}:{listeners[0].getsockname()[1]}"
    names = (*_LOOPBACK_NAMES, host, *certified, *public)
    return listeners, WebSite(public_url.rstrip("/") or url, names)


def _public_name(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_safe = parts.scheme == "https" or (
            parts.scheme == "http" and parts.hostname in _LOOPBACK_NAMES
        )
        if is_safe and parts.hostname and parts.path in ("", "/"):
            return parts.hostname
    except ValueError:
        pass
    raise KunturError(f"WEB_URL must be like https://submit.example.org:8618, not {url!r}.")


def _bind(family: int, address: str, port: int, *, or_any_port: bool) -> list[socket.socket]:
    """Listen on both addresses of `localhost`, lest a browser reach another server by it."""
    listeners = []
    try:
        listeners.append(socket.create_server((address, port), family=family))
        if other := _OTHER_LOOPBACK.get(address):
            same_port = listeners[0].getsockname()[1]
            listeners.append(socket.create_server((other[1], same_port), family=other[0]))
    except OSError as error:
        if listeners and error.errno != errno.EADDRINUSE:
            return listeners  # the host has no such address
        for listener in listeners:
            listener.close()
        if not or_any_port:
            raise
        return _bind(family, address, 0, or_any_port=False)
    return listeners


MAX_FORM_BYTES = 2**16

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "strict-origin",  # a login link holds a token
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}

log = logging.getLogger("kuntur.web")


class CutShortError(Exception):
    """A response that has begun cannot be finished. The browser must see it fail."""


class TokenSealer:
    """Turns a token into the key that a browser keeps, which only this process can turn back.

    A tab that is left open sends its key to whoever has the port next. By then it is worthless.
    """

    def __init__(self) -> None:
        self._cipher = Fernet(Fernet.generate_key())

    def seal(self, token: str) -> str:
        return self._cipher.encrypt(token.encode()).decode()

    def token_in(self, key: str) -> str:
        """The token that a key stands for; empty if the key is not of this process."""
        try:
            return self._cipher.decrypt(key).decode()
        except (InvalidToken, ValueError):
            return ""


class RequestGuard:
    """ASGI middleware that refuses foreign hosts, cross-site forms and large bodies."""

    def __init__(self, app: ASGIApp, site: WebSite) -> None:
        self._app = app
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # Style sheets and scripts are kept, and checked; users' data is never kept.
                is_static = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)
        except CutShortError as error:
            log.warning("A download was cut short: %r", str(error))

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._site.answers_to(headers.get("host", "")):
            return PlainTextResponse(
                "This server does not answer to that name. Its operator can set WEB_URL.\n", 400
            )
        if scope["method"] in ("GET", "HEAD"):
            return None
        if is_from_elsewhere(headers, self._site):
            return PlainTextResponse("Requests from other sites are refused.\n", 403)
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or int(length) > MAX_FORM_BYTES:
            return PlainTextResponse(f"A form has at most {MAX_FORM_BYTES} bytes.\n", 413)
        return None


def is_from_elsewhere(headers: Headers, site: WebSite) -> bool:
    """Whether the browser says that another origin's page, even of this host, made the request."""
    host = headers.get("host", "")
    own = (site.url, f"{'https' if site.is_secure else 'http'}://{host}")
    return (
        headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        or headers.get("origin", site.url) not in own
    )
