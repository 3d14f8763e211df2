"""Ending the attempts that Redis forgot when it went back in time.

Which jobs they belong to is lost with them, so no job is matched until all of them are over.
"""

import asyncio
import contextlib
import time
from collections.abc import Container, Iterable

import structlog

from ....shared.brokers import keys
from ....shared.brokers.redis_link import OUTAGES
from ....shared.client.requests import Selection
from ....shared.collector.machines import Holdings
from ....shared.job.terms import lease_seconds
from ....shared.protocol.orders import Confirm
from ...flock import machine_in
from ..pacing import in_turns
from .flocked import ANSWER_SECONDS
from .pool import Host, Pool

_CHECK_SECONDS = 1

log = structlog.get_logger()


def to_confirm(holdings: Holdings | None, known: Container[int], forgotten: int) -> list[int]:
    """None are left once the machine holds no stray, and would refuse one that came late."""
    strays = [number for number in holdings.attempts if number not in known] if holdings else []
    return strays if holdings and holdings.mark >= forgotten else [*strays, forgotten]


async def end_strays(pools: Iterable[Pool], host: Host) -> None:
    witness = host.clerk.journal.witness
    if not (forgotten := witness.note.forgotten):
        return
    # Nobody renews a stray's lease, so a machine that cannot be asked ends it by then.
    began, longest = time.monotonic(), 0.0
    async for job in in_turns(host.clerk.queue.named(Selection(), unborn=True)):
        longest = max(longest, lease_seconds(job.ad) + host.options().lease_margin)
    cleared: set[str] = set()
    reported: list[str] = []
    while time.monotonic() < began + longest:
        rounds = await asyncio.gather(*(_ask(pool, host, forgotten, cleared) for pool in pools))
        if not (awaited := [machine for each in rounds for machine in each]):
            break
        if awaited != reported:
            log.warning("matching_paused", awaited=awaited, seconds_at_most=longest)
        reported = awaited
        await asyncio.sleep(_CHECK_SECONDS)
    witness.note.forgotten = 0
    await witness.save(flush=False)
    log.info("matching_resumed")


async def _ask(pool: Pool, host: Host, forgotten: int, cleared: set[str]) -> list[str]:
    """Returns the machines that may still hold a stray."""
    with contextlib.suppress(*OUTAGES):
        async with asyncio.timeout(ANSWER_SECONDS):
            names = await pool.collector.smembers(keys.MACHINES)
            machines = {machine_in(pool.name, str(name)) for name in names} - cleared
            heartbeats = await pool.heartbeats(list(machines))
        for machine, heartbeat in heartbeats.items():
            holdings = heartbeat.schedds.get(pool.credentials.name)
            if numbers := to_confirm(holdings, host.clerk.queue.attempts, forgotten):
                host.machines.send(machine, Confirm(numbers))
            else:
                cleared.add(machine)
        return sorted(machines - cleared)
    return [machine_in(pool.name, "*")]
