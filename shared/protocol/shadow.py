"""What a schedd and its shadow tell each other, over a socket that only daemons can open.

The shadow connects, and connects again whenever the schedd comes back. Nothing is lost while a
connection lasts; on a new one the schedd repeats every unfinished `Commit`.
"""

from ..classad import Attributes
from .codec import Message
from .reports import Hold, Report

SOCKET_NAME = "shadow.sock"

Rename = tuple[str, str]  # absolute paths: temporary, final


class Relayed(Message):
    """A machine's report. For an `Ended` with outputs, `renames` lists what has landed."""

    machine: str
    report: Report
    renames: tuple[Rename, ...] = ()


class Lookup(Message):
    """Asks whose attempt this is; answered by `Known` or `Gone`."""

    attempt: int


class Known(Message):
    attempt: int
    machine: str  # the only machine that may speak for the attempt
    job: str
    owner: str
    ad: Attributes  # whole, with $$() expanded, less the environment


class Gone(Message):
    """The attempt is over or never was. Also sent unasked when one that was looked up ends."""

    attempt: int


class Commit(Message):
    """The list is stored: rename what has not been renamed yet, and answer `Committed`."""

    attempt: int
    owner: str
    renames: tuple[Rename, ...]
    umask: int = 0o022  # for missing folders


class Committed(Message):
    attempt: int
    hold: Hold | None = None  # set if a file could not be put in place


class Keep(Message):
    """A checkpoint lies whole in SPOOL, or has failed. Answered by `Kept`, or by `Gone`."""

    attempt: int
    serial: int
    size: int = 0
    checksum: int = 0
    trouble: str | None = None


class Kept(Message):
    """What a `Keep` has changed, if anything, is stored."""

    attempt: int
    serial: int


class Logged(Message):
    """Every event of the stream up to this entry is in its logs, or its log is stuck."""

    entry: str


class Fault(Message):
    """Work for the attempt met an unexpected error, so its job is to be held."""

    attempt: int
    reason: str
    is_over: bool  # its machine has reported its end


class Stuck(Message):
    """An event log cannot be written. With no reason, it has caught up or is given up."""

    owner: str
    path: str
    reason: str = ""


FromShadow = Relayed | Lookup | Committed | Keep | Logged | Stuck | Fault
ToShadow = Known | Gone | Commit | Kept
