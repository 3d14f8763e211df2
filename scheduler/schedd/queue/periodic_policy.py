"""Applying periodic policy to the jobs that have any."""

import asyncio
import time
from collections.abc import Callable, Iterable

from ...shared.classad.limits import meter
from ...shared.client.requests import Selection
from ...shared.job.cost import costly_attribute
from .clerk import Clerk, costly_hold
from .job import Job, Place
from .lifecycle.policy import Rule, periodically
from .options import Options
from .pacing import in_turns

_REST_PER_WORK = 20
_STRETCH_SECONDS = 0.25  # of work between rests
_WHEN_OFF_SECONDS = 5


async def apply_periodic_policy(clerk: Clerk, options: Callable[[], Options]) -> None:
    """Each owner's jobs are checked at their own pace, so costly policy delays nobody else's."""
    passes: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(options().policy_interval or _WHEN_OFF_SECONDS)
            if not options().policy_interval:
                continue
            rules, queue = options().system_rules, clerk.queue
            for owner in [owner for owner, task in passes.items() if task.done()]:
                del passes[owner]
            for owner in queue.counts.keys() - passes.keys():
                if rules and queue.counts[owner].total():
                    jobs: Iterable[Job] = queue.named(Selection(owners=[owner]))
                elif not (jobs := list(queue.with_policy[owner])):
                    continue
                passes[owner] = group.create_task(_check_all(clerk, jobs, rules, passes.__len__))


async def _check_all(
    clerk: Clerk, jobs: Iterable[Job], rules: tuple[Rule, ...], owners: Callable[[], int]
) -> None:
    """The `owners` whose jobs are being checked share a twentieth of the schedd's time."""
    cost = 0.0
    async for job in in_turns(jobs):
        began = time.thread_time()
        if job.place is Place.QUEUE:
            _check(clerk, job, rules)
        cost += time.thread_time() - began
        if cost > _STRETCH_SECONDS:
            await asyncio.sleep(cost * _REST_PER_WORK * owners())
            cost = 0.0
    await asyncio.sleep(cost * _REST_PER_WORK * owners())


def _check(clerk: Clerk, job: Job, rules: tuple[Rule, ...]) -> None:
    overruns = meter.overruns
    try:
        order = periodically(job, rules, time.time())
        if not order and meter.overruns != overruns and (name := costly_attribute(job.ad)):
            order = costly_hold(name)
        if order:
            clerk.apply(job, order)
    except Exception as error:
        clerk.fault(job, error)
