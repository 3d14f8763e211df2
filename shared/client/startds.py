"""Reaches the startds of this host, for commands on a worker, which has no schedd to ask."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from ..classad import ClassAd, is_true, parse
from ..classad.table import AdTable
from ..config import Config
from ..config.detected import uses_site
from ..config.settings import pool as settings
from ..errors import KunturError
from ..protocol.client.jobs import AdGroups
from ..protocol.client.pool import AdKind, QueryAds
from ..protocol.client.request import SOCKET_NAME, ClientRequest, StreamRequest
from ..protocol.client.startd import SOCKET_FOLDER, socket_path
from .connection import NoPoolError, ScheddConnection, client_config, collect, open_socket
from .schedd import Schedd, chained_ads
from .slot_ads import is_named

Reply = TypeVar("Reply")

_RESTART_SECONDS = 10
_PATIENCE = 5  # how often a reply may be some seconds late


class LocalStartds(Schedd):
    """Stands in for a schedd, and knows only this host's machines."""

    def ads(
        self, kind: AdKind, constraint: str = "", hosts: Sequence[str] = ()
    ) -> Iterator[ClassAd]:
        if kind != "slots":
            raise KunturError("This host has no schedd. Use one of the pool's submit hosts.")
        slots, condition = self.ask_each(QueryAds(kind)), parse(constraint or "true")
        for host in hosts:
            if not any(is_named(ad, host, by) for ad in slots for by in ("Name", "Machine")):
                raise KunturError(
                    f"ERROR: unknown host {host}. This host has no schedd, so it knows only its "
                    "own slots. Use one of the pool's submit hosts."
                )
        return (slot for slot in slots if is_true(condition.evaluate(slot)))

    def slots(
        self, projection: Sequence[str], constraint: str = "", hosts: Sequence[str] = ()
    ) -> AdTable:
        return AdTable(self.ads("slots", constraint, hosts))

    def call(self, request: ClientRequest[Reply]) -> Reply:
        """Give an order to the machine that it names."""
        path = socket_path(self.config[settings.RUN], vars(request)["machine"])
        return _ask(path, request)[1]

    def ask_each(self, request: StreamRequest[AdGroups, None]) -> list[ClassAd]:
        """The ads with which all the startds answer."""
        paths = _sockets(self.config)
        if not paths:
            raise _no_startd()
        return [ad for path in paths for ad in chained_ads(_ask(path, request)[0])]


def schedd_or_startds(pool: str | None) -> Schedd:
    """Whom to ask about machines: this host's schedd, or its startds if it has none."""
    config = client_config()
    if pool or config.host or _has_schedd(config) or not _sockets(config):
        return Schedd(pool=pool, config=config)
    return LocalStartds(config=config)


def _has_schedd(config: Config) -> bool:
    try:
        return (config[settings.RUN] / SOCKET_NAME).exists()
    except PermissionError:
        return True  # the schedd's client explains this


def _sockets(config: Config) -> list[Path]:
    return sorted((config[settings.RUN] / SOCKET_FOLDER).glob("*.sock"))


def _ask(path: Path, request: ClientRequest[Reply]) -> tuple[list[AdGroups], Reply]:
    delays = iter(range(_PATIENCE))

    def give_up() -> None:
        if next(delays, None) is None:
            raise KunturError("The startd does not answer. `kuntur doctor` may say why.")

    try:
        with closing(ScheddConnection(open_socket(path, _RESTART_SECONDS), give_up)) as connection:
            return collect(connection.stream(request))
    except NoPoolError:
        raise _no_startd() from None


def _no_startd() -> NoPoolError:
    advice = "Root can learn more with: kuntur doctor" if uses_site() else "See: kuntur ps"
    return NoPoolError(f"No startd is running on this host. {advice}")
