"""A daemon's credentials for the brokers, and the URLs in them."""

import functools
import re
import ssl
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import msgspec

from ..errors import KunturError


class Credentials(msgspec.Struct, frozen=True, omit_defaults=True):
    """A daemon's name and its way in to the brokers, kept in a file that only it can read."""

    name: str  # of the machine or the schedd, or "negotiator"
    amqp: str  # URL with account and password
    collector: str  # URL of the Redis that holds ads, heartbeats and demand
    queue: str = ""  # URL of the Redis that holds a schedd's jobs
    authority: str = ""  # file of the CA that signed the brokers' certificates; else the system's

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise KunturError(f"cannot read the credentials in {path}: {error}") from None


_DEFAULT_PORTS = {
    "amqp": 5672,
    "amqps": 5671,
    "redis": 6379,
    "rediss": 6379,
    "redis+sentinel": 26379,
    "rediss+sentinel": 26379,
}
_PARTS = re.compile(
    r"(?P<scheme>[^:/]+)://(?:(?P<login>[^/?]*)@)?(?P<servers>[^/?]+)"
    r"(?:/(?P<path>[^?]*))?(?:\?(?P<query>.*))?"
)


class BadUrlError(KunturError):
    """A broker's URL is malformed. The message never repeats it, since it holds a password."""


class HostPort(NamedTuple):
    """The address of one server."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class BrokerUrl(NamedTuple):
    """A URL that may list several servers: `SCHEME://USER:PASSWORD@HOST:PORT,.../PATH`."""

    scheme: str
    user: str
    password: str
    servers: tuple[HostPort, ...]
    path: str  # a virtual host, a database's number, or a Sentinel's name for its service
    options: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _PARTS.fullmatch(text.strip())
        if parts is None or (scheme := parts["scheme"].lower()) not in _DEFAULT_PORTS:
            schemes = ", ".join(_DEFAULT_PORTS)
            raise BadUrlError(f"a broker's URL is SCHEME://HOST..., with SCHEME one of {schemes}")
        user, _, password = (parts["login"] or "").partition(":")
        url = cls(
            scheme,
            unquote(user),
            unquote(password),
            tuple(_server(each, _DEFAULT_PORTS[scheme]) for each in parts["servers"].split(",")),
            unquote(parts["path"] or ""),
            dict(parse_qsl(parts["query"] or "")),
        )
        url._check()
        return url

    @property
    def uses_tls(self) -> bool:
        return self.scheme.startswith(("amqps", "rediss"))

    @property
    def uses_sentinel(self) -> bool:
        return self.scheme.endswith("+sentinel")

    def __str__(self) -> str:
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@"
        return (
            f"{self.scheme}://{login if self.user or self.password else ''}"
            + ",".join(map(str, self.servers))
            + (f"/{quote(self.path, safe='')}" if self.path else "")
            + (f"?{urlencode(self.options)}" if self.options else "")
        )

    def _check(self) -> None:
        known = {"sentinel_user", "sentinel_password"} if self.uses_sentinel else set()
        if unknown := sorted(self.options.keys() - known):
            raise BadUrlError(f"a {self.scheme}:// URL has no option {unknown[0]!r}")
        if self.uses_sentinel:
            if not self.path:
                raise BadUrlError("a Sentinel URL ends with the service's name: .../SERVICE")
        elif self.scheme.startswith("redis"):
            if len(self.servers) > 1:
                raise BadUrlError(f"for several hosts, write {self.scheme}+sentinel://")
            if not re.fullmatch("[0-9]{0,9}", self.path):
                raise BadUrlError("a Redis URL ends with the port or with a database's number")


def _server(text: str, default_port: int) -> HostPort:
    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.hostname:
            return HostPort(parts.hostname, parts.port or default_port)
    except ValueError:
        pass
    raise BadUrlError(
        "a broker's URL lists its servers as HOST:PORT,HOST:PORT,"
        " and writes a password's / and ? as %2F and %3F"
    )


@functools.cache
def tls_context(authority: str) -> ssl.SSLContext:
    """Checks host names, and trusts only the file `authority` or, without one, the system's."""
    try:
        return ssl.create_default_context(cafile=authority or None)
    except OSError as error:
        raise KunturError(f"cannot read the authority's certificate {authority}: {error}") from None
