"""Putting the schedd's parts together."""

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
from ...shared.client import requests as client_requests
from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.daemon.runtime import Daemon
from ...shared.local import sockets
from ...shared.protocol import shadow as shadow_protocol
from ..checkpoint_files import checkpoints_folder
from .checkpoint_sweeper import CheckpointSweeper
from .clerk import Clerk
from .event_feed import EventFeed
from .healing.healer import Healer
from .healing.survey import Survey
from .local_jobs import LocalJobs
from .logins import Logins
from .mail.mailer import Mailer
from .options import Options
from .periodic import apply_periodic_policy
from .pools.pools import Pools
from .remote.answering import Reply
from .requests.gate import Gate
from .requests.server import serve_stranger, serve_user
from .requests.session import Services
from .results import Results
from .shadow_link import ShadowLink
from .storage.opening import open_queue
from .trend import Trend

_PARTING_SECONDS = 5

Conversation = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[None, None, None]]


class Schedd:
    def __init__(self, daemon: Daemon, clerk: Clerk, queue_redis: Redis) -> None:
        self._daemon = daemon
        self._clerk = clerk
        self._options = Options.read(daemon.config)
        name = daemon.credentials.name
        self._run_folder = daemon.config[pool.RUN]
        options = self.options
        self._pools = pools = Pools(daemon, clerk, options, self._serve_stranger)
        machines = pools.machines
        self._healer = Healer(
            clerk, pools.backlog, QueueKeys(name), options, Survey(pools.collectors), daemon.spawn
        )
        results = Results(clerk, machines, self._healer)
        self._agents = Agents(self._run_folder / "agents" / "schedd")
        self._services = Services(
            keys=QueueKeys(name),
            options=options,
            clerk=clerk,
            advertiser=pools.home.advertiser,
            shadow=ShadowLink(clerk, results),
            machines=machines,
            local_jobs=LocalJobs(daemon, clerk, results, self._agents, options),
            queue_redis=queue_redis,
            feed=EventFeed(queue_redis, QueueKeys(name).events),
            collector=pools.home.collector,
            pools=pools,
            bad_machines=self._healer.machines,
            agents=self._agents,
            logins=Logins(self._run_folder / "logins"),
            trend=Trend(),
        )
        for listener in (machines, self._services.shadow, self._services.local_jobs):
            clerk.on_attempt_change.append(listener.attempt_changed)
        clerk.gangs.on_begin.append(machines.send)
        self._mailer = Mailer(clerk, queue_redis, QueueKeys(name), daemon.config)
        daemon.on_reconfig(self._mailer.configure)
        self._sweeper = CheckpointSweeper(clerk, checkpoints_folder(daemon.config))
        daemon.on_reconfig(self._reconfigure)

    def options(self) -> Options:
        return self._options

    async def run(self, users: socket.socket, gate: Gate) -> None:
        daemon, clerk, services = self._daemon, self._clerk, self._services
        await self._healer.restore(services.queue_redis)
        daemon.spawn(clerk.history.run(clerk.drop))
        await clerk.intake.finish_publishing()
        await services.local_jobs.adopt()
        clerk.resume_dags()
        shadow = _listener(self._run_folder / shadow_protocol.SOCKET_NAME)
        servers = [
            await self._accept(shadow, services.shadow.serve),
            await self._accept(users, partial(serve_user, services, gate)),
        ]
        await self._pools.home.join()
        duties = [
            daemon.spawn(duty)
            for duty in (
                self._pools.run(),
                services.local_jobs.run(),
                services.trend.run(clerk.queue, services.collector),
                self._healer.run(),
                self._mailer.run(),
                self._sweeper.run(),
                apply_periodic_policy(clerk, self.options),
            )
        ]
        await daemon.serve()
        for duty in duties:
            duty.cancel()
        for server in servers:
            server.close()
        await self._pools.close()
        if daemon.final:
            (self._run_folder / client_requests.SOCKET_NAME).unlink(missing_ok=True)
            await services.local_jobs.evict_all()
        await self._part()

    async def _part(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                await self._clerk.journal.stored()
        await (self._agents.shutdown() if self._daemon.final else self._agents.close())

    async def _accept(self, listener: socket.socket, converse: Conversation) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._daemon.spawn(converse(reader, writer))

        # Since Python 3.13 `start_unix_server` looks up the name that the socket was bound to,
        # which led through a descriptor that is now closed.
        return await asyncio.start_server(accept, sock=listener)

    async def _serve_stranger(self, user: str, request: bytes, reply: Reply) -> None:
        await serve_stranger(self._services, user, request, reply)

    def _reconfigure(self, config: Config) -> None:
        self._options = Options.read(config)


def _listener(path: Path, mode: int = 0o600) -> socket.socket:
    path.parent.mkdir(parents=True, exist_ok=True)
    return sockets.listen(path, mode)


async def main(daemon: Daemon) -> None:
    redis = connect_redis(daemon.credentials.queue, daemon.credentials.authority)
    await persistently(redis.ping)
    # Commands wait at the socket while a long queue is read, rather than find no pool.
    gate = Gate(daemon.config)
    daemon.on_reconfig(gate.configure)
    users = _listener(daemon.config[pool.RUN] / client_requests.SOCKET_NAME, gate.socket_mode)
    clerk = await open_queue(daemon, redis)
    await Schedd(daemon, clerk, redis).run(users, gate)
