"""`JobEventLog` and `JobEvent`: a job event log, read from where the last read stopped."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, ClassVar, Self

from classad2 import ClassAd

from kuntur.shared.client.log_waiter import log_reader
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.eventlog.reader import open_log
from kuntur.shared.eventlog.render import event_ad

from ._errors import HTCondorIOError, htcondor_errors

_MAX_WAIT = 0.5  # seconds before a waiting reader sees that another thread has closed it


class JobEvent(Mapping[str, Any]):
    """One event. Its keys, such as `ReturnValue`, depend on its `type`."""

    def __init__(self, event: Event, text: str, kind: IntEnum, ad_type: type[ClassAd]) -> None:
        self.type = kind
        self.cluster = event.cluster
        self.proc = event.proc
        self.timestamp = int(event.time)
        self._ad = ad_type(event_ad(event))
        self._text = text

    def __getitem__(self, key: str) -> Any:
        return self._ad[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ad)

    def __len__(self) -> int:
        return len(self._ad)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        job = f"cluster={self.cluster}, proc={self.proc}"
        return f"JobEvent(type={self.type.value}, {job}, timestamp={self.timestamp})"


class JobEventLog:
    """An iterator over a log's events, which gives each once. A pickled one keeps its place."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd
    _event_type: ClassVar[type[IntEnum]] = EventType

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self.__setstate__((os.path.abspath(filename), 0, b"", None))
        try:
            open_log(filename).close()
        except OSError as error:
            raise HTCondorIOError(
                f"Cannot open the event log {filename}: {error.strerror}"
            ) from None

    def events(self, stop_after: float | None = None) -> Self:
        """Itself, set to wait up to `stop_after` seconds from now for events; for ever if None."""
        self._deadline = None if stop_after is None else time.time() + stop_after
        return self

    def close(self) -> None:
        """Ends the iteration."""
        self._is_closed = True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> JobEvent:
        while not self._is_closed:
            with self._lock, htcondor_errors():
                for event, record in self._reader.read_with_text():
                    text = record.decode(errors="replace").removesuffix("...\n")
                    return JobEvent(event, text, self._event_type(event.type), self._ad_type)
            left = _MAX_WAIT if self._deadline is None else self._deadline - time.time()
            if left <= 0:
                break
            self._reader.wait(min(left, _MAX_WAIT))
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Tools keep these pickles on disk, so the state is plain values and none of Kuntur's classes.
    def __getstate__(self) -> tuple[str, int, bytes, float | None]:
        with self._lock:
            reader = self._reader
            return reader.path, reader.position, reader.beginning, self._deadline

    def __setstate__(self, state: tuple[str, int, bytes, float | None]) -> None:
        path, position, beginning, self._deadline = state
        self._reader = log_reader(path, position, beginning)
        self._lock = threading.Lock()
        self._is_closed = False
