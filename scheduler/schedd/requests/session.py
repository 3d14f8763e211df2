"""One caller's connection, and what its requests may use."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from redis.asyncio import Redis

from ....shared.agent.client import Agents
from ....shared.brokers.keys import QueueKeys
from ....shared.classad import ClassAd
from ....shared.client.browsing import Login
from ....shared.job.ids import JobId
from ....shared.local.packing import pack
from ..advertiser import Advertiser
from ..clerk import Clerk
from ..event_feed import EventFeed
from ..healing.bad_machines import BadMachines
from ..job import Job, QueuedCluster
from ..local_jobs import LocalJobs
from ..logins import Logins
from ..machine_link import MachineLink
from ..options import Options
from ..pacing import Throttle
from ..pools.flocked import FlockedPool
from ..pools.pools import Pools
from ..remote.relay import Remote
from ..shadow_link import ShadowLink
from ..trend import Trend
from .checks import RequestError


@dataclass
class Services:
    keys: QueueKeys
    options: Callable[[], Options]
    clerk: Clerk
    advertiser: Advertiser
    shadow: ShadowLink
    machines: MachineLink
    local_jobs: LocalJobs
    queue_redis: Redis
    feed: EventFeed
    collector: Redis
    pools: Pools
    bad_machines: BadMachines
    agents: Agents
    logins: Logins
    trend: Trend
    throttle: Throttle = field(default_factory=Throttle)
    rerunning: dict[str, "Session"] = field(default_factory=dict)  # by user
    watched: dict[str, list[int]] = field(default_factory=dict)  # clusters, by user


class Writer(Protocol):
    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None: ...


@dataclass
class Session:
    services: Services
    user: str
    writer: Writer
    is_stranger: bool = False  # of another host, whose word for who they are gives no rights
    login: Login | None = None  # the token that says who the caller is, unless the kernel does
    token: str = field(default="", repr=False)
    flock: FlockedPool | None = None  # the pool that the caller named, unless it is this one
    remote: Remote | None = None  # the schedd that the caller named, unless it is this one
    objection_to_jobs: str = ""  # why the caller may not submit
    reserved: set[int] = field(default_factory=set)  # cluster ids
    staged: dict[int, tuple[QueuedCluster, list[Job]]] = field(default_factory=dict)

    @property
    def is_superuser(self) -> bool:
        return not self.is_stranger and self.user in self.services.options().superusers

    def may_touch(self, owner: str) -> bool:
        return (owner == self.user and not self.is_stranger) or self.is_superuser

    def check_owner(self, job: JobId, owner: str) -> None:
        if not self.may_touch(owner):
            raise RequestError(f"Permission denied: job {job} belongs to {owner}.")

    def check_charging(self, job: ClassAd) -> None:
        charging = self.services.options().charging
        if objection := charging.objection(job, self.user, is_superuser=self.is_superuser):
            raise RequestError(objection)

    def check_growth(self, growth: Mapping[str, int], outcome: str) -> None:
        """Of the queue, in bytes by owner. `outcome` ends the refusal."""
        sizes = self.services.clerk.queue.sizes
        if objection := sizes.objection(growth, self.services.options().max_size):
            raise RequestError(f"{objection} {outcome}")

    async def send(self, kind: str, value: object) -> None:
        self.writer.write(pack([kind, value]))
        await self.writer.drain()

    async def send_part(self, value: object) -> None:
        await self.send("part", value)
        await asyncio.sleep(0)
