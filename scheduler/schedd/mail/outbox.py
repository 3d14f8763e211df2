"""Which events a job's `notification` asks for, and when their notices go alone or in a digest."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

import msgspec

from ....shared.classad import ClassAd
from ....shared.eventlog.events import EventType
from ....shared.job import reuse
from ....shared.job.status import HoldCode

LISTED_NOTICES = 20  # of one cluster; the rest are only counted

_HOUR = 3600
_MAX_RETRY_SECONDS = 300
_MAX_CHARACTERS = 500
_MAX_EXTRA_ATTRIBUTES = 20
_PERSONAL_HOLDS = (HoldCode.USER_REQUEST, HoldCode.JOB_POLICY, HoldCode.SUBMITTED_ON_HOLD)


class Notification(IntEnum):
    """The values of the JobNotification attribute."""

    NEVER = 0
    ALWAYS = 1
    COMPLETE = 2
    ERROR = 3
    START = 4


class MailNotice(msgspec.Struct):
    """What a mail says about one event of one job. It is stored in Redis until it is sent."""

    job: str
    outcome: str  # a word to count by, such as "failed"
    is_trouble: bool
    command: str
    story: str  # goes on from "The job ..."
    details: list[str]


def notice_of(event: EventType, job: ClassAd) -> MailNotice | None:
    """Return the notice that the job asks for, if any. `job` is the ad as the event left it."""
    wanted = job.integer("JobNotification")
    found = _what_happened(event, job)
    if found is None:
        return None
    outcome, is_trouble, story = found
    if not (
        (wanted == Notification.ALWAYS and outcome != "started")
        or (wanted == Notification.COMPLETE and event == EventType.JOB_TERMINATED)
        or (wanted == Notification.ERROR and is_trouble)
        or (wanted == Notification.START and outcome == "started")
    ):
        return None
    name = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    command = f"{job.string('Cmd')} {job.string('Arguments') or job.string('Args')}".strip()
    details = [line[:_MAX_CHARACTERS] for line in _details(job)]
    return MailNotice(
        name, outcome, is_trouble, command[:_MAX_CHARACTERS], story[:_MAX_CHARACTERS], details
    )


def _what_happened(event: EventType, job: ClassAd) -> tuple[str, bool, str] | None:
    match event:
        case EventType.EXECUTE if job.integer("NumJobStarts") == 1:
            return "started", False, f"started on {job.string('RemoteHost')}"
        case EventType.JOB_TERMINATED if job.boolean("ExitBySignal"):
            return "failed", True, f"died on signal {job.integer('ExitSignal')}"
        case EventType.JOB_TERMINATED:
            code = job.integer("ExitCode")
            failed = code != job.integer("JobSuccessExitCode")
            return (
                "failed" if failed else "succeeded",
                failed,
                f"exited normally with status {code}",
            )
        case EventType.JOB_HELD:
            is_trouble = job.integer("HoldReasonCode") not in _PERSONAL_HOLDS
            return "held", is_trouble, f"was put on hold: {job.string('HoldReason')}"
        case EventType.JOB_ABORTED:
            return "removed", False, f"was removed: {job.string('RemoveReason')}"
        case EventType.JOB_EVICTED:
            return "evicted", False, "was evicted, and will run again"
    return None


def _details(job: ClassAd) -> list[str]:
    lines = [f"It was submitted from directory {job.string('Iwd')}"]
    if batch := job.string("JobBatchName"):
        lines.append(f"It is from batch {batch}")
    if host := job.string("LastRemoteHost"):
        cpu = job.real("CumulativeRemoteUserCpu") + job.real("CumulativeRemoteSysCpu")
        lines += [
            f"Last ran on: {host}",
            f"Run time: {job.real('RemoteWallClockTime'):.0f} s, using {cpu:.0f} s of CPU",
            f"Peak memory: {job.integer('MemoryUsage')} MB",
        ]
    if reason := reuse.why_not_run(job):
        lines.append(f"It did not have to run. {reason}")
    extras = job.string("EmailAttributes").replace(",", " ").split()[:_MAX_EXTRA_ATTRIBUTES]
    return lines + [f"{name} = {job.text(name)}" for name in extras if name in job]


class MailLimits(NamedTuple):
    """The settings that say when notices are gathered into a digest."""

    digest_from: int  # jobs in a cluster
    digest_seconds: int
    mails_per_hour: int


class NoticeBundle(msgspec.Struct):
    """One cluster's unsent notices for one recipient. Its size is bounded."""

    owner: str
    recipient: str
    cluster: int
    cluster_size: int
    since: float
    counts: dict[str, int]
    notices: list[MailNotice]

    @property
    def key(self) -> str:
        return f"{self.cluster} {self.since} {self.recipient}"

    def add(self, notice: MailNotice) -> None:
        self.counts[notice.outcome] = self.counts.get(notice.outcome, 0) + 1
        self.notices.append(notice)
        if len(self.notices) > LISTED_NOTICES:
            calm = (n for n in reversed(range(len(self.notices))) if not self.notices[n].is_trouble)
            del self.notices[next(calm, -1)]

    def remove_first(self) -> None:
        self.counts = dict(Counter(self.counts) - Counter([self.notices.pop(0).outcome]))


