"""What a schedd and its shadow tell each other, over a socket that only daemons can open.

The shadow connects, and connects again whenever the schedd comes back. Nothing is lost while a
connection lasts; on a new one the schedd repeats every unfinished `CommitOutputs`.
"""

from typing import Literal

from msgspec import field

from ..classad import Attributes
from .codec import Message
from .reports import Hold, Report
from .transfer import ChirpJob, ChirpReply

SOCKET_NAME = "shadow.sock"

Rename = tuple[str, str]  # absolute paths: temporary, final


class MachineReport(Message, tag="Relayed"):
    """A machine's report. For an `Ended` with outputs, `renames` lists those that have arrived."""

    machine: str
    report: Report
    renames: tuple[Rename, ...] = ()


class LookupAttempt(Message, tag="Lookup"):
    """Asks whose attempt this is; answered by `AttemptInfo` or `AttemptGone`."""

    attempt: int


class AttemptInfo(Message, tag="Known"):
    """The answer to `LookupAttempt`: the job that an attempt belongs to."""

    attempt: int
    machine: str  # the only machine that may speak for the attempt
    job: str
    owner: str
    ad: Attributes  # whole, with $$() expanded, less the environment unless it reuses results
    # These are the cluster's, whatever the job's own ad says.
    manifest: str = ""  # the digest of its snapshot, if it was spooled
    spools_outputs: bool = False


class AttemptGone(Message, tag="Gone"):
    """The attempt is over or never was. Also sent unasked when one that was looked up ends."""

    attempt: int


class CommitOutputs(Message, tag="Commit"):
    """Rename the outputs that have not been renamed yet. The schedd has stored their list."""

    attempt: int
    owner: str
    renames: tuple[Rename, ...]
    umask: int = 0o022  # for missing folders


class OutputsCommitted(Message, tag="Committed"):
    """The answer to `CommitOutputs`."""

    attempt: int
    hold: Hold | None = None  # set if a file could not be put in place


class CommitCheckpoint(Message, tag="Keep"):
    """Tells the schedd that a checkpoint is complete in SPOOL, or has failed.

    Answered by `CheckpointCommitted`, or by `AttemptGone`.
    """

    attempt: int
    serial: int
    size: int = 0
    checksum: int = 0
    error: str | None = field(default=None, name="trouble")


class CheckpointCommitted(Message, tag="Kept"):
    """The schedd has stored what a `CommitCheckpoint` changed, if anything."""

    attempt: int
    serial: int


class RelayedChirp(Message):
    """A job's request about its own ad or log. Answered by `ChirpAnswered`, once it is stored."""

    attempt: int
    request: ChirpJob


class ChirpAnswered(Message):
    """The answer to `RelayedChirp`."""

    attempt: int
    reply: ChirpReply


class ProxySent(Message):
    """The attempt has been sent its owner's proxy, which expires at this time."""

    attempt: int
    expiration: int


JobToLookUp = tuple[int, str, Attributes]  # an unused attempt number, its id, its own attributes


class LookUpResults(Message):
    """Asks whether some idle jobs of a cluster must run. Each is answered by `ResultLookedUp`."""

    owner: str
    shared: Attributes
    jobs: list[JobToLookUp]
    manifest: str = ""
    spools_outputs: bool = False


class ResultLookedUp(Message):
    """What is to become of a job. Answered by `CommitOutputs`, or by `AttemptGone`."""

    attempt: int
    verdict: Literal["run", "skip", "reuse"]
    notice: str = ""  # why it runs, or which of the reused outputs get other names
    source: str = ""  # the job whose result lies under temporary names
    renames: tuple[Rename, ...] = ()
    input_time: float = 0.0  # of the newest input of a job that is skipped
    is_unusual: bool = False  # it runs because there was no telling whether it must


class ResultNotSaved(Message):
    """Says, for the job's log, why no later job can reuse a successful run."""

    attempt: int
    reason: str


class RunJudged(Message):
    """A run that followed a look-up is over. With attempt 0, the job has left without any."""

    owner: str
    job: str
    attempt: int
    is_good: bool  # the job has completed with success, and was not edited meanwhile


class EventsLogged(Message, tag="Logged"):
    """Every event of the stream up to this entry is in its logs, or its log is stuck."""

    entry: str


class AttemptFault(Message, tag="Fault"):
    """Work for the attempt met an unexpected error, so its job is to be held."""

    attempt: int
    reason: str
    is_over: bool  # its machine has reported its end


class EventLogStuck(Message, tag="Stuck"):
    """An event log cannot be written. With no reason, it has caught up or is given up."""

    owner: str
    path: str
    reason: str = ""


FromShadow = (
    MachineReport
    | LookupAttempt
    | OutputsCommitted
    | CommitCheckpoint
    | EventsLogged
    | EventLogStuck
    | AttemptFault
    | RelayedChirp
    | ProxySent
    | ResultLookedUp
    | ResultNotSaved
)
ToShadow = (
    AttemptInfo
    | AttemptGone
    | CommitOutputs
    | CheckpointCommitted
    | ChirpAnswered
    | LookUpResults
    | RunJudged
)
