"""The startd daemon: puts its parts together, runs their timers, and shuts down."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Any

from ...shared.agent.client import Agents
from ...shared.agent.types import boot_time
from ...shared.attempt.records import StopReason
from ...shared.attempt.state_machine import Kill, Vacate
from ...shared.brokers import addresses
from ...shared.brokers.amqp_link import AmqpLink, Inbox
from ...shared.brokers.credentials import BrokerUrl
from ...shared.brokers.redis_link import OUTAGES, connect_redis
from ...shared.classad import Attributes
from ...shared.collector.machines import BEAT_SECONDS, withdraw
from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.config.settings.startd import ALLOCATION_END_TIME, STARTD_NOPOOL_SHUTDOWN
from ...shared.config.settings.starter import SHARED_POOL
from ...shared.daemon.runtime import Daemon, end_tasks
from ...shared.errors import SHORTAGES, KunturError
from ...shared.job import tmpdir
from ...shared.job.execution import lease_seconds
from ...shared.protocol.client.startd import socket_path
from ...shared.protocol.reports import Report
from ..cron import Cron, read_scripts
from ..sandbox import SandboxFolder, folder_name
from ..staging.shadow_link import TransferLink
from .allocation import MachineAllocation
from .attempts import AttemptTable, adopt, remove_sandboxes
from .backlog import MachineBacklogs
from .claims import ClaimManager
from .dispatcher import MessageDispatcher, ToMachine
from .heartbeats import HeartbeatSender, HeartbeatState
from .local_requests import LocalRequestServer
from .policy import SHUTDOWN, PolicyEnforcer
from .resources.machine import ExecuteMachine
from .resources.machine_ad import may_be_added
from .slot_states import PolicyDecisions

_MEASURE_SECONDS = 10
_LOGIND_SECONDS = 2
_IDLE_LOGIND_SECONDS = 30  # while no policy depends on it
_FIRST_SCRIPTS_SECONDS = 3
_LAST_VACATE_SECONDS = 3
_LAST_CONFIRM_SECONDS = 2
_CLEAN_UP_SECONDS = 1
_POLL_SECONDS = 0.02


class Startd:
    """The daemon that represents one execute machine in the pool."""

    def __init__(self, daemon: Daemon) -> None:
        config, credentials = daemon.config, daemon.credentials
        name = credentials.name
        self._daemon = daemon
        self._tasks: set[asyncio.Task[None]] = set()
        self._sandboxes = SandboxFolder(config[pool.EXECUTE] / folder_name(name))
        is_allocated = config[ALLOCATION_END_TIME] is not None
        daemon.final |= is_allocated  # no later startd will adopt its jobs
        self._agents = Agents(
            config[pool.RUN] / "agents" / f"startd.{name}", for_machine=True, are_tied=is_allocated
        )
        self._machine = ExecuteMachine(name, config)
        self._redis = connect_redis(credentials.collector, credentials.authority)
        machine, sandboxes, send = self._machine, self._sandboxes, self._send
        backlogs, decisions = MachineBacklogs(), PolicyDecisions()
        self._heartbeats = heartbeats = HeartbeatSender(
            self._redis, machine, HeartbeatState(secrets.token_hex(8)), backlogs, boot_time
        )
        self._allocation = allocation = (
            MachineAllocation(machine, heartbeats.state, config) if is_allocated else None
        )
        shadows, end = TransferLink(credentials), allocation.end if allocation else None
        self._attempts = attempts = AttemptTable(
            machine, heartbeats, decisions, shadows, sandboxes, config, send, self._spawn, end
        )
        self._policy = policy = PolicyEnforcer(machine, heartbeats, attempts, decisions, config)
        self._claims = claims = ClaimManager(
            machine, heartbeats, backlogs, attempts, policy, self._agents, sandboxes, config, send
        )
        self._dispatcher = MessageDispatcher(heartbeats, attempts, claims, policy, config, send)
        self._run_folder = config[pool.RUN]
        self._local = LocalRequestServer(machine, attempts, policy, self._dispatcher)
        self._cron = Cron(self._spawn, may_be_added, self._advertise_cron_output)
        inbox = Inbox(addresses.machine_control(name), ToMachine, self._dispatcher.receive)
        self._link = AmqpLink(credentials, inbox, attempts.report_all)
        self._has_joined = False
        daemon.on_reconfig(self._reconfigure)

    async def run(self) -> None:
        try:
            self._cron.configure(read_scripts(self._daemon.config))
            await self._attempts.services.input_cache.load()
            self._attempts.measure_disk()
            await adopt(self._agents, self._attempts, self._claims, self._sandboxes)
            await self._cron.wait_for_first_output(_FIRST_SCRIPTS_SECONDS)
            await self._policy.inputs.ask_logind()
            self._policy.resume()
            # The owner must get the machine back even while the brokers are away.
            self._spawn(self._tick_every_second())
            self._spawn(self._poll_logind())
            if seconds := self._daemon.config[STARTD_NOPOOL_SHUTDOWN]:
                self._spawn(self._end_without_pool(seconds))
            self._spawn(self._local.serve(self._run_folder, self._daemon.config[SHARED_POOL]))
            await self._link.open()
            self._has_joined = True
            await self._heartbeats.write()
            self._spawn(self._heartbeats.run())
            self._spawn(self._attempts.services.universes.probe_forever(self._advertise_universes))
            if self._allocation:
                self._spawn(self._allocation.watch())
            await self._daemon.serve()
            if self._allocation:
                await self._evict_all(*self._allocation.leave())
            elif self._daemon.final:
                await self._evict_all(SHUTDOWN, _LAST_VACATE_SECONDS)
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
        self._claims.configure(config)
        self._dispatcher.configure(config)
        self._policy.inputs.configure(config)
        self._cron.configure(scripts)
        self._policy.review()
        self._machine.publish()

    def _advertise_universes(self, attributes: Attributes) -> None:
        self._machine.set_universes(attributes)
        self._heartbeats.send_now()

    def _advertise_cron_output(self, by_slot: dict[int, Attributes]) -> None:
        self._machine.set_cron_attributes(by_slot)
        self._heartbeats.send_now()

    async def _poll_logind(self) -> None:
        while True:
            is_watched = self._machine.has_policy
            await asyncio.sleep(_LOGIND_SECONDS if is_watched else _IDLE_LOGIND_SECONDS)
            await self._policy.inputs.ask_logind()

    async def _end_without_pool(self, seconds: int) -> None:
        alone = 0
        while alone < seconds or any(
            boot_time() < starter.lease for starter in self._attempts.unconfirmed()
        ):
            await asyncio.sleep(1)
            alone = 0 if self._link.is_ready else alone + 1
        if not self._has_joined:
            [broker, *_] = BrokerUrl.parse(self._daemon.credentials.amqp).servers
            raise KunturError(f"it could not log in to its pool at {broker} for {seconds} s")
        self._daemon.stop(final=True)

    async def _tick_every_second(self) -> None:
        for second in count(1):
            await asyncio.sleep(1)
            self._attempts.tick(boot_time())
            self._claims.tick(boot_time())
            if second % _MEASURE_SECONDS == 0:
                self._measure()
            self._policy.tick()
            if second % BEAT_SECONDS == 0:
                self._heartbeats.keep_alive(lease_seconds(each.job) for each in self._attempts)

    def _measure(self) -> None:
        tmpdir.renew_link(str(self._sandboxes.folder))
        try:
            self._policy.inputs.sample_load()
            self._attempts.measure_disk()
        except OSError as error:
            if error.errno not in SHORTAGES:
                raise
            return  # old figures cost less than a restart, which drops the inputs under way
        self._policy.inputs.refresh(time.time())
        self._machine.publish()

    async def _evict_all(self, reason: StopReason, vacate_seconds: float) -> None:
        attempts = self._attempts
        self._machine.set_closed(True)
        self._heartbeats.send_now()
        for starter in attempts:
            if not starter.state.is_finished:  # a finished job may yet get its outputs home
                starter.runner.handle(Vacate(reason))
        await _wait_until(lambda: all(starter.result for starter in attempts), vacate_seconds)
        for starter in attempts:
            starter.runner.handle(Kill(reason))
        await _wait_until(lambda: not attempts.unconfirmed(), _LAST_CONFIRM_SECONDS)

    async def _close(self) -> None:
        await self._link.close()
        await end_tasks(self._tasks)
        await self._attempts.services.shadows.close()
        if self._daemon.final:
            await self._remove_traces()
        await self._agents.close()
        self._attempts.limits.kernel.close()
        await self._redis.aclose()

    async def _remove_traces(self) -> None:
        socket_path(self._run_folder, self._machine.name).unlink(missing_ok=True)
        with contextlib.suppress(TimeoutError, *OUTAGES):
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await withdraw(self._redis, self._machine.name)
        with contextlib.suppress(TimeoutError):  # the next startd sweeps the rest
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await remove_sandboxes(self._agents, self._sandboxes.unused(set()))
        await self._agents.shutdown()
        tmpdir.remove_link(str(self._sandboxes.folder))


async def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Return when the condition holds, or the time is up."""
    deadline = boot_time() + seconds
    while not condition() and boot_time() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
