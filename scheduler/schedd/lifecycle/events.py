"""The life cycle's input and output: the events that befall a job, and the change that one makes.

Events named like commands are orders from a user or a policy, and the others report what happened.
"""

from typing import Any, Literal, NamedTuple

import msgspec

from ....shared.classad import Attributes, ClassAd, literal
from ....shared.eventlog.events import EventType
from ....shared.job.status import JobStatus
from ....shared.protocol import reports
from ....shared.protocol.shadow import CommitCheckpoint, Rename, ResultLookedUp
from ..jobs import Attempt, Job


class JobEvent(msgspec.Struct):
    """The input of `JobQueue.apply`. Each subclass has its rule in `table`."""


class JobJoined(JobEvent):
    """The job has entered the queue."""


class HoldJob(JobEvent):
    """Put the job on hold, and stop its attempt."""

    code: int
    reason: str
    subcode: int = 0


class ReleaseJob(JobEvent):
    """Make a held job idle again."""

    reason: str


class RemoveJob(JobEvent):
    """Remove the job. It leaves the queue once its attempt has stopped."""

    reason: str


class ForceRemoveJob(JobEvent):
    """Take a removed job out of the queue, whatever keeps it there (`condor_rm -forcex`)."""


class RecheckLeaveInQueue(JobEvent):
    """Ask again whether LeaveJobInQueue keeps a finished job."""


class SuspendJob(JobEvent):
    """Have the machine suspend the running job."""


class ContinueJob(JobEvent):
    """Have the machine resume the suspended job."""


class VacateJob(JobEvent):
    """Evict the running job, which becomes idle again."""

    at_once: bool = False


class EditJob(JobEvent):
    """Set attributes of the job (`condor_qedit`)."""

    changes: Attributes


class AddToLog(JobEvent):
    """Write an event to the job's log, and change nothing."""

    kind: EventType
    details: dict[str, object]


class StopAvoiding(JobEvent):
    """Let a retry run on the machines that it has failed on."""

    except_last: bool = False


class JobLookedUp(JobEvent):
    """The shadow has found out whether the job must run."""

    answer: ResultLookedUp


class AttemptGranted(JobEvent):
    """The job has been given a slot, or a place in a machine's backlog."""

    attempt: Attempt


class AttemptProgressed(JobEvent):
    """The machine has reported the attempt's phase and usage."""

    report: reports.Progress


class CheckpointStored(JobEvent):
    """The shadow has stored a checkpoint of the attempt, or has failed to."""

    checkpoint: CommitCheckpoint


class OutputsReceived(JobEvent):
    """The attempt is over, and its outputs lie under temporary names."""

    report: reports.Ended
    renames: tuple[Rename, ...]


class MachineVerdict(msgspec.Struct):
    """What is known against the machines that a job has run on; part of `AttemptFinished`."""

    machine: str  # of the attempt that has ended
    prefers_elsewhere: bool = True
    is_suspect: bool = False
    excused_periods: tuple[tuple[str, int, int], ...] = ()  # machine, start and end of a quarantine

    def excuses(self, machine: str, time: int) -> bool:
        return any(
            bad == machine and since <= time <= until for bad, since, until in self.excused_periods
        )


class AttemptFinished(JobEvent):
    """The attempt is over, and its outputs, if any, are in place."""

    report: reports.Ended
    max_failures: int
    verdict: MachineVerdict | None = None  # None for a job that has not failed on a machine


class AttemptLost(JobEvent):
    """The attempt cannot be running any more, though no report says so."""

    reason: str
    unreachable: bool = False


class NodesChanged(JobEvent):
    """Nodes of a gang have begun or ended. It is applied to the gang's first job."""

    slots: list[str] | None  # of a gang's nodes, once all have begun; None when all have ended
    events: list[tuple[EventType, dict[str, Any]]]


class JobFaulted(JobEvent):
    """Work for the job met an unexpected error."""

    reason: str
    ended: int | None = None  # the number of an attempt that is known to be over
    is_removed: bool = False


Refusal = Literal["already", "wrong_state"]

FINAL = (JobStatus.REMOVED, JobStatus.COMPLETED)


class JobAtRest(NamedTuple):
    """All that the rules can know of a job without an attempt, and so of any that is like it."""

    ad: ClassAd
    status: int
    attempt: None = None


class JobChange:
    """A job's new attributes, status, attempt and log events, as the rules fill them in."""

    __slots__ = (
        "ad",
        "attempt",
        "events",
        "exact_now",
        "is_edit",
        "leaves",
        "now",
        "status",
        "unset",
    )

    def __init__(self, job: Job | JobAtRest, now: float) -> None:
        self.now = int(now)
        self.exact_now = now
        self.ad = ClassAd(parent=job.ad)  # the job as it will be; its own part is what changes
        self.unset: list[str] = []
        self.status = job.status
        self.attempt = job.attempt
        self.events: list[tuple[EventType, dict[str, Any]]] = []
        self.leaves = False
        self.is_edit = False

    def set(self, **values: object) -> None:
        self.ad.set_all(values)

    def add(self, name: str, amount: float) -> None:
        before = self.ad.integer(name) if isinstance(amount, int) else self.ad.real(name)
        self.ad.set_text(name, literal(before + amount))

    def forget(self, *names: str) -> None:
        """Remove attributes from the job."""
        for name in names:
            if name in self.ad:
                self.ad.set_text(name, "undefined")
                self.unset.append(name)

    def retire(self, *names: str) -> None:
        """Rename each attribute X to LastX."""
        for name in names:
            if (text := self.ad.text(name)) not in (None, "undefined"):
                self.ad.set_text(f"Last{name}", str(text))
        self.forget(*names)

    def dropped(self, cluster: ClassAd) -> list[str]:
        """The forgotten attributes to delete. Others stay undefined, to hide the cluster's."""
        return [n for n in self.unset if n not in cluster and self.ad.text(n) == "undefined"]

    def enter(self, status: JobStatus) -> None:
        if status != self.status:
            self.set(
                LastJobStatus=int(self.status), JobStatus=int(status), EnteredCurrentStatus=self.now
            )
            self.status = status

    def revise_attempt(self, **fields: object) -> None:
        if self.attempt is not None:
            self.attempt = msgspec.structs.replace(self.attempt, **fields)

    def log(self, event: EventType, /, **details: object) -> None:
        self.events.append((event, details))
