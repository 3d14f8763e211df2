"""Keeping the collector told of the schedd and its demand."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from redis.asyncio import Redis

from ...shared.brokers.redis_link import persistently
from ...shared.classad import Attributes, literal
from ...shared.collector.schedds import advertise_schedd, publish_demand
from ...shared.job.status import JobStatus
from ...shared.version import CONDOR_VERSION
from .clerk import Clerk
from .demand import Group
from .options import Options
from .pacing import in_turns

_REFRESH_SECONDS = 5
_MOST_BYTES_PER_OWNER = 2**26


class Advertiser:
    def __init__(
        self, name: str, clerk: Clerk, collector: Redis, options: Callable[[], Options]
    ) -> None:
        self._name = name
        self._clerk = clerk
        self._demand = clerk.queue.demand
        self._collector = collector
        self._options = options
        self._started = int(time.time())
        self._has_news = asyncio.Event()
        self._refreshed = 0.0
        self._announced: set[str] = set()
        self._sizes: Counter[str] = Counter()  # of those groups, by owner
        # Shrinking demand can wait: the negotiator learns of it from the answers to its offers.
        self._demand.on_growth.append(self._has_news.set)

    def refresh_soon(self) -> None:
        self._refreshed = 0.0
        self._has_news.set()

    def announce_changes(self) -> None:
        self._has_news.set()

    async def run(self) -> None:
        while True:
            self._has_news.clear()
            await persistently(self._publish)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _REFRESH_SECONDS)

    async def advertise(self) -> None:
        queue = self._clerk.queue
        submitters = {
            owner: self._submitter_ad(owner, counts)
            for owner, counts in queue.counts.items()
            if counts.total()
        }
        own = self._own_ad(queue.totals(), len(submitters))
        await advertise_schedd(self._collector, self._name, own, submitters)

    async def _publish(self) -> None:
        whole = time.monotonic() - self._refreshed >= _REFRESH_SECONDS
        groups, self._demand.changed = self._demand.changed, {}
        if whole:
            every = {name: g for name, g in self._demand.groups.items() if not g.is_local}
            groups = every | {name: g for name, g in groups.items() if name not in every}
            self._announced, self._sizes = set(), Counter()
        demand = {
            name: group.as_demand(self._demand.version)
            async for name, group in in_turns(groups.items())
            if self._has_room_for(group)
        }
        # If this fails, the next try must make up for the changes just taken.
        refreshed, self._refreshed = self._refreshed, 0.0
        if demand or whole:
            await publish_demand(self._collector, self._name, demand, replace=whole)
        if whole:
            await self.advertise()
        self._refreshed = time.monotonic() if whole else refreshed

    def _has_room_for(self, group: Group) -> bool:
        """Each group repeats its cluster's expressions, so groups can far outgrow the queue."""
        if group.jobs and group.name not in self._announced:
            if self._sizes[group.owner] >= _MOST_BYTES_PER_OWNER:
                return False
            self._announced.add(group.name)
            self._sizes[group.owner] += group.size
        return True

    def _own_ad(self, counts: Counter[int], users: int) -> Attributes:
        return self._ad(
            MyType="Scheduler",
            Name=self._name,
            DaemonStartTime=self._started,
            NumUsers=users,
            MaxJobsRunning=self._options().max_running,
            TotalJobAds=counts.total(),
            TotalRunningJobs=counts[JobStatus.RUNNING],
            TotalIdleJobs=counts[JobStatus.IDLE],
            TotalHeldJobs=counts[JobStatus.HELD],
            TotalRemovedJobs=counts[JobStatus.REMOVED],
        )

    def _submitter_ad(self, owner: str, counts: Counter[int]) -> Attributes:
        return self._ad(
            MyType="Submitter",
            Name=f"{owner}@{self._options().uid_domain}",
            ScheddName=self._name,
            RunningJobs=counts[JobStatus.RUNNING],
            IdleJobs=counts[JobStatus.IDLE],
            HeldJobs=counts[JobStatus.HELD],
        )

    def _ad(self, **values: object) -> Attributes:
        values |= {
            "Machine": self._name.rpartition("@")[2],
            "MyAddress": self._clerk.address,
            "CondorVersion": CONDOR_VERSION,
            "LastHeardFrom": int(time.time()),
        }
        return {name: literal(value) for name, value in values.items()}
