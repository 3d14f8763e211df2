"""Keeping a connection to a schedd, and reading its answers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from ..config import Config, load_config
from ..config.settings import pool as pool_settings
from .connection import Connection, NoPoolError
from .requests import SOCKET_NAME

if TYPE_CHECKING:
    from ..classad import Attributes, ClassAd

_RESTART_SECONDS = 10


class Caller:
    def __init__(self, name: str | None, pool: str | None, config: Config | None) -> None:
        self.config = config or load_config()
        self._target = {"name": name, "pool": pool} if name or pool else None
        self._idle: Connection | None = None
        self._explained: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._idle is not None:
            self._idle.close()
            self._idle = None

    def _call(self, request: str, /, **arguments: object) -> Any:
        return final_value(self._request(request, **arguments))

    def _post(self, request: str, /, **arguments: object) -> None:
        with self._connection() as connection:
            connection.post(request, arguments)

    def _request(self, request: str, /, **arguments: object) -> Generator[Any, None, Any]:
        with self._connection() as connection:
            return (yield from connection.request(request, arguments))

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        # It is taken while an answer is read, so a query may be acted on as it streams.
        connection, self._idle = self._idle or self._connect(), None
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self.close()
        self._idle = connection

    def _connect(self) -> Connection:
        connection = connect(self.config, _RESTART_SECONDS, self._explain_delay)
        self._introduce(connection)
        if self._target:
            final_value(connection.request("locate", dict(self._target)))
        return connection

    def _explain_delay(self) -> None:
        from .delays import reason_for_delay

        reason = reason_for_delay(self.config)
        if reason and reason not in self._explained:
            self._explained.add(reason)
            print(f"{reason}\nStill waiting for the schedd.", file=sys.stderr)

    def _introduce(self, connection: Connection) -> None:
        """The kernel says who calls, unless a subclass has other credentials."""


def connect(config: Config, patience: float, on_delay: Callable[[], None]) -> Connection:
    """A `Connection` to this host's schedd. If there is none, the error says what is known."""
    path, home = config[pool_settings.RUN] / SOCKET_NAME, config[pool_settings.LOCAL_DIR]
    with suppress(NoPoolError):
        return Connection(path, 0, on_delay)
    from ..supervision.hosts import elsewhere, other_host
    from .delays import disk_shortage

    if host := other_host(home):
        raise NoPoolError(elsewhere(home, host))
    try:
        return Connection(path, patience, on_delay)
    except NoPoolError as error:
        raise NoPoolError(f"{error}\n{disk_shortage(config)}".strip()) from None


def whole(answer: Generator[Any, None, Any]) -> tuple[list[Any], Any]:
    parts = []
    try:
        while True:
            parts.append(next(answer))
    except StopIteration as end:
        return parts, end.value


def final_value(answer: Generator[Any, None, Any]) -> Any:
    try:
        while True:
            next(answer)
    except StopIteration as end:
        return end.value


def chained_ads(parts: Iterator[list[tuple[Attributes, list[Attributes]]]]) -> Iterator[ClassAd]:
    from ..classad import ClassAd

    for families in parts:
        for shared, members in families:
            parent = ClassAd(shared)
            for own in members:
                yield ClassAd(own, parent)
