"""Waiting for a job's `deferral_time`."""

import asyncio
import time

from ...shared.classad import UNDEFINED, ClassAd
from ...shared.job.hold_codes import HoldCode
from .verdict import CannotStartError

# The time is by the wall clock, which may be set while the job waits.
_NAP_SECONDS = 10


def deferred_until(job: ClassAd, now: float) -> int | None:
    """When the job is to start, if that is still to come."""
    if job.evaluate("DeferralTime") is UNDEFINED:
        return None
    due = job.integer("DeferralTime", -1)
    if due < 0:
        problem = f"Invalid deferred execution time: {job.text('DeferralTime')}"
    elif int(now) > due + max(0, job.integer("DeferralWindow")):
        problem = "Job missed deferred execution time"
    else:
        return due if due > now else None
    raise CannotStartError(HoldCode.MISSED_DEFERRED_EXECUTION_TIME, 0, problem)


async def wait_until(due: int) -> None:
    while (left := due - time.time()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(min(left, _NAP_SECONDS))
