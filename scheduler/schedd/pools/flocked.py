"""Another pool, which has admitted this schedd. Nothing at home waits for it, or fails with it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import structlog

from ....shared.brokers.credentials import Credentials
from ....shared.brokers.redis_link import OUTAGES
from ....shared.collector.machines import Heartbeat
from ....shared.collector.schedds import Demand, publish_demand
from ....shared.errors import KunturError
from ....shared.local.packing import pack
from ..demand import Group
from ..remote.answering import Reply
from .overflow import Overflow
from .pool import Duty, Host, Pool

ANSWER_SECONDS = 5

_REVIEW_SECONDS = 0.5
_RETRY_SECONDS = 2
_REFRESH_SECONDS = 5

log = structlog.get_logger()


class FlockedPool(Pool):
    def __init__(self, name: str, credentials: Credentials, host: Host) -> None:
        super().__init__(name, credentials, host, _refuse)
        self._overflow = Overflow()
        self._published: dict[str, int] = {}  # by group, the jobs waiting
        self._refreshed = 0.0
        self._is_away = False

    def may_run(self, group: Group) -> bool:
        return self.name in self._host.options().flock_to and group in self._overflow

    async def check_reachable(self) -> None:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self.collector.ping()
        except OUTAGES as error:
            reason = str(error) or "it does not answer"
            raise KunturError(f"Can't reach pool {self.name}: {reason}") from None

    async def heartbeats(self, machines: list[str]) -> dict[str, Heartbeat]:
        """When a whole pool is silent its jobs' leases run on, unlike in an outage at home."""
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(ANSWER_SECONDS):
                return await super().heartbeats(machines)
        return {}

    def _duties(self) -> list[Duty]:
        return [self._repeat(self._advertise), self._repeat(self._follow_significant_names)]

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except (KunturError, *OUTAGES) as error:
                if not self._is_away:
                    log.warning("flock_unavailable", pool=self.name, error=str(error))
                self._is_away = True
            await asyncio.sleep(_RETRY_SECONDS if self._is_away else _REVIEW_SECONDS)

    async def _advertise(self) -> None:
        now = time.monotonic()
        demand = self._demand(now)
        counts = {name: group.waiting for name, group in demand.items()}
        if counts == self._published and now - self._refreshed < _REFRESH_SECONDS:
            return
        await publish_demand(self.collector, self.credentials.name, demand, replace=True)
        self._published, self._refreshed = counts, now
        if self._is_away:
            log.info("flock_available", pool=self.name)
        self._is_away = False

    def _demand(self, now: float) -> dict[str, Demand]:
        options, index = self._host.options(), self._host.clerk.queue.demand
        if self.name not in options.flock_to:
            return {}
        patience = options.flock_delay * (1 + options.flock_to.index(self.name))
        self._overflow.review(index.groups.values(), patience, now)
        groups = self._overflow.groups
        return {name: group.as_demand(index.version) for name, group in groups.items()}


async def _refuse(_user: str, _request: bytes, reply: Reply) -> None:
    reply.write(pack(["error", "A schedd that flocks here does not show its queue."]))
    await reply.drain()
