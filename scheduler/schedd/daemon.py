"""The schedd's `main`: opens the job queue, builds the other parts and runs them."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path

from redis.asyncio import Redis

from ...shared.agent.client import Agents
from ...shared.brokers.keys import QueueKeys
from ...shared.brokers.redis_link import connect_redis, persistently
from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.daemon.runtime import Daemon
from ...shared.ipc import sockets
from ...shared.protocol import shadow as shadow_protocol
from ...shared.protocol import tunnel as tunnel_protocol
from ...shared.protocol.client.request import SOCKET_NAME
from ..spool import checkpoints_folder
from ..spooled.results import ResultStores
from ..spooled.users import SpoolArea
from .attempts.checkpoint_sweeper import CheckpointSweeper
from .attempts.lookups import ResultLookups
from .attempts.reports import ReportHandler, ShadowConnection
from .local import LocalJobs
from .mail.mailer import Mailer
from .monitoring import LoadHistory
from .options import ScheddOptions
from .pools import PoolLinks
from .queue.history_limit import limit_history
from .queue.job_queue import JobQueue
from .queue.opening import open_queue
from .queue.periodic_policy import apply_periodic_policy
from .remote import OutgoingReply
from .requests.actions import ActionHandlers
from .requests.chirp import ChirpHandler
from .requests.diagnosis import DiagnosisHandlers
from .requests.events import EventHandlers
from .requests.job_output import OutputHandlers
from .requests.pool import MachineHandlers, PriorityHandlers, StatusHandlers
from .requests.queries import PageHandlers, QueryHandlers
from .requests.results import ResultHandlers
from .requests.saved_results import SavedResultHandlers
from .requests.server import RequestServer
from .requests.session import ClientAdmission
from .requests.shells import ShellHandlers
from .requests.spooling import SpoolHandlers
from .requests.submission import SubmissionHandlers
from .requests.tokens import TokenHandlers, TokenStore
from .requests.wind_down import WindDownHandlers
from .spool_keeper import SpoolKeeper
from .sweeps.manager import SweepManager
from .sweeps.slot_survey import SlotSurvey

_SHUTDOWN_SECONDS = 5

Conversation = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[None, None, None]]


class ScheddDaemon:
    """The running schedd: its parts, the callbacks between them, and its start and shutdown."""

    def __init__(self, daemon: Daemon, queue: JobQueue, queue_redis: Redis) -> None:
        self._daemon = daemon
        self._queue = queue
        self._options = ScheddOptions.read(daemon.config)
        self._wind_down = WindDownHandlers(queue.index)
        name = daemon.credentials.name
        self._run_folder = daemon.config[pool.RUN]
        options = self.options
        self._pools = pools = PoolLinks(daemon, queue, options, self._serve_relayed)
        machines = pools.machines
        self._sweeps = SweepManager(
            queue,
            pools.backlog.recall_from,
            QueueKeys(name),
            options,
            SlotSurvey(pools.collectors),
            daemon.spawn,
        )
        results = ReportHandler(queue, machines, self._sweeps)
        self._agents = Agents(self._run_folder / "agents" / "schedd")
        self._queue_redis = queue_redis
        self._shadow = shadow = ShadowConnection(queue, results)
        self._local_jobs = LocalJobs(daemon, queue, results, self._agents, options)
        self._lookups = ResultLookups(queue, shadow)
        saved = ResultStores.configured(daemon.config)
        daemon.on_reconfig(saved.configure)
        self._load = LoadHistory()
        tunnels = self._run_folder / tunnel_protocol.SOCKET_NAME
        spooled = SpoolArea.configured(daemon.config)
        daemon.on_reconfig(spooled.configure)
        self._spool = spool = SpoolKeeper(queue, spooled, shadow.logs_written)
        actions = ActionHandlers(queue, shadow, pools)
        shadow.on_chirp = ChirpHandler(actions, options, daemon.spawn).receive
        self._requests = RequestServer(
            options,
            SubmissionHandlers(name, queue, shadow, pools.home.collector, spool),
            TokenHandlers(TokenStore(self._run_folder / "logins")),
            [
                *StatusHandlers(name, queue, shadow, pools, self._load).routes(),
                *QueryHandlers(queue, shadow).routes(),
                *PageHandlers(queue).routes(),
                *actions.routes(),
                *EventHandlers(queue, queue_redis, QueueKeys(name).events).routes(),
                *OutputHandlers(queue, machines, self._local_jobs, self._agents, spooled).routes(),
                *SpoolHandlers(queue.index, spool, shadow).routes(),
                *ResultHandlers(queue, self._agents).routes(),
                *SavedResultHandlers(saved).routes(),
                *ShellHandlers(queue, self._agents, tunnels).routes(),
                *DiagnosisHandlers(queue, pools).routes(),
                *MachineHandlers(queue, pools, self._sweeps.machines).routes(),
                *PriorityHandlers(pools.home).routes(),
                *self._wind_down.routes(),
            ],
        )
        for listener in (machines, self._shadow, self._local_jobs):
            queue.on_attempt_change.append(listener.attempt_changed)
        queue.gangs.on_begin.append(machines.send)
        self._mailer = Mailer(queue, queue_redis, QueueKeys(name), daemon.config)
        daemon.on_reconfig(self._mailer.configure)
        self._checkpoint_sweeper = CheckpointSweeper(
            queue.index, queue.journal, checkpoints_folder(daemon.config)
        )
        queue.on_change.append(self._checkpoint_sweeper.job_changed)
        daemon.on_reconfig(self._reconfigure)

    def options(self) -> ScheddOptions:
        if self._wind_down.is_winding_down:
            return self._options._replace(max_running=0, max_local=0)
        return self._options

    async def run(self, users: socket.socket, admission: ClientAdmission) -> None:
        daemon, queue = self._daemon, self._queue
        await self._sweeps.restore(self._queue_redis)
        daemon.spawn(queue.history.run(queue.drop))
        await queue.finish_publishing()
        await self._local_jobs.adopt()
        queue.resume_dags()
        shadow = _listener(self._run_folder / shadow_protocol.SOCKET_NAME)
        servers = [
            await self._accept(shadow, self._shadow.serve),
            await self._accept(users, partial(self._requests.serve_user, admission)),
        ]
        await self._pools.home.join()
        tasks = [
            daemon.spawn(task)
            for task in (
                self._pools.run(),
                self._local_jobs.run(),
                self._lookups.run(),
                self._load.run(queue.index.totals, self._pools.home.collector),
                self._sweeps.run(),
                self._mailer.run(),
                self._checkpoint_sweeper.run(),
                self._spool.run(),
                limit_history(queue, self.options),
                apply_periodic_policy(queue, self.options),
            )
        ]
        await daemon.serve()
        for task in tasks:
            task.cancel()
        for server in servers:
            server.close()
        await self._pools.close()
        if daemon.final:
            (self._run_folder / SOCKET_NAME).unlink(missing_ok=True)
            await self._local_jobs.evict_all()
        await self._shut_down()

    async def _shut_down(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await self._queue.journal.stored()
        await (self._agents.shutdown() if self._daemon.final else self._agents.close())

    async def _accept(self, listener: socket.socket, converse: Conversation) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._daemon.spawn(converse(reader, writer))

        # Since Python 3.13 `start_unix_server` looks up the name that the socket was bound to,
        # which led through a descriptor that is now closed.
        return await asyncio.start_server(accept, sock=listener)

    async def _serve_relayed(self, user: str, request: bytes, reply: OutgoingReply) -> None:
        await self._requests.serve_relayed(user, request, reply)

    def _reconfigure(self, config: Config) -> None:
        self._options = ScheddOptions.read(config)
        # Jobs that were refused slots under the old MAX_JOBS_RUNNING may have them now.
        self._pools.home.advertiser.refresh_soon()


def _listener(path: Path, mode: int = 0o600) -> socket.socket:
    path.parent.mkdir(parents=True, exist_ok=True)
    return sockets.listen(path, mode)


async def main(daemon: Daemon) -> None:
    redis = connect_redis(daemon.credentials.queue, daemon.credentials.authority)
    await persistently(redis.ping)
    # Commands wait at the socket while a long queue is read, rather than find no pool.
    admission = ClientAdmission(daemon.config)
    daemon.on_reconfig(admission.configure)
    users = _listener(daemon.config[pool.RUN] / SOCKET_NAME, admission.socket_mode)
    queue = await open_queue(daemon, redis)
    await ScheddDaemon(daemon, queue, redis).run(users, admission)
