"""Refusing standard universe jobs that no machine could run."""

import asyncio
import time
from collections.abc import Sequence

from redis.asyncio import Redis

from ....shared.brokers.redis_link import OUTAGES
from ....shared.classad import ClassAd
from ....shared.collector.machines import read_machines
from ....shared.job.checkpoints import OBSTACLE, OFFERED
from .checks import RequestError

# A machine that has just started is still trying CRIU out.
_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.25
_REASONS_SHOWN = 3
_MAX_REASON_CHARACTERS = 600


async def check_machines(collector: Redis) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            ads = [ClassAd(machine.ad) for machine in await read_machines(collector)]
        except OUTAGES:
            return  # the job can wait for an answer as well as its owner can
        if any(ad.boolean(OFFERED) for ad in ads):
            return
        if all(OFFERED in ad for ad in ads) or time.monotonic() > deadline:
            raise RequestError(refusal(ads))
        await asyncio.sleep(_POLL_SECONDS)


def refusal(ads: Sequence[ClassAd]) -> str:
    machines = {ad.string(OBSTACLE, "it has not said why"): ad.string("Machine") for ad in ads}
    reasons = [
        f"  {machine}: {reason[:_MAX_REASON_CHARACTERS]}" for reason, machine in machines.items()
    ]
    return "\n".join(
        [
            "No machine can run the standard universe:",
            *(reasons[:_REASONS_SHOWN] or ["  the pool has no machines just now"]),
            "Use the vanilla universe, and let the program save its own state: see "
            "checkpoint_exit_code and transfer_checkpoint_files. Nothing was queued.",
        ]
    )
