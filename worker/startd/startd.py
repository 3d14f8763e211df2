"""The startd's parts put together, and its start and end."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Any

from ...shared.agent.client import Agents
from ...shared.agent.types import boot_time
from ...shared.brokers import addresses
from ...shared.brokers.amqp_link import Inbox, Link
from ...shared.brokers.redis_link import OUTAGES, connect_redis
from ...shared.classad import Attributes
from ...shared.collector.machines import withdraw
from ...shared.collector.pace import BEAT_SECONDS
from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.daemon.runtime import Daemon
from ...shared.daemon.tasks import end_tasks
from ...shared.job import temporary
from ...shared.job.terms import lease_seconds
from ...shared.protocol.reports import Report
from ...shared.transfer.errors import SHORTAGES
from ..cron.cron import Cron
from ..cron.scripts import read_scripts
from ..staging import Shadows
from ..starter.sandbox import Sandboxes, folder_name
from ..starter.verdict import Verdict
from .adoption import adopt, sweep
from .attempts import Attempts
from .backlog import Backlog
from .directives import Directives
from .dispatcher import Dispatcher, ToMachine
from .heartbeats import Heartbeats
from .intake import Intake
from .ledger import Ledger
from .machine import Machine
from .machine_ad import may_be_added
from .steward import Steward

_MEASURE_SECONDS = 10
_LOGIND_SECONDS = 2
_IDLE_LOGIND_SECONDS = 30  # while no policy depends on it
_FIRST_SCRIPTS_SECONDS = 3
_LAST_VACATE_SECONDS = 3
_LAST_CONFIRM_SECONDS = 2
_TIDY_SECONDS = 1
_POLL_SECONDS = 0.02
_SHUTDOWN = Verdict("evicted", "the machine is shutting down")


class Startd:
    def __init__(self, daemon: Daemon) -> None:
        config, credentials = daemon.config, daemon.credentials
        name = credentials.name
        self._daemon = daemon
        self._tasks: set[asyncio.Task[None]] = set()
        self._sandboxes = Sandboxes(config[pool.EXECUTE] / folder_name(name))
        self._agents = Agents(config[pool.RUN] / "agents" / f"startd.{name}", for_machine=True)
        self._machine = Machine(name, config)
        self._redis = connect_redis(credentials.collector, credentials.authority)
        ledger = Ledger(secrets.token_hex(8))
        backlog = Backlog()
        self._heartbeats = Heartbeats(self._redis, self._machine, ledger, backlog, boot_time)
        self._attempts = Attempts(
            self._machine,
            ledger,
            Shadows(credentials),
            self._sandboxes,
            config,
            send=self._send,
            freed=self._heartbeats.soon,
            changed=self._heartbeats.shortly,
            spawn=self._spawn,
        )
        self._steward = Steward(self._machine, self._attempts, config, self._heartbeats.soon)
        self._directives = Directives(self._steward, self._attempts, ledger.incarnation, config)
        self._cron = Cron(self._spawn, may_be_added, self._scripts_spoke)
        self._intake = Intake(
            self._machine,
            ledger,
            backlog,
            self._attempts,
            self._agents,
            self._sandboxes,
            config,
            send=self._send,
            changed=self._heartbeats.shortly,
        )
        dispatcher = Dispatcher(
            self._machine,
            ledger,
            self._attempts,
            self._intake,
            self._directives,
            send=self._send,
            changed=self._heartbeats.shortly,
        )
        inbox = Inbox(addresses.machine_control(name), ToMachine, dispatcher.receive)
        self._link = Link(credentials, inbox, self._attempts.report_all)
        daemon.on_reconfig(self._reconfigure)

    async def run(self) -> None:
        try:
            self._cron.configure(read_scripts(self._daemon.config))
            await self._attempts.input_cache.clear()
            await adopt(self._agents, self._attempts, self._sandboxes)
            await self._cron.first_words(_FIRST_SCRIPTS_SECONDS)
            await self._steward.senses.ask_logind()
            self._steward.take_over()
            # The owner must get the machine back even while the brokers are away.
            self._spawn(self._keep_time())
            self._spawn(self._follow_logind())
            await self._link.open()
            await self._heartbeats.send()
            self._spawn(self._heartbeats.run())
            self._spawn(self._attempts.universes.keep_probing(self._universes_found))
            await self._daemon.serve()
            if self._daemon.final:
                await self._evict_all()
        finally:
            await self._close()

    def _send(self, schedd: str, report: Report) -> None:
        self._link.send(addresses.shadow_control(schedd), report)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._daemon.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _reconfigure(self, config: Config) -> None:
        scripts = read_scripts(config)
        self._machine.configure(config)  # the last step that can refuse
        self._attempts.configure(config)
        self._intake.configure(config)
        self._directives.configure(config)
        self._steward.senses.configure(config)
        self._cron.configure(scripts)
        self._steward.review()
        self._machine.publish()

    def _universes_found(self, attributes: Attributes) -> None:
        self._machine.set_universes(attributes)
        self._heartbeats.soon()

    def _scripts_spoke(self, by_slot: dict[int, Attributes]) -> None:
        self._machine.set_scripted(by_slot)
        self._heartbeats.soon()

    async def _follow_logind(self) -> None:
        while True:
            is_watched = self._machine.has_policy
            await asyncio.sleep(_LOGIND_SECONDS if is_watched else _IDLE_LOGIND_SECONDS)
            await self._steward.senses.ask_logind()

    async def _keep_time(self) -> None:
        for second in count(1):
            await asyncio.sleep(1)
            self._attempts.tick(boot_time())
            self._intake.expire()
            if second % _MEASURE_SECONDS == 0:
                self._measure()
            self._steward.tick()
            if second % BEAT_SECONDS == 0:
                self._heartbeats.keep_alive(lease_seconds(each.job) for each in self._attempts)

    def _measure(self) -> None:
        temporary.renew_link(str(self._sandboxes.folder))
        try:
            self._steward.senses.weigh_load()
            self._attempts.measure()
        except OSError as error:
            if error.errno not in SHORTAGES:
                raise
            return  # old figures cost less than a restart, which drops the inputs under way
        self._steward.senses.refresh(time.time())
        self._machine.publish()

    async def _evict_all(self) -> None:
        attempts = self._attempts
        self._machine.close()
        self._heartbeats.soon()
        for starter in attempts:
            if starter.phase != "output":  # a finished job may yet get its outputs home
                starter.vacate(_SHUTDOWN)
        await _until(lambda: all(starter.ended for starter in attempts), _LAST_VACATE_SECONDS)
        for starter in attempts:
            starter.kill(_SHUTDOWN)
        await _until(lambda: not attempts.unconfirmed(), _LAST_CONFIRM_SECONDS)

    async def _close(self) -> None:
        await self._link.close()
        await end_tasks(self._tasks)
        await self._attempts.shadows.close()
        await self._attempts.input_cache.clear()
        if self._daemon.final:
            await self._leave_nothing()
        await self._agents.close()
        self._attempts.warden.close()
        await self._redis.aclose()

    async def _leave_nothing(self) -> None:
        with contextlib.suppress(TimeoutError, *OUTAGES):
            async with asyncio.timeout(_TIDY_SECONDS):
                await withdraw(self._redis, self._machine.name)
        with contextlib.suppress(TimeoutError):  # the next startd sweeps the rest
            async with asyncio.timeout(_TIDY_SECONDS):
                await sweep(self._agents, self._sandboxes.strays(set()))
        await self._agents.shutdown()
        temporary.remove_link(str(self._sandboxes.folder))


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = boot_time() + seconds
    while not condition() and boot_time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
