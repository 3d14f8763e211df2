"""What can befall a job."""

from dataclasses import dataclass
from typing import Any

from ....shared.classad import Attributes
from ....shared.eventlog.events import EventType
from ....shared.protocol import reports
from ....shared.protocol.shadow import Keep, Rename
from ..job import Attempt


@dataclass(slots=True)
class Joined:
    """The job has come into the queue."""


@dataclass(slots=True)
class Hold:
    code: int
    reason: str
    subcode: int = 0


@dataclass(slots=True)
class Release:
    reason: str


@dataclass(slots=True)
class Remove:
    reason: str


@dataclass(slots=True)
class ForceOut:
    """A removed job leaves the queue, whatever keeps it there."""


@dataclass(slots=True)
class Linger:
    """Time to ask again whether LeaveJobInQueue keeps a finished job."""


@dataclass(slots=True)
class Suspend:
    pass


@dataclass(slots=True)
class Continue:
    pass


@dataclass(slots=True)
class Vacate:
    at_once: bool = False


@dataclass(slots=True)
class Edit:
    changes: Attributes


@dataclass(slots=True)
class Relent:
    """A retry stops keeping off the machines that it failed on."""

    but_for_last: bool = False


@dataclass(slots=True)
class Granted:
    attempt: Attempt


@dataclass(slots=True)
class Progressed:
    report: reports.Progress


@dataclass(slots=True)
class Checkpointed:
    keep: Keep


@dataclass(slots=True)
class Landed:
    """The attempt is over, and its outputs lie under temporary names."""

    report: reports.Ended
    renames: tuple[Rename, ...]


@dataclass(slots=True)
class Standing:
    """What is known against the machines that a job has run on."""

    machine: str  # of the attempt that has ended
    prefers_elsewhere: bool = True
    is_suspect: bool = False
    pardons: tuple[tuple[str, int, int], ...] = ()  # a machine, and from when to when it was bad

    def pardons_run(self, machine: str, time: int) -> bool:
        return any(bad == machine and since <= time <= until for bad, since, until in self.pardons)


@dataclass(slots=True)
class Finished:
    """The attempt is over, and its outputs, if any, are in place."""

    report: reports.Ended
    max_failures: int
    standing: Standing | None = None  # None for a job that has not failed on a machine


@dataclass(slots=True)
class Lost:
    """The attempt cannot be running any more, though no report says so."""

    reason: str
    unreachable: bool = False


@dataclass(slots=True)
class NodeNews:
    slots: list[str] | None  # of a gang's nodes, once all have begun; None when all have ended
    events: list[tuple[EventType, dict[str, Any]]]


@dataclass(slots=True)
class Faulted:
    """Work for the job met an unexpected error."""

    reason: str
    ended: int | None = None  # the number of an attempt that is known to be over
    is_removed: bool = False


Happening = (
    Joined
    | Hold
    | Release
    | Remove
    | ForceOut
    | Linger
    | Suspend
    | Continue
    | Vacate
    | Edit
    | Relent
    | Granted
    | Progressed
    | Checkpointed
    | Landed
    | Finished
    | Lost
    | NodeNews
    | Faulted
)
