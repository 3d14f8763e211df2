"""Keeping each machine's record, and jobs away from the machines that are set aside."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import msgspec
import structlog
from redis.asyncio import Redis

from ....shared.brokers.redis_link import persistently
from ....shared.job.status import JobStatus
from ....shared.job.sweeps import EVERYONE, SetAside
from .. import metrics
from ..backlog import Backlog
from ..clerk import Clerk
from ..job import Job, QueuedCluster
from ..lifecycle.retries import FailedRun
from .chores import Chores
from .evidence import Record, Rules, Spell
from .siblings import Siblings

_TICK_SECONDS = 1
_TICKS_PER_SWEEP = 600

log = structlog.get_logger()


class BadMachines:
    """Machines go by the names that attempts have for them."""

    def __init__(
        self, clerk: Clerk, chores: Chores, backlog: Backlog, key: str, rules: Callable[[], Rules]
    ) -> None:
        self._clerk = clerk
        self._backlog = backlog
        self._chores = chores
        self._key = key
        self._rules = rules
        self._records: dict[str, Record] = {}
        self._in_force: dict[str, dict[str, Spell]] = {}  # by machine, by user
        # Of the clusters that have had a failure, when a job last succeeded.
        self._successes: WeakKeyDictionary[QueuedCluster, int] = WeakKeyDictionary()
        self._siblings: WeakKeyDictionary[QueuedCluster, Siblings] = WeakKeyDictionary()

    async def load(self, redis: Redis) -> None:
        for machine, text in (await persistently(partial(redis.hgetall, self._key))).items():
            self._records[str(machine)] = msgspec.convert(json.loads(text), Record)
            self._enforce(str(machine))

    async def run(self) -> None:
        while True:
            for tick in range(_TICKS_PER_SWEEP):
                for machine in list(self._in_force if tick else self._records):
                    record, now = self._records[machine], _now()
                    is_off = not self._rules().seconds
                    if record.age(now) | (is_off and record.end(None, now)):
                        self._store(machine)
                await asyncio.sleep(_TICK_SECONDS)

    @property
    def is_blank(self) -> bool:
        return not self._records

    def spells(self, machine: str) -> list[SetAside]:
        spells = self._in_force.get(machine, {}).values()
        return [SetAside(spell.user, spell.until, spell.reason) for spell in spells]

    def is_set_aside(self, machine: str, user: str) -> bool:
        return machine in self._in_force and self._records[machine].is_set_aside(user)

    def pardons(self, machines: set[str], user: str) -> tuple[tuple[str, int, int], ...]:
        return tuple(
            (machine, spell.since, spell.until)
            for machine in machines & self._records.keys()
            for spell in self._records[machine].spells
            if spell.covers(user)
        )

    def is_suspect(self, machine: str, cluster: QueuedCluster) -> bool:
        if (record := self._records.get(machine)) is None:
            return False
        there = self._clerk.queue.on_machine.get(machine, {}).values()
        running = sum(job.cluster is cluster and job.status == JobStatus.RUNNING for job in there)
        is_elsewhere, now = cluster.counts[JobStatus.RUNNING] > running, _now()
        seen = now if is_elsewhere else self._successes.get(cluster, 0)
        return record.is_suspect(cluster.owner, seen, self._rules(), now)

    def failed(self, job: Job, machine: str, earlier: list[FailedRun], now: int) -> None:
        if not self._rules().seconds:
            return
        user = job.cluster.owner
        self._successes.setdefault(job.cluster, 0)
        others = {run.machine for run in earlier} - {machine}
        record = self._records.setdefault(machine, Record())
        record.note_failure(user, job.id, now)
        if others:
            record.note_failure_elsewhere(user, job.id)
        self._store(machine)
        for other in others & self._records.keys():
            if self._records[other].note_failure_elsewhere(user, job.id):
                self._store(other)

    def succeeded(self, job: Job, machine: str, earlier: list[FailedRun], seconds: float) -> None:
        user, rules, now = job.cluster.owner, self._rules(), _now()
        if job.cluster in self._successes:
            self._successes[job.cluster] = now
        record = self._records.get(machine)
        if record and record.note_success(user, now - int(seconds), now):
            self._store(machine)
        # Else two machines could bear witness against each other, and leave none.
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
        """Its first run was its last, so only its siblings can tell whose fault that was."""
        if job.cluster.size > 1 and not self.is_set_aside(machine, job.cluster.owner):
            self._siblings.setdefault(job.cluster, Siblings()).failed(machine, job.id.proc, _now())
            self._hear_siblings(job.cluster)

    def sibling_succeeded(self, job: Job, machine: str) -> None:
        # The cause of a hold may have been mended by hand.
        if (siblings := self._siblings.get(job.cluster)) and not job.ad.integer("NumHolds"):
            siblings.succeeded(machine, job.id.proc)
            self._hear_siblings(job.cluster)

    def end(self, machine: str, user: str | None) -> bool:
        """The user's own spell, or all. Says whether there was any."""
        has_ended = machine in self._in_force and self._records[machine].end(user, _now())
        if has_ended:
            self._store(machine)
        return has_ended

    def _hear_siblings(self, cluster: QueuedCluster) -> None:
        siblings, rules, user = self._siblings[cluster], self._rules(), cluster.owner
        for machine in siblings.accused(rules.jobs) if rules.seconds else ():
            there = self._clerk.queue.on_machine.get(machine, {}).values()
            unfinished = (job.id.proc for job in there if job.cluster is cluster)
            if siblings.convicts(machine, unfinished, rules.jobs):
                since = siblings.streaks.pop(machine).since
                if not self.is_set_aside(machine, user):
                    record = self._records.setdefault(machine, Record())
                    record.note_streak(user, cluster.id, since, rules, _now())
                    self._store(machine)

    def _store(self, machine: str) -> None:
        self._enforce(machine)
        record = self._records[machine]
        if record.is_clean:
            del self._records[machine]
            self._clerk.journal.write(["HDEL", self._key, machine])
        else:
            text = json.dumps(msgspec.to_builtins(record))
            self._clerk.journal.write(["HSET", self._key, machine, text])

    def _enforce(self, machine: str) -> None:
        before = self._in_force.pop(machine, {})
        if spells := {spell.user: spell for spell in self._records[machine].current()}:
            self._in_force[machine] = spells
        if spells.keys() == before.keys():
            return
        for user in spells.keys() - before.keys():
            facts = {"until": spells[user].until, "reason": spells[user].reason}
            log.warning("machine_set_aside", machine=machine, user=user, **facts)
        for user in before.keys() - spells.keys():
            log.info("machine_taken_back", machine=machine, user=user)
        self._tell_of_spells()
        self._backlog.recall_from(
            machine, lambda job: self.is_set_aside(machine, job.cluster.owner)
        )
        for user in spells.keys() ^ before.keys():
            self._chores.soon(("set aside", user), partial(self._regroup, user))

    def _tell_of_spells(self) -> None:
        by_user: dict[str, list[str]] = {}
        for machine, spells in self._in_force.items():
            for user in spells:
                by_user.setdefault(user, []).append(machine)
        self._clerk.queue.demand.kinds.set_aside(by_user)
        scopes = Counter(EVERYONE in spells for spells in self._in_force.values())
        metrics.SET_ASIDE_FOR_EVERYONE.set(scopes[True])
        metrics.SET_ASIDE_FOR_SOME.set(scopes[False])

    async def _regroup(self, user: str) -> None:
        clusters = self._clerk.queue.clusters.values()
        await self._chores.regroup([each for each in clusters if user in (each.owner, EVERYONE)])


def _now() -> int:
    return int(time.time())
