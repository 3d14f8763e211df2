"""The master of a personal pool, which runs the `sources` daemon only while there are sources."""

import asyncio
import signal

from ..home import ADMIN, Home
from ..master.daemon import SOURCES, Master
from .brokers import PrivateBrokers
from .lifecycle import PoolPlan

# Tells the master, or that daemon, to look at the sources. Any other process ignores it.
SOURCES_CHANGED = signal.SIGURG


class PersonalMaster(Master):
    """Adds the `sources` daemon to its services with the first source, and drops it at the last."""

    def __init__(self, home: Home) -> None:
        plan = PoolPlan.read(home)
        brokers = PrivateBrokers(home, plan)
        daemons = plan.daemons + [(SOURCES, ADMIN)] * bool(home.source_files())
        super().__init__(home, brokers.servers, daemons, brokers.write_files)
        self._sources_changed = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(SOURCES_CHANGED, self._sources_changed.set)

    async def _start(self) -> None:
        await super()._start()
        self._following = asyncio.create_task(self._follow_sources())

    async def _follow_sources(self) -> None:
        supervisor = self._supervisor
        while await self._sources_changed.wait() and self._phase != "stopping":
            self._sources_changed.clear()
            is_running = any(each.kind == SOURCES for each in supervisor.services)
            if self._home.source_files() and not is_running:
                supervisor.add(self._daemon(SOURCES, ADMIN, False, []))
            elif is_running and not self._home.source_files():
                await supervisor.remove(SOURCES)
