"""Reads an event log, Kuntur's or HTCondor's, in any style, and follows it as it grows."""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import Any, BinaryIO

from ..errors import KunturError
from .events import Event, EventType

MAX_EVENT_BYTES = 4 * 2**20

_CHUNK_BYTES = 2**20
_END_OF_EVENT = re.compile(rb"(\n(?:\.\.\.|</c>|\})\r?\n)")
# How much of what was read is compared on the next read, to notice a log that was begun again.
_FINGERPRINT_BYTES = 256
_BEGINNING_BYTES = 1024  # events often end alike, but the first has its own id and time

_TYPES = {int(each): each for each in EventType}
_TEXT_HEADER = re.compile(
    rb"(\d{3}) \((\d{1,18})\.(-?\d{1,18})\.-?\d+\) ([\d/-]+[ T][\d:.]+(?:Z|[-+][\d:]+)?) ?"
)
_IDENTITY = ("EventTypeNumber", "Cluster", "Proc", "EventTime")
_XML_IDENTITY = [re.compile(rb'<a n="%s"><\w>([^<]*)' % name.encode()) for name in _IDENTITY]
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*(\d{1,3} ?\Z|\d{3} \(|<|\{|\Z)")


class EventLogError(KunturError):
    """A log that cannot be read."""


class LogReader:
    """Reads each whole event of a log once. One that is half written waits for its end.

    No file stays open between calls, so that thousands of logs can be followed. A log that is
    emptied or replaced is read from its start.
    """

    def __init__(
        self, path: str | os.PathLike[str], position: int = 0, beginning: bytes = b""
    ) -> None:
        """With the `position` and `beginning` of an earlier reader, it goes on from there."""
        self.path = os.fspath(path)
        self.beginning = beginning
        self._opened = time.monotonic()
        self._offset = position
        self._fingerprint = b""
        self._unfinished = b""
        self._records: deque[bytes] = deque()
        self._seen: tuple[int, ...] | None = None
        self._any_event = position > 0
        self._any_other_text = False

    @property
    def position(self) -> int:
        """Where a new reader must start, to give the events that this one has not."""
        return self._offset - len(self._unfinished) - sum(map(len, self._records))

    def read(self, *, details: bool = True) -> Iterator[Event]:
        """The events not yet given. Leaving out their details is several times faster."""
        return (event for event, _ in self.read_with_text(details=details))

    def read_with_text(self, *, details: bool = True) -> Iterator[tuple[Event, bytes]]:
        """Like `read`, with each event's bytes. Text among the events is passed over."""
        while self._records or self._fill():
            while self._records:
                record = self._records.popleft()
                if event := parse_event(record, details):
                    self._any_event = True
                    yield event, record
                else:
                    self._any_other_text = True
        if not self._any_event and (
            self._any_other_text or not could_open_an_event(self._unfinished)
        ):
            raise EventLogError(f"{self.path} is not a job event log")

    def follow(self, timeout: float | None = None, *, details: bool = True) -> Iterator[Event]:
        """Events as they are written, for `timeout` seconds or for ever."""
        deadline = None if timeout is None else time.monotonic() + timeout
        yield from self.read(details=details)
        while deadline is None or time.monotonic() < deadline:
            self.wait(None if deadline is None else deadline - time.monotonic())
            yield from self.read(details=details)

    def changed(self) -> bool:
        """Whether another read could find anything."""
        try:
            return bool(self._records) or _version(os.stat(self.path)) != self._seen
        except OSError:
            return False

    def wait(self, timeout: float | None = None) -> bool:
        """Sleep until the log changes; false if `timeout` seconds pass first.

        This polls, because inotify does not see other hosts' writes to a shared file system.
        The longer the log has been followed, the less often it is polled.
        """
        start = time.monotonic()
        while not self.changed():
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                return False
            followed = time.monotonic() - self._opened
            time.sleep(min(max(followed / 200, 0.002), 0.05))
        return True

    def _fill(self) -> bool:
        """Take in the next piece of the file; false at its end."""
        try:
            chunk = self._next_chunk()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._seen is not None:
                return False  # it may be made again
            raise EventLogError(f"Couldn't open {self.path}: {error.strerror}") from None
        if not chunk:
            return False
        self._offset += len(chunk)
        self._fingerprint = (self._fingerprint + chunk[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]
        *pieces, self._unfinished = _END_OF_EVENT.split(self._unfinished + chunk)
        self._records.extend(map(bytes.__add__, pieces[::2], pieces[1::2]))
        if len(self._unfinished) > MAX_EVENT_BYTES:
            limit = f"{MAX_EVENT_BYTES >> 20} MiB"
            raise EventLogError(f"{self.path} is not a job event log: no event ends in {limit}")
        return True

    def _next_chunk(self) -> bytes:
        if not stat.S_ISREG(os.stat(self.path).st_mode):
            raise EventLogError(f"{self.path} is not a job event log: it is not a regular file")
        with open_log(self.path) as file:
            status = os.fstat(file.fileno())
            earlier, self.beginning = self.beginning, file.read(_BEGINNING_BYTES)
            is_changed = not self.beginning.startswith(earlier)
            file.seek(self._offset - len(self._fingerprint))
            is_changed |= file.read(len(self._fingerprint)) != self._fingerprint
            if is_changed or status.st_size < self._offset:
                self._offset, self._fingerprint, self._unfinished = 0, b"", b""
                file.seek(0)
            chunk = file.read(min(max(status.st_size - self._offset, 0), _CHUNK_BYTES))
            self._seen = () if chunk else _version(status)
            return chunk


def open_log(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a file for reading, without waiting for a writer if it is a pipe."""
    without_waiting = getattr(os, "O_NONBLOCK", 0)  # Windows has neither
    return open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | without_waiting))


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def could_open_an_event(text: bytes) -> bool:
    return _OPENING.match(text) is not None


def parse_event(record: bytes, details: bool = True) -> Event | None:
    """The event that `record` ends with, or None if it is not one.

    What comes before the event's first line, such as a torn event or a prologue, is ignored.
    A kind of event newer than this code has the type NONE.
    """
    try:
        if record.endswith((b".\n", b".\r\n")):
            return _from_text(record, details)
        if record.endswith((b">\n", b">\r\n")):
            return _from_xml(record[max(record.rfind(b"\n<c>"), record.index(b"<c>")) :], details)
        return _from_json(record[max(record.rfind(b"\n{"), record.index(b"{")) :], details)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, SyntaxError):
        return None


def _from_text(record: bytes, details: bool) -> Event | None:
    # The lines inside an event are indented, and the number of every event starts with 0.
    header = _TEXT_HEADER.match(record, record.rfind(b"\n0") + 1) or _TEXT_HEADER.search(record)
    if header is None:
        return None
    event = _event(*header.groups())
    if details:
        from .details import details_from_text

        body = record[header.end() :].decode(errors="replace").replace("\r\n", "\n")
        event.details.update(details_from_text(event.type, body.split("\n")[:-2]))
    return event


def _from_xml(record: bytes, details: bool) -> Event | None:
    identity = [found[1] for pattern in _XML_IDENTITY if (found := pattern.search(record))]
    if len(identity) < len(_IDENTITY):
        return None
    event = _event(*identity)
    if details:
        from .details import details_from_ad, read_xml

        event.details.update(details_from_ad(read_xml(record.decode(errors="replace"))))
    return event


def _from_json(record: bytes, details: bool) -> Event:
    import json

    ad: dict[str, Any] = json.loads(record.decode(errors="replace"))
    event = _event(*(str(ad[name]).encode() for name in _IDENTITY))
    if details:
        from .details import details_from_ad

        event.details.update(details_from_ad(ad))
    return event


def _event(number: bytes, cluster: bytes, proc: bytes, stamp: bytes) -> Event:
    return Event(_TYPES.get(int(number), EventType.NONE), int(cluster), int(proc), _time(stamp), {})


@lru_cache(maxsize=256)
def _time(stamp: bytes) -> float:
    text = stamp.decode().replace("/", "-")
    if b"/" not in stamp:
        return datetime.fromisoformat(text).timestamp()
    # Before version 8.8 HTCondor wrote no year: take the latest in which the day has come.
    year = time.localtime().tm_year - (text[:5] > time.strftime("%m-%d"))
    if text.startswith("02-29"):
        year -= year % 4
    return datetime.fromisoformat(f"{year}-{text}").timestamp()
