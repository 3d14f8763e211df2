"""Job events from the schedd, for the Python API and kuntur watch."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ..config import Config
from ..eventlog.events import Event
from . import NoPoolError, Schedd, client_config

OLDEST = "0"
_RETRY_SECONDS = 0.2

T = TypeVar("T")


class ResumableFeed:
    """A subscription to job events that goes on through restarts of the schedd, and of ssh.

    It subscribes when it is made, so an event reports whatever a later query misses.
    """

    def __init__(
        self,
        clusters: Sequence[int] = (),
        after: str | None = None,
        timeout: float | None = None,
        config: Config | None = None,
        on_outage: Callable[[], None] | None = None,
    ) -> None:
        self._on_outage = on_outage
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._timeout = timeout
        self._config = config or client_config()
        self._clusters = clusters
        self._stream: Iterator[tuple[str, list[Event]]] | None = None
        self._position = self._subscribe(after)

    def close(self) -> None:
        self._stream = None

    def read(self) -> list[Event]:
        """The next events; none after a quiet second. Raises TimeoutError once time is up."""
        self._check_time()
        return self._with_retries(self._read)

    def catch_up(self) -> Iterator[Event]:
        """The events that have happened by now and have not been read."""
        now = self.ask(lambda schedd: next(schedd.events())[0])
        while _order(before := self._position) < _order(now):
            yield from self._with_retries(self._read)
            if self._position == before:
                return

    def ask(self, question: Callable[[Schedd], T]) -> T:
        """Call `question` with a schedd, and again if the schedd restarts meanwhile."""

        def attempt() -> T:
            with Schedd(config=self._config) as schedd:
                return question(schedd)

        return self._with_retries(attempt)

    def _subscribe(self, after: str | None) -> str:
        self._stream = Schedd(config=self._config).events(self._clusters, after)
        return next(self._stream)[0]

    def _read(self) -> list[Event]:
        try:
            if self._stream is None:
                self._subscribe(self._position)
            assert self._stream is not None
            self._position, events = next(self._stream)
        except BaseException:
            self.close()
            raise
        return events

    def _with_retries(self, attempt: Callable[[], T]) -> T:
        return with_retries(attempt, self._on_outage, self._check_time)

    def _check_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError(f"Gave up waiting after {self._timeout} seconds.")


def with_retries(
    attempt: Callable[[], T],
    on_outage: Callable[[], None] | None,
    check_time: Callable[[], None] = lambda: None,
) -> T:
    """Call `attempt` until the schedd is reached, or that seems hopeless."""
    began = time.monotonic()
    while True:
        try:
            return attempt()
        except NoPoolError as error:
            if time.monotonic() - began >= error.patience:
                raise
        if on_outage:
            on_outage()
            on_outage = None
        check_time()
        time.sleep(_RETRY_SECONDS)


def _order(position: str) -> list[int]:
    return [int(part) for part in position.split("-")]
