"""Where the server listens, and under which names it may be asked."""

import errno
import ipaddress
import socket
import ssl
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509

from ...shared.errors import KunturError

DEFAULT_PORT = 8618

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_OTHER_LOOPBACK = {"127.0.0.1": (socket.AF_INET6, "::1"), "::1": (socket.AF_INET, "127.0.0.1")}


class Site(NamedTuple):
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
    certificate: Path
    key: Path | None

    def names(self) -> list[str]:
        """Those that the certificate is for. An error if it cannot be served with the key."""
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


def open_site(listen: str, tls: Tls | None, public_url: str) -> tuple[list[socket.socket], Site]:
    """`listen` is HOST:PORT, a port of the loopback interface, or empty."""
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
    return listeners, Site(public_url.rstrip("/") or url, names)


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
    """`localhost` is two addresses. A browser would take a server on the other for this one."""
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
