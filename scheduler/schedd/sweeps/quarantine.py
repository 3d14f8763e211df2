"""Quarantines machines that fail jobs, and keeps jobs away from them. Users read "set aside"."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import msgspec
import structlog
from redis.asyncio import Redis

from ....shared.brokers.redis_link import persistently
from ....shared.job.status import JobStatus
from ....shared.job.sweeps import EVERYONE, QuarantineNotice
from .. import monitoring
from ..jobs import Job, QueuedCluster
from ..lifecycle.retries import FailedRun
from ..options import QuarantineRules
from ..queue.index import JobIndex
from ..storage.journal import QueueJournal
from .background_updates import BackgroundUpdates
from .evidence import MachineRecord, Quarantine, SiblingEvidence

# Asks a machine to give back those jobs of its backlog for which the function is true.
Recall = Callable[[str, Callable[[Job], bool]], None]

_TICK_SECONDS = 1
_TICKS_PER_FULL_CHECK = 600

log = structlog.get_logger()


@dataclass(eq=False)
class MachineQuarantines:
    """Keeps and stores each machine's record, under the name that attempts have for it."""

    index: JobIndex
    journal: QueueJournal
    updates: BackgroundUpdates
    recall: Recall
    key: str
    rules: Callable[[], QuarantineRules]

    def __post_init__(self) -> None:
        self._records: dict[str, MachineRecord] = {}
        self._in_force: dict[str, dict[str, Quarantine]] = {}  # by machine, by user
        # Of the clusters that have had a failure, when a job last succeeded.
        self._successes: WeakKeyDictionary[QueuedCluster, int] = WeakKeyDictionary()
        self._siblings: WeakKeyDictionary[QueuedCluster, SiblingEvidence] = WeakKeyDictionary()

    async def load(self, redis: Redis) -> None:
        for machine, text in (await persistently(partial(redis.hgetall, self.key))).items():
            self._records[str(machine)] = msgspec.convert(json.loads(text), MachineRecord)
            self._enforce(str(machine))

    async def run(self) -> None:
        while True:
            for tick in range(_TICKS_PER_FULL_CHECK):
                for machine in list(self._in_force if tick else self._records):
                    record, now = self._records[machine], _now()
                    is_off = not self.rules().seconds
                    if record.age(now) | (is_off and record.end(None, now)):
                        self._store(machine)
                await asyncio.sleep(_TICK_SECONDS)

    @property
    def has_no_records(self) -> bool:
        return not self._records

    def quarantines(self, machine: str) -> list[QuarantineNotice]:
        quarantines = self._in_force.get(machine, {}).values()
        return [QuarantineNotice(each.user, each.until, each.reason) for each in quarantines]

    def is_set_aside(self, machine: str, user: str) -> bool:
        return machine in self._in_force and self._records[machine].is_set_aside(user)

    def excused_periods(self, machines: set[str], user: str) -> tuple[tuple[str, int, int], ...]:
        return tuple(
            (machine, quarantine.since, quarantine.until)
            for machine in machines & self._records.keys()
            for quarantine in self._records[machine].quarantines
            if quarantine.covers(user)
        )

    def is_suspect(self, machine: str, cluster: QueuedCluster) -> bool:
        if (record := self._records.get(machine)) is None:
            return False
        there = self.index.on_machine.get(machine, {}).values()
        running = sum(job.cluster is cluster and job.status == JobStatus.RUNNING for job in there)
        is_elsewhere, now = cluster.counts[JobStatus.RUNNING] > running, _now()
        seen = now if is_elsewhere else self._successes.get(cluster, 0)
        return record.is_suspect(cluster.owner, seen, self.rules(), now)

    def failed(self, job: Job, machine: str, earlier: list[FailedRun], now: int) -> None:
        if not self.rules().seconds:
            return
        user = job.cluster.owner
        self._successes.setdefault(job.cluster, 0)
        others = {run.machine for run in earlier} - {machine}
        record = self._records.setdefault(machine, MachineRecord())
        record.note_failure(user, job.id, now)
        if others:
            record.note_failure_elsewhere(user, job.id)
        self._store(machine)
        for other in others & self._records.keys():
            if self._records[other].note_failure_elsewhere(user, job.id):
                self._store(other)

    def succeeded(self, job: Job, machine: str, earlier: list[FailedRun], seconds: float) -> None:
        user, rules, now = job.cluster.owner, self.rules(), _now()
        if job.cluster in self._successes:
            self._successes[job.cluster] = now
        record = self._records.get(machine)
        if record and record.note_success(user, now - int(seconds), now):
            self._store(machine)
        # Otherwise two machines could get each other quarantined, and leave none.
        if self.is_set_aside(machine, user) or not rules.seconds:
            return
        # A job that failed here too needed another run, not another machine.
        if any(run.machine == machine for run in earlier):
            return
        for run in earlier:
            record = self._records.get(run.machine)
            if record and record.note_proof(user, job.id, run.time, rules, now):
                self._store(run.machine)

    def failed_at_once(self, job: Job, machine: str) -> None:
        """Count a failed job that gets no retry. Only its siblings can tell whose fault it was."""
        if job.cluster.size > 1 and not self.is_set_aside(machine, job.cluster.owner):
            self._siblings.setdefault(job.cluster, SiblingEvidence()).failed(
                machine, job.id.proc, _now()
            )
            self._check_siblings(job.cluster)

    def sibling_succeeded(self, job: Job, machine: str) -> None:
        # The cause of a hold may have been mended by hand.
        if (siblings := self._siblings.get(job.cluster)) and not job.ad.integer("NumHolds"):
            siblings.succeeded(machine, job.id.proc)
            self._check_siblings(job.cluster)

    def end(self, machine: str, user: str | None) -> bool:
        """End the user's own quarantine, or all if `user` is None. Says whether there was any."""
        has_ended = machine in self._in_force and self._records[machine].end(user, _now())
        if has_ended:
            self._store(machine)
        return has_ended

    def _check_siblings(self, cluster: QueuedCluster) -> None:
        siblings, rules, user = self._siblings[cluster], self.rules(), cluster.owner
        for machine in siblings.suspects(rules.jobs) if rules.seconds else ():
            there = self.index.on_machine.get(machine, {}).values()
            unfinished = (job.id.proc for job in there if job.cluster is cluster)
            if siblings.is_at_fault(machine, unfinished, rules.jobs):
                since = siblings.streaks.pop(machine).since
                if not self.is_set_aside(machine, user):
                    record = self._records.setdefault(machine, MachineRecord())
                    record.note_streak(user, cluster.id, since, rules, _now())
                    self._store(machine)

    def _store(self, machine: str) -> None:
        self._enforce(machine)
        record = self._records[machine]
        if record.is_clean:
            del self._records[machine]
        self.journal.save_field(self.key, machine, self._records.get(machine))

    def _enforce(self, machine: str) -> None:
        """Bring autoclusters, backlogs and metrics in line with the machine's record."""
        before = self._in_force.pop(machine, {})
        if quarantines := {each.user: each for each in self._records[machine].current()}:
            self._in_force[machine] = quarantines
        if quarantines.keys() == before.keys():
            return
        for user in quarantines.keys() - before.keys():
            facts = {"until": quarantines[user].until, "reason": quarantines[user].reason}
            log.warning("machine_set_aside", machine=machine, user=user, **facts)
        for user in before.keys() - quarantines.keys():
            log.info("machine_taken_back", machine=machine, user=user)
        self._publish()
        self.recall(machine, lambda job: self.is_set_aside(machine, job.cluster.owner))
        for user in quarantines.keys() ^ before.keys():
            self.updates.soon(("set aside", user), partial(self._regroup, user))

    def _publish(self) -> None:
        by_user: dict[str, list[str]] = {}
        for machine, quarantines in self._in_force.items():
            for user in quarantines:
                by_user.setdefault(user, []).append(machine)
        self.index.autoclusters.significant.exclude_machines(by_user)
        scopes = Counter(EVERYONE in quarantines for quarantines in self._in_force.values())
        monitoring.SET_ASIDE_FOR_EVERYONE.set(scopes[True])
        monitoring.SET_ASIDE_FOR_SOME.set(scopes[False])

    async def _regroup(self, user: str) -> None:
        clusters = self.index.clusters.values()
        await self.updates.regroup([each for each in clusters if user in (each.owner, EVERYONE)])


def _now() -> int:
    return int(time.time())
