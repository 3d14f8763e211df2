"""Applying periodic policy to the jobs that have any."""

import asyncio
import time
from collections.abc import Callable

from ...shared.client.requests import EVERY_JOB
from .clerk import Clerk
from .job import Place
from .lifecycle.policy import periodically
from .options import Options
from .pacing import in_turns

_REST_PER_WORK = 20
_WHEN_OFF_SECONDS = 5


async def apply_periodic_policy(clerk: Clerk, options: Callable[[], Options]) -> None:
    cost = 0.0
    while True:
        await asyncio.sleep(max(options().policy_interval, cost * _REST_PER_WORK))
        if not options().policy_interval:
            await asyncio.sleep(_WHEN_OFF_SECONDS)
            continue
        rules = options().system_rules
        queue = clerk.queue
        cost = 0.0
        async for job in in_turns(queue.named(EVERY_JOB) if rules else list(queue.with_policy)):
            began = time.thread_time()
            try:
                if job.place is Place.QUEUE and (order := periodically(job, rules, time.time())):
                    clerk.apply(job, order)
            except Exception as error:
                clerk.fault(job, error)
            cost += time.thread_time() - began
