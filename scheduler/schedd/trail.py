"""What operators learn of each change to a job: lines in the log, and metrics."""

from weakref import WeakKeyDictionary

import structlog

from ...shared.daemon.logs import is_debugging
from ...shared.eventlog.events import EventType
from ...shared.job.status import JobStatus
from ...shared.protocol.reports import Usage
from . import metrics
from .job import Attempt, AttemptState, Job, QueuedCluster
from .lifecycle.change import Change
from .lifecycle.happenings import Finished, Happening, Landed, Lost, Progressed

log = structlog.get_logger()


class Trail:
    def __init__(self) -> None:
        # Ads have these times in whole seconds, which must do after a restart.
        self._submitted: WeakKeyDictionary[QueuedCluster, float] = WeakKeyDictionary()
        self._matched: dict[int, float] = {}  # by attempt

    def submitted(self, cluster: QueuedCluster, now: float) -> None:
        self._submitted[cluster] = now
        metrics.SUBMITTED.inc(cluster.size)

    def changed(
        self, job: Job, happening: Happening, before: Attempt | None, change: Change, now: float
    ) -> None:
        """`job` has changed already; `before` was its attempt."""
        attempt = before or job.attempt
        if attempt and not before:
            self._matched[attempt.number] = now
            if is_debugging():
                log.debug("attempt_granted", **_about(job, attempt), slot=attempt.slot)
        for event, _ in change.events:
            if is_debugging():
                log.debug("job_event", **_about(job, attempt), kind=event.name)
            if counter := metrics.BY_EVENT.get(event):
                counter.inc()
            if event is EventType.EXECUTE and attempt:
                self._started(job, attempt, now - _usage(happening).seconds)
        if before and not job.attempt:
            self._ended(job, before, happening)

    def _started(self, job: Job, attempt: Attempt, began: float) -> None:
        matched = self._matched.get(attempt.number) or job.ad.integer("LastMatchTime")
        metrics.MATCH_TO_START.observe(max(0, began - matched))
        if job.ad.integer("NumJobStarts") == 1:
            submitted = self._submitted.get(job.cluster) or job.ad.integer("QDate")
            metrics.SUBMIT_TO_START.observe(max(0, began - submitted))

    def _ended(self, job: Job, attempt: Attempt, happening: Happening) -> None:
        self._matched.pop(attempt.number, None)
        usage = _usage(happening)
        if usage.input_bytes > 0:
            metrics.INPUT_BYTES.inc(usage.input_bytes)
        if usage.output_bytes > 0:
            metrics.OUTPUT_BYTES.inc(usage.output_bytes)
        match happening:
            case Finished(report=report):
                outcome, reason = str(report.outcome), (report.hold or report).reason
            case Lost(reason=reason):
                outcome = "lost"
            case _:
                outcome, reason = "abandoned", ""
        write = log.warning if outcome == "lost" else log.info
        if outcome == "refused" and attempt.state is AttemptState.BACKLOGGED:
            write = log.debug
        facts = {"owner": job.cluster.owner, "status": JobStatus(job.status).name.lower()}
        write("attempt_ended", **_about(job, attempt), **facts, outcome=outcome, reason=reason)


def _about(job: Job, attempt: Attempt | None) -> dict[str, object]:
    if attempt is None:
        return {"job": str(job.id)}
    return {"job": str(job.id), "attempt": attempt.number, "machine": attempt.machine}


def _usage(happening: Happening) -> Usage:
    if isinstance(happening, Progressed | Landed | Finished) and happening.report.usage:
        return happening.report.usage
    return Usage()
