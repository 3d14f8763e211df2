"""What a schedd tells a machine about its attempts, or itself. The account says which schedd."""

from typing import Literal

from ..client.requests import AfterDrain, Speed
from .codec import Message

Wish = Literal["run", "suspend", "vacate", "kill"]


class Order(Message):
    """The state that an attempt should be in; repeated until a report shows it.

    `vacate` sends the job its KillSig and gives it time to leave; `kill` does not. Neither can be
    taken back. If the machine has not seen the attempt, it reports it refused and never starts it.
    So too if it is in the backlog, whatever the wish.
    """

    attempt: int
    wish: Wish
    signal: int = 0  # for `vacate`, if not the KillSig
    is_removed: bool = False  # the job will never run again, so it needs no checkpoint


class Confirm(Message):
    """The schedd is done with these attempts: end what still runs, and free their slots."""

    attempts: list[int]


class Renew(Message):
    """The answer to a heartbeat."""

    incarnation: str
    beat: int
    attempts: list[int]  # their leases now run from when that heartbeat was sent
    # Raise this schedd's mark to here: a match at or below it that has not arrived is lost.
    fence: int = 0


class Peek(Message):
    """Asks for part of a running job's file; answered by `reports.Peeked`."""

    request: int
    attempt: int
    source: Literal["stdout", "stderr", "file", "folder"]  # see `transfer.listing` for the last
    name: str  # for "file" and "folder": a path beneath the job's working folder
    offset: int | None  # None: the last `limit` bytes. In a folder it counts names.
    limit: int


class Directive(Message):
    """An administrator's order, sent once and answered by `reports.Answered`."""

    request: int
    incarnation: str  # so that one which lay in the queue does not surprise a later startd


class Drain(Directive):
    speed: Speed
    reason: str
    then: AfterDrain


class CancelDrain(Directive):
    drain: str = ""  # the request that began it; if empty, any


class VacateSlots(Directive):
    slots: list[str] | None  # None: all
    at_once: bool
