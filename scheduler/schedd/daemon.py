"""Putting the schedd's parts together."""

import asyncio
import contextlib
import gc
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path

from redis.asyncio import Redis

from ...shared.agent.client import Agents
from ...shared.brokers import addresses
from ...shared.brokers.amqp_link import Inbox, Link
from ...shared.brokers.keys import QueueKeys
from ...shared.brokers.redis_link import OUTAGES, connect_redis, persistently
from ...shared.client import requests as client_requests
from ...shared.collector.schedds import withdraw_schedd
from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.daemon.runtime import Daemon
from ...shared.local import sockets
from ...shared.protocol import shadow as shadow_protocol
from ...shared.protocol.matching import Offers
from .advertiser import Advertiser
from .clerk import Clerk
from .demand import DemandIndex
from .dispatch import Dispatcher
from .leases import LeaseWatch
from .local_jobs import LocalJobs
from .machine_link import MachineLink
from .mail.mailer import Mailer
from .options import Options
from .periodic import apply_periodic_policy
from .queue import Queue
from .remote.answering import Reply
from .remote.relay import Relay
from .requests.server import serve_stranger, serve_user
from .requests.session import Services
from .results import Results
from .shadow_link import ShadowLink
from .storage.history import History
from .storage.history_file import HistoryFile
from .storage.journal import Journal
from .storage.layout import Layout
from .storage.loading import read_clusters, take_over

_PARTING_SECONDS = 5

Conversation = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[None, None, None]]


class Schedd:
    def __init__(self, daemon: Daemon, clerk: Clerk, queue_redis: Redis) -> None:
        self._daemon = daemon
        self._clerk = clerk
        self._options = Options.read(daemon.config)
        self._name = name = daemon.credentials.name
        self._run_folder = daemon.config[pool.RUN]
        self._collector = connect_redis(daemon.credentials.collector, daemon.credentials.authority)
        self._link = Link(daemon.credentials, Inbox(addresses.schedd(name), Offers, self._receive))
        options = self.options
        self._dispatcher = Dispatcher(
            clerk, options, partial(self._link.send, addresses.NEGOTIATOR)
        )
        machines = MachineLink(self._link, clerk.journal)
        results = Results(clerk, machines, options)
        self._agents = Agents(self._run_folder / "agents" / "schedd")
        self._leases = LeaseWatch(name, clerk, self._collector, machines, options)
        self._services = Services(
            keys=QueueKeys(name),
            options=options,
            clerk=clerk,
            advertiser=Advertiser(name, clerk, self._collector, options),
            shadow=ShadowLink(clerk, results),
            machines=machines,
            local_jobs=LocalJobs(daemon, clerk, results, self._agents, options),
            queue_redis=queue_redis,
            collector=self._collector,
            relay=Relay(daemon.credentials, self._collector, self._serve_stranger),
        )
        for listener in (machines, self._services.shadow, self._services.local_jobs):
            clerk.on_attempt_change.append(listener.attempt_changed)
        self._mailer = Mailer(clerk, queue_redis, QueueKeys(name), daemon.config)
        daemon.on_reconfig(self._mailer.configure)
        daemon.on_reconfig(self._reconfigure)

    def options(self) -> Options:
        return self._options

    async def run(self) -> None:
        daemon, clerk, services = self._daemon, self._clerk, self._services
        daemon.spawn(clerk.journal.run())
        daemon.spawn(clerk.history.run(clerk.drop))
        await services.local_jobs.adopt()
        users_socket = self._run_folder / client_requests.SOCKET_NAME
        servers = [
            await self._listen(
                self._run_folder / shadow_protocol.SOCKET_NAME, services.shadow.serve
            ),
            await self._listen(users_socket, partial(serve_user, services)),
        ]
        await self._link.open()
        await persistently(services.advertiser.advertise)
        duties = [
            daemon.spawn(duty)
            for duty in (
                services.relay.link.open(),
                services.advertiser.run(),
                services.advertiser.follow_significant_names(),
                services.local_jobs.run(),
                self._mailer.run(),
                self._leases.run(),
                apply_periodic_policy(clerk, self.options),
            )
        ]
        await daemon.serve()
        for duty in duties:
            duty.cancel()
        for server in servers:
            server.close()
        await asyncio.gather(self._link.close(), services.relay.link.close())
        if daemon.final:
            users_socket.unlink(missing_ok=True)
            await services.local_jobs.evict_all()
        await self._part()

    async def _part(self) -> None:
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_PARTING_SECONDS):
                await self._clerk.journal.stored()
                await withdraw_schedd(self._collector, self._name)
        await (self._agents.shutdown() if self._daemon.final else self._agents.close())

    async def _listen(self, path: Path, converse: Conversation) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._daemon.spawn(converse(reader, writer))

        path.parent.mkdir(parents=True, exist_ok=True)
        return await asyncio.start_unix_server(accept, sock=sockets.listen(path))

    async def _serve_stranger(self, user: str, request: bytes, reply: Reply) -> None:
        await serve_stranger(self._services, user, request, reply)

    def _receive(self, sender: str, batch: list[Offers]) -> None:
        if sender == addresses.NEGOTIATOR_ACCOUNT:
            for offers in batch:
                self._dispatcher.answer(offers)

    def _reconfigure(self, config: Config) -> None:
        self._options = Options.read(config)


async def main(daemon: Daemon) -> None:
    redis = connect_redis(daemon.credentials.queue, daemon.credentials.authority)
    clerk = await _open_queue(daemon, redis)
    await Schedd(daemon, clerk, redis).run()


async def _open_queue(daemon: Daemon, redis: Redis) -> Clerk:
    # Jobs are many and long-lived: the default collector would walk them all, again and again.
    gc.set_threshold(50_000, 20, 100)
    keys = QueueKeys(daemon.credentials.name)
    file = HistoryFile(daemon.config[pool.SPOOL] / "history.sqlite")
    takeover = await take_over(redis, keys)
    takeover = takeover._replace(last_cluster=max(takeover.last_cluster, file.last_cluster()))
    journal = Journal(redis, keys, takeover.epoch, takeover.last_event)
    queue = Queue(DemandIndex(takeover.epoch))
    address = f"<{daemon.config[pool.FULL_HOSTNAME]}>"
    clerk = Clerk(queue, History(file, journal), journal, Layout(keys), takeover, address)
    async for cluster, jobs in read_clusters(redis, keys, takeover.sizes):
        clerk.restore(cluster, jobs)
    for cluster_id, size in takeover.staged.items():
        clerk.abandon_staged(cluster_id, size)
    return clerk
