"""All of the schedd's pools, kept in step with its admissions."""

import asyncio
from collections.abc import Callable, Iterator

import structlog
from redis.asyncio import Redis

from ....shared.brokers import addresses
from ....shared.collector.machines import Heartbeat
from ....shared.config import Config
from ....shared.daemon.runtime import Daemon
from ....shared.protocol.codec import Message
from ...flock import HOME, locate_machine, read_admissions
from ..backlog import Backlog
from ..clerk import Clerk
from ..leases import LeaseWatch
from ..machine_link import MachineLink
from ..options import Options
from ..remote.answering import Answer
from .flocked import FlockedPool
from .home import HomePool
from .pool import Host, Pool
from .strays import end_strays

log = structlog.get_logger()


class Pools:
    def __init__(
        self, daemon: Daemon, clerk: Clerk, options: Callable[[], Options], answer: Answer
    ) -> None:
        self.machines = MachineLink(self._send, clerk.journal)
        self.backlog = Backlog(clerk, self.machines)
        self._host = Host(clerk, self.machines, self.backlog, options, daemon.spawn)
        self.home = HomePool(daemon.credentials, self._host, answer)
        self.flocked: dict[str, FlockedPool] = {}
        self._daemon = daemon

    def __iter__(self) -> Iterator[Pool]:
        return iter((self.home, *self.flocked.values()))

    def collectors(self) -> list[Redis]:
        """Of the pools in which jobs may run, the home pool's first."""
        wanted = (HOME, *self._host.options().flock_to)
        return [pool.collector for pool in self if pool.name in wanted]

    async def run(self) -> None:
        host = self._host
        self.home.start()
        self._admit(self._daemon.config)
        self._daemon.on_reconfig(self._admit)
        await end_strays(self, host)
        # Jobs in a pool that the schedd has left come back like any that it cannot reach.
        await LeaseWatch(
            "", host.clerk, host.machines, host.options, watches=self._has_left, read=_silence
        ).run()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self))

    def _admit(self, config: Config) -> None:
        admissions = read_admissions(config)
        for name, pool in list(self.flocked.items()):
            if admissions.get(name) != pool.credentials:
                self.flocked.pop(name).stop()
                self._host.spawn(pool.close())
        for name in admissions.keys() - self.flocked.keys():
            self.flocked[name] = FlockedPool(name, admissions[name], self._host)
            self.flocked[name].start()
        for name in set(self._host.options().flock_to) - admissions.keys():
            log.warning("flock_not_admitted", pool=name, hint="see `kuntur flock --help`")

    def _has_left(self, pool: str) -> bool:
        return pool != HOME and pool not in self.flocked

    def _send(self, machine: str, message: Message) -> None:
        name, machine_there = locate_machine(machine)
        if pool := self.home if name == HOME else self.flocked.get(name):
            pool.link.send(addresses.machine_control(machine_there), message)


async def _silence(_machines: list[str]) -> dict[str, Heartbeat]:
    return {}
