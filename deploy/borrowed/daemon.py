"""The `sources` daemon: keeps each stored source going, and publishes their state."""

import asyncio
import contextlib
import math
import os
import shutil
import time
from collections.abc import Callable
from functools import partial

import structlog

from ...shared.brokers.redis_link import OUTAGES, connect_redis
from ...shared.collector.sources import LIFETIME_SECONDS, SourceStatus, publish_sources
from ...shared.config import Config, pool_home
from ...shared.config.settings.master import BORROWED_CREDENTIALS_LIFETIME
from ...shared.daemon.faults import report_fault
from ...shared.daemon.runtime import Daemon, end_tasks
from ...shared.errors import KunturError
from ..home import Home, PoolError, read_record
from ..personal.master import SOURCES_CHANGED
from .accounts import WorkerAccounts
from .batch.slurm import Slurm
from .batch.source import BatchSource
from .records import SourceRecord
from .source import SourceContext, SourceDriver
from .ssh.source import SshSource

KINDS: dict[str, Callable[[SourceContext], SourceDriver]] = {
    "ssh": SshSource,
    "slurm": partial(BatchSource, Slurm),
}

_ROUND_SECONDS = 1
_FIRST_RETRY_SECONDS = 1
_LAST_RETRY_SECONDS = 60
_STOP_SECONDS = 20  # the master waits 30 s for the whole daemon

log = structlog.get_logger()


class SourceRunner:
    """Runs one source, and again after each failure. No error of a source ends the daemon."""

    def __init__(self, context: SourceContext, accounts: WorkerAccounts, start: bool) -> None:
        self.context = context
        self._accounts = accounts
        self._source: SourceDriver | None = None
        self._running = [asyncio.create_task(self._run())] if start else []
        self._stopping: asyncio.Task[None] | None = None

    def stop(self) -> asyncio.Task[None]:
        """End its workers and their accounts. It may be asked more than once."""
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        return self._stopping

    def _made(self) -> SourceDriver:
        if self.context.kind not in KINDS:
            raise PoolError(f"this release has no source of the kind {self.context.kind}")
        self._source = self._source or KINDS[self.context.kind](self.context)
        return self._source

    async def _run(self) -> None:
        delay = _FIRST_RETRY_SECONDS
        while True:
            try:
                await self._made().run()
            except Exception as error:
                if self.context.state in ("ready", "waiting"):
                    delay = _FIRST_RETRY_SECONDS
                self.context.report("failed", self._explain(error))
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LAST_RETRY_SECONDS)

    async def _stop(self) -> None:
        await end_tasks(self._running)
        has_stopped = False
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                await self._made().stop()
            has_stopped = True
        except Exception as error:
            log.warning("source_not_stopped", source=self.context.name, error=self._explain(error))
        await self._accounts.end(self.context.name, self.context.workers(), has_stopped)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, (KunturError, *OUTAGES)):
            return str(error) or "no answer in time"
        return report_fault(error, source=self.context.name)


class SourcesDaemon:
    """Makes the running sources agree with the stored ones."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._home = Home(pool_home())
        self._redis = connect_redis(daemon.credentials.collector, daemon.credentials.authority)
        self._accounts = WorkerAccounts(self._home, self._redis)
        self._runners: dict[str, SourceRunner] = {}
        self._damaged: list[SourceStatus] = []
        self._published: tuple[list[SourceStatus], float] = [], -math.inf
        self._due = asyncio.Event()
        daemon.on_reconfig(self._reconfigure)

    async def run(self) -> None:
        asyncio.get_running_loop().add_signal_handler(SOURCES_CHANGED, self._due.set)
        rounds = self._daemon.spawn(self._keep_going())
        await self._daemon.serve()
        await end_tasks([rounds])
        if self._daemon.final:
            await asyncio.gather(*(runner.stop() for runner in self._runners.values()))
        with contextlib.suppress(*OUTAGES):
            await publish_sources(self._redis, [])
        await self._redis.aclose()

    def _reconfigure(self, config: Config) -> None:
        for runner in self._runners.values():
            runner.context.config = config

    async def _keep_going(self) -> None:
        trouble = ""
        while True:
            self._due.clear()
            try:
                self._follow_records()
                try:
                    lifetime = self._daemon.config[BORROWED_CREDENTIALS_LIFETIME]
                    await self._accounts.maintain(lifetime)
                finally:
                    await self._publish()
                trouble = ""
            except (PoolError, *OUTAGES) as error:
                if str(error) != trouble:
                    log.warning("sources_not_maintained", error=str(error))
                trouble = str(error)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ROUND_SECONDS):
                    await self._due.wait()

    def _follow_records(self) -> None:
        self._damaged = []
        for path in self._home.source_files():
            try:
                if record := read_record(path, SourceRecord):
                    self._follow(record)
            except PoolError as error:
                self._damaged.append(SourceStatus(path.parent.name, "", "failed", str(error), 0))

    def _follow(self, record: SourceRecord) -> None:
        name, folder = record.name, record.folder(self._home)
        if name not in self._runners:
            context = SourceContext(
                record, folder, self._daemon.config, self._redis, self._accounts, self._due.set
            )
            self._runners[name] = SourceRunner(context, self._accounts, start=not record.removed)
        if not record.removed:
            self._runners[name].context.options = record.options
            return
        if not (stopping := self._runners[name].stop()).done():
            stopping.add_done_callback(lambda _: self._due.set())
        elif not self._accounts.has_any(name):
            shutil.rmtree(folder)
            del self._runners[name]
            log.info("source_removed", source=name)
            os.kill(os.getppid(), SOURCES_CHANGED)  # the master stops this daemon after the last

    async def _publish(self) -> None:
        statuses = [runner.context.status() for runner in self._runners.values()] + self._damaged
        earlier, when = self._published
        if statuses != earlier or time.monotonic() > when + LIFETIME_SECONDS / 3:
            await publish_sources(self._redis, statuses)
            self._published = statuses, time.monotonic()
