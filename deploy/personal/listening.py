"""`kuntur up --listen`: the address at which other hosts reach a personal pool, and its TLS."""

import ipaddress
import re
import socket
from datetime import UTC, datetime
from typing import NamedTuple, Self

from ..brokers.programs import LOOPBACK, Hosting
from ..home import Home, PoolError, write_private

NOWHERE = "none"
_ADDRESS = re.compile(r"(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[0-9a-f:.]+)\])(?::(?P<port>\d{1,5}))?")
_LAST_PORT = 2**16 - 2  # RabbitMQ has the one after it


class ListenAddress(NamedTuple):
    """Where the brokers listen, besides loopback."""

    name: str  # by which workers know this host
    ip: str
    port: int  # of Redis, or 0 for any

    @classmethod
    def resolve(cls, typed: str, own_name: str) -> Self:
        """Read `HOST[:PORT]`, and check that it is this host's."""
        text = typed.strip().lower()
        found = _ADDRESS.fullmatch(text) or _ADDRESS.fullmatch(f"[{text}]")
        if not found or not text.isascii() or int(found["port"] or 0) > _LAST_PORT:
            raise PoolError(
                f"--listen is {typed!r}. Give a name or address of this host, as HOST or "
                f"HOST:PORT, or `{NOWHERE}`."
            )
        name = found["name"] or found["ipv6"]
        try:
            family, *_, address = min(socket.getaddrinfo(name, 0))  # IPv4 sorts first
            with socket.socket(family) as trial:
                trial.bind(address)
        except (OSError, UnicodeError) as error:
            raise PoolError(
                f"--listen {typed} is no address of this host ({error}). Give another, "
                f"or `--listen {NOWHERE}`."
            ) from None
        ip = ipaddress.ip_address(address[0])
        return cls(own_name if ip.is_unspecified else name, str(ip), int(found["port"] or 0))

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback


def hosting_of(home: Home, listen: ListenAddress | None) -> Hosting:
    """Redis cannot mix plain and TLS addresses, so a pool that listens has TLS on loopback too."""
    if listen is None:
        return Hosting()
    everywhere = ipaddress.ip_address(listen.ip).is_unspecified
    addresses = () if everywhere else tuple(dict.fromkeys([LOOPBACK, listen.ip]))
    return Hosting(None, home.identity, addresses)


def write_certificates(home: Home, listen: ListenAddress) -> None:
    """Give the brokers a new certificate. The authority lasts, since running workers trust it."""
    from ..brokers.certificates import TlsIdentity, new_authority, new_server, to_pem

    now = datetime.now(UTC)
    if not home.authority.exists():
        new_authority(now).write(home.authority)
    authority = TlsIdentity.read(home.authority)
    new_server(authority, [listen.name, LOOPBACK], now).write(home.identity)
    write_private(home.trusted, to_pem([authority.certificate]))
