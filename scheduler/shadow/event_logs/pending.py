"""Which events each log still lacks. Nothing here touches Redis, a file or a clock."""

import json
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ....shared.daemon.faults import report_fault
from ....shared.eventlog.events import Event
from ....shared.eventlog.render import render, render_run
from ...event_stream import Entry

# Events that read alike share a second, so their entries are never further apart than this.
TWIN_MILLISECONDS = 5000


def texts_of(event: Event, style: str, jobs: int = 1) -> Iterator[bytes]:
    """An event that cannot be rendered is cut down to its whole numbers, as a log must not lack it.

    They include its exit code.
    """
    try:
        first = render(event, style)
    except Exception as error:
        report_fault(error, job=f"{event.cluster}.{event.proc}", kind=event.type.name)
        numbers = {name: value for name, value in event.details.items() if isinstance(value, int)}
        event = event._replace(details=numbers)
        first = render(event, style)
    yield first
    yield from render_run(event._replace(proc=event.proc + 1), style, jobs - 1)


class EntryId(NamedTuple):
    milliseconds: int = 0
    sequence: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split("-")))

    def __str__(self) -> str:
        return f"{self.milliseconds}-{self.sequence}"


class Target(NamedTuple):
    owner: str
    path: str
    style: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*json.loads(text))

    def __str__(self) -> str:
        return json.dumps(self)


class Checkpoint(NamedTuple):
    """Everything up to `cursor` is written, except to these logs from these entries on."""

    cursor: EntryId
    behind: dict[Target, EntryId]

    @property
    def replay_from(self) -> EntryId:
        """Early enough to count the twins of whatever may be unwritten."""
        oldest = min([self.cursor, *self.behind.values()])
        return EntryId(max(0, oldest.milliseconds - TWIN_MILLISECONDS))

    def covers(self, target: Target, entry: EntryId) -> bool:
        return entry <= self.cursor and (target not in self.behind or entry < self.behind[target])


@dataclass(slots=True)
class Item:
    id: EntryId
    twins: int  # how many earlier events of this log read exactly like it
    entry: Entry | None = None  # dropped while the log is stuck, and fetched again later
    text: bytes = b""  # of the entry's first event, while that is kept


@dataclass(slots=True, eq=False)
class Log:
    target: Target
    items: deque[Item] = field(default_factory=deque)
    unsure: bool = False  # whether the file may hold some of the items already
    progressed: float = 0.0
    stuck_since: float | None = None
    retry_at: float = 0.0


class Backlog:
    """A log is on record only while it lacks something."""

    def __init__(self, stored: Checkpoint, tip: EntryId) -> None:
        """`tip` is the newest entry that an earlier shadow can have seen."""
        self.logs: dict[Target, Log] = {}
        self.flowing: set[Log] = set()  # those that are not stuck
        self.load = 0  # their items
        self.cursor = stored.replay_from
        self._stored = stored
        self._tip = tip
        self._twins = _Twins()

    @property
    def replaying(self) -> bool:
        return self.cursor < self._tip

    def end_replay(self) -> None:
        self.cursor = max(self.cursor, self._tip)

    def add(self, entry_id: EntryId, entry: Entry | None, now: float) -> None:
        self.cursor = entry_id
        if entry is None:
            return
        for file in dict.fromkeys(entry.logs):
            target = Target(entry.owner, *file)
            text = next(texts_of(entry.event, file.style))
            twins = self._twins.count(entry_id, target, text)
            if self._stored.covers(target, entry_id):
                continue
            if (log := self.logs.get(target)) is None:
                log = self.logs[target] = Log(target, unsure=entry_id <= self._tip, progressed=now)
                self.flowing.add(log)
            log.items.append(item := Item(entry_id, twins))
            if log in self.flowing and not self.replaying:
                item.entry, item.text = entry, text
            self.load += log in self.flowing

    def written(self, log: Log, items: int, now: float) -> None:
        log.progressed = now
        for _ in range(items):
            log.items.popleft()
        self.load -= items if log in self.flowing else 0
        if not log.items:
            self.drop(log)

    def stick(self, log: Log, now: float) -> None:
        """Nothing waits for this log any more, until it has caught up."""
        if log in self.flowing:
            self.flowing.remove(log)
            self.load -= len(log.items)
            log.stuck_since = now
            for item in log.items:
                item.entry, item.text = None, b""

    def drop(self, log: Log) -> None:
        """Forget a log that has caught up, or a stuck one that is given up."""
        self.flowing.discard(log)
        del self.logs[log.target]

    def stuck(self) -> Iterator[Log]:
        return (log for log in self.logs.values() if log.stuck_since is not None)

    def logged(self) -> EntryId:
        """The id up to which every event is in its logs, or its log is stuck."""
        if not self.flowing:
            return self.cursor
        milliseconds, sequence = min(log.items[0].id for log in self.flowing)
        if sequence:
            return EntryId(milliseconds, sequence - 1)
        return EntryId(milliseconds - 1, 2**64 - 1)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.cursor, {key: log.items[0].id for key, log in self.logs.items()})


class _Twins:
    def __init__(self) -> None:
        self._older: Counter[int] = Counter()
        self._newer: Counter[int] = Counter()
        self._turned = 0

    def count(self, entry_id: EntryId, target: Target, text: bytes) -> int:
        if entry_id.milliseconds - self._turned > TWIN_MILLISECONDS:
            self._older, self._newer = self._newer, Counter()
            self._turned = entry_id.milliseconds
        key = hash((target, text))
        self._newer[key] += 1
        return self._older[key] + self._newer[key] - 1