class DueMail(NamedTuple):
    """A mail that is due: the first notice of one bundle, or a digest of whole bundles."""

    bundles: list[NoticeBundle]
    is_digest: bool


class _MailDelay(NamedTuple):
    """How long a recipient's mail is put off after a failure."""

    until: float = 0
    seconds: int = 1


class Outbox:
    """The unsent notices, and the decision which to send next. It does no I/O."""

    def __init__(self) -> None:
        self.bundles: dict[str, NoticeBundle] = {}
        self._open: dict[tuple[int, str], NoticeBundle] = {}  # those that may still grow
        self._sent: defaultdict[str, deque[float]] = defaultdict(deque)  # times, by owner
        self._backoffs: dict[str, _MailDelay] = {}  # by recipient

    def add(
        self, notice: MailNotice, owner: str, recipient: str, cluster: int, size: int, now: float
    ) -> NoticeBundle:
        bundle = self._open.get((cluster, recipient))
        if bundle is None:
            bundle = self._open[cluster, recipient] = NoticeBundle(
                owner, recipient, cluster, size, now, {}, []
            )
            self.bundles[bundle.key] = bundle
        bundle.add(notice)
        return bundle

    def next_due(
        self, limits: MailLimits, is_over: Callable[[int], bool], now: float
    ) -> DueMail | None:
        """Return the next mail. Its bundles stop growing, so `sent` removes just what it told."""
        due = next(self._due(limits, is_over, now), None)
        for bundle in due.bundles if due else ():
            if self._open.get((bundle.cluster, bundle.recipient)) is bundle:
                del self._open[bundle.cluster, bundle.recipient]
        return due

    def is_last(self, due: DueMail) -> bool:
        """Whether it leaves its recipient nothing unsent about its first bundle's cluster."""
        first = due.bundles[0]
        about = first.cluster, first.recipient
        unsent = [each for each in self.bundles.values() if (each.cluster, each.recipient) == about]
        return unsent == due.bundles and (due.is_digest or len(first.notices) == 1)

    def failed(self, due: DueMail, now: float) -> None:
        """Put off this recipient's mail alone, since the fault may lie with the address."""
        recipient = due.bundles[0].recipient
        seconds = min(2 * self._backoff(recipient).seconds, _MAX_RETRY_SECONDS)
        self._backoffs[recipient] = _MailDelay(now + seconds, seconds)

    def sent(self, due: DueMail, now: float) -> None:
        self._backoffs.pop(due.bundles[0].recipient, None)
        self._sent[due.bundles[0].owner].append(now)
        for bundle in due.bundles:
            if not due.is_digest:
                bundle.remove_first()
            if due.is_digest or not bundle.notices:
                del self.bundles[bundle.key]

    def _backoff(self, recipient: str) -> _MailDelay:
        return self._backoffs.get(recipient, _MailDelay())

    def _due(
        self, limits: MailLimits, is_over: Callable[[int], bool], now: float
    ) -> Iterator[DueMail]:
        waiting: defaultdict[tuple[str, str], list[NoticeBundle]] = defaultdict(list)
        for bundle in self.bundles.values():
            waiting[bundle.owner, bundle.recipient].append(bundle)
        for owner, recipient in sorted(waiting, key=lambda pair: self._backoff(pair[1])):
            if now < self._backoff(recipient).until:
                return
            bundles, recent = waiting[owner, recipient], self._sent[owner]
            while recent and now - recent[0] >= _HOUR:
                recent.popleft()
            may_hurry = len(recent) < limits.mails_per_hour
            for bundle in bundles if may_hurry else ():
                is_all_listed = sum(bundle.counts.values()) == len(bundle.notices)
                if bundle.cluster_size < limits.digest_from and is_all_listed:
                    yield DueMail([bundle], is_digest=False)
                elif is_over(bundle.cluster):
                    yield DueMail(
                        [b for b in bundles if b.cluster == bundle.cluster], is_digest=True
                    )
            if now - min(bundle.since for bundle in bundles) >= limits.digest_seconds:
                yield DueMail(bundles, is_digest=True)
