"""Evaluates periodic policy (periodic_hold, SYSTEM_PERIODIC_REMOVE, ...) at each interval."""

import asyncio
import time
from collections.abc import Callable, Iterable

from ....shared.classad.limits import meter
from ....shared.job.validation import costly_attribute
from ....shared.protocol.client.jobs import Selection
from ..jobs import Job, JobPlace
from ..lifecycle.policy import PolicyRule, periodic_event
from ..options import ScheddOptions
from ..pacing import in_turns
from .faults import costly_hold
from .job_queue import JobQueue

_REST_PER_WORK = 20
_STRETCH_SECONDS = 0.25  # of work between rests
_WHEN_OFF_SECONDS = 5


async def apply_periodic_policy(queue: JobQueue, options: Callable[[], ScheddOptions]) -> None:
    """Check each owner's jobs at their own pace, so costly policy delays nobody else's."""
    passes: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(options().policy_interval or _WHEN_OFF_SECONDS)
            if not options().policy_interval:
                continue
            rules, index = options().system_rules, queue.index
            for owner in [owner for owner, task in passes.items() if task.done()]:
                del passes[owner]
            for owner in index.counts.keys() - passes.keys():
                if rules and index.counts[owner].total():
                    jobs: Iterable[Job] = index.select(Selection(owners=[owner]))
                elif not (jobs := list(index.with_policy[owner])):
                    continue
                passes[owner] = group.create_task(_check_all(queue, jobs, rules, passes.__len__))


async def _check_all(
    queue: JobQueue, jobs: Iterable[Job], rules: tuple[PolicyRule, ...], owners: Callable[[], int]
) -> None:
    """Check one owner's jobs. All `owners` being checked share a twentieth of the schedd's time."""
    cost = 0.0
    async for job in in_turns(jobs):
        began = time.thread_time()
        if job.place is JobPlace.QUEUE:
            _check(queue, job, rules)
        cost += time.thread_time() - began
        if cost > _STRETCH_SECONDS:
            await asyncio.sleep(cost * _REST_PER_WORK * owners())
            cost = 0.0
    await asyncio.sleep(cost * _REST_PER_WORK * owners())


def _check(queue: JobQueue, job: Job, rules: tuple[PolicyRule, ...]) -> None:
    overruns = meter.overruns
    try:
        order = periodic_event(job, rules, time.time())
        if not order and meter.overruns != overruns and (name := costly_attribute(job.ad)):
            order = costly_hold(name)
        if order:
            queue.apply(job, order)
    except Exception as error:
        queue.faults.hold_job(job, error)
