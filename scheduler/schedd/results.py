"""Taking in what machines report about their attempts."""

from weakref import WeakKeyDictionary

import msgspec

from ...shared.protocol.orders import Confirm
from ...shared.protocol.reports import Answer, Ended, Hold, Progress, Report
from ...shared.protocol.shadow import Rename
from .clerk import Clerk
from .healing.healer import Healer
from .job import AttemptState, Job, QueuedCluster
from .lifecycle.happenings import Landed, Progressed
from .machine_link import MachineLink

_FREE_SETBACKS = 8
_LONGEST_PAUSE_SECONDS = 30


class Results:
    def __init__(self, clerk: Clerk, machines: MachineLink, healer: Healer) -> None:
        self._clerk = clerk
        self._machines = machines
        self._healer = healer
        self._setbacks: WeakKeyDictionary[QueuedCluster, int] = WeakKeyDictionary()

    def receive(self, machine: str, report: Report, renames: tuple[Rename, ...] = ()) -> None:
        if isinstance(report, Answer):
            self._machines.answered(machine, report)
            return
        job = self._clerk.queue.attempts.get(report.attempt)
        if job is None or job.attempt is None or job.attempt.machine != machine:
            self._machines.send_once_stored(machine, Confirm([report.attempt]))
            return
        try:
            if isinstance(report, Progress):
                self._clerk.apply(job, Progressed(report))
            elif renames:
                self._clerk.apply(job, Landed(msgspec.structs.replace(report, outputs=()), renames))
            elif job.attempt.state is not AttemptState.COMMITTING:
                self._finish(job, report)
        except Exception as error:
            self._clerk.fault(job, error, report.attempt if isinstance(report, Ended) else None)

    def committed(self, number: int, hold: Hold | None) -> None:
        job = self._clerk.queue.attempts.get(number)
        if job and job.attempt and (report := job.attempt.result):
            if hold:
                report = msgspec.structs.replace(report, outcome="failed", hold=hold)
            try:
                self._finish(job, report)
            except Exception as error:
                self._clerk.fault(job, error, number)

    def _finish(self, job: Job, report: Ended) -> None:
        is_sent_back = (
            report.outcome == "refused" and report.attempt in self._clerk.queue.backlogged
        )
        self._healer.finish(job, report)
        if report.outcome == "exited":
            self._setbacks.pop(job.cluster, None)
        elif report.outcome in ("refused", "broken") and job.is_waiting and not is_sent_back:
            self._back_off(job, report)

    def _back_off(self, job: Job, report: Ended) -> None:
        """Matching is instant, so a job that machines keep sending back would spin without this."""
        setbacks = self._setbacks[job.cluster] = self._setbacks.get(job.cluster, 0) + 1
        if report.outcome == "broken" or setbacks > _FREE_SETBACKS:
            self._clerk.pause_matching(job, min(setbacks / 2, _LONGEST_PAUSE_SECONDS))
