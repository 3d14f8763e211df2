"""Whether any machine could ever run a job. Every condor_submit asks, so few machines are read."""

from collections import deque
from collections.abc import AsyncIterator, Iterator
from itertools import islice

from redis.asyncio import Redis

from ....shared.brokers import keys
from ....shared.classad import ClassAd
from ....shared.classad.limits import MAX_STEPS, meter
from ....shared.collector.machines import read_machines
from ....shared.job.cost import MAX_ROUTINE_STEPS
from ....shared.job.gangs import is_parallel, node_count
from ....shared.job.ids import JobId
from ....shared.job.status import Universe
from ....shared.matching.objections import could_ever_run, emptied, room_for
from ..job import Job
from ..pacing import in_turns
from ..pools.overflow import wants_flocking
from .census import flocks_to
from .session import Session

_MACHINES_PER_READ = 32
_MOST_KINDS = 2000
_ON_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)

# Machines that suited recent jobs. Only their names are kept, so no answer is ever stale.
_witnesses: deque[str] = deque(maxlen=4)


async def unsuited(session: Session, clusters: list[int]) -> list[tuple[JobId, int]]:
    """Each kind of job that no machine could run: one of them, and their number.

    While the pool has no machine, there is nothing to judge by.
    """
    kinds = [like async for like in in_turns(islice(_kinds(session, clusters), _MOST_KINDS))]
    ads, counts = (
        {like[0].id: like[0].ad for like in kinds},
        {like[0].id: len(like) for like in kinds},
    )
    if flocks_to(session):  # another pool may have the machine
        ads = {job: ad for job, ad in ads.items() if is_parallel(ad) or not wants_flocking(ad)}
    lacking = {
        job: node_count(ad) if is_parallel(ad) else 1
        for job, ad in ads.items()
        if ad.integer("JobUniverse") not in _ON_SUBMIT_HOST
    }
    if not lacking:
        return []
    has_machines, steps = False, 0
    async for machine, whole in _whole_slots(session.services.collector):
        has_machines = True
        async for job in in_turns(list(lacking)):
            before = meter.steps
            is_suited = could_ever_run(ads[job], whole)
            if meter.steps - before > MAX_ROUTINE_STEPS:
                steps += meter.steps - before
            if steps > MAX_STEPS:  # only a warning is at stake, and the negotiator will judge
                return []
            if is_suited:
                lacking[job] -= max(1, room_for(ads[job], whole))
                if machine not in _witnesses:
                    _witnesses.appendleft(machine)
        if not (lacking := {job: nodes for job, nodes in lacking.items() if nodes > 0}):
            break
    return sorted((job, counts[job]) for job in lacking) if has_machines else []


def _kinds(session: Session, clusters: list[int]) -> Iterator[list[Job]]:
    queue = session.services.clerk.queue
    for cluster in filter(None, map(queue.clusters.get, clusters)):
        if jobs := [*cluster.jobs.values(), *cluster.unborn]:
            yield from (like for _, like in queue.demand.kinds.sort(jobs) if not like[0].attempt)


async def _whole_slots(collector: Redis) -> AsyncIterator[tuple[str, ClassAd]]:
    async for names in _machine_names(collector):
        for machine in await read_machines(collector, names):
            shared = ClassAd(machine.ad)
            for own in machine.heartbeat.slots:
                if "DynamicSlot" not in own:
                    yield machine.name, emptied(ClassAd(own, shared))


async def _machine_names(collector: Redis) -> AsyncIterator[list[str]]:
    tried = list(_witnesses)
    for name in tried:
        yield [name]
    rest = sorted(set(map(str, await collector.smembers(keys.MACHINES))).difference(tried))
    for start in range(0, len(rest), _MACHINES_PER_READ):
        yield rest[start : start + _MACHINES_PER_READ]
