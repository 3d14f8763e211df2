"""The negotiator's I/O: it follows the collector, and runs a round whenever something changes."""

import asyncio
import gc
import time
from functools import partial

import structlog
from redis.asyncio import Redis

from ...shared.brokers import addresses, keys
from ...shared.brokers.amqp_link import Inbox, Link
from ...shared.brokers.redis_link import connect_redis, persistently
from ...shared.config import Config
from ...shared.config.settings import negotiator as settings
from ...shared.daemon.runtime import Daemon
from ...shared.protocol.accounting import AccountRequest
from ...shared.protocol.matching import Grants, Offers
from .account_desk import AccountDesk, load_accounts
from .accounts import Account
from .backlogs import RECALL_SECONDS
from .following import Follower
from .negotiation import Negotiation
from .policy import Policy
from .round_log import RoundLog

_REST_PER_TENDING = 4
_RETRY_SECONDS = 0.25  # for users who have run out of CPU time

log = structlog.get_logger()


class Negotiator:
    def __init__(
        self, daemon: Daemon, redis: Redis, epoch: int, accounts: dict[str, Account]
    ) -> None:
        self._daemon = daemon
        self._redis = redis
        self._negotiation = Negotiation(epoch, Policy.read(daemon.config), accounts)
        self._desk = AccountDesk(daemon, redis, self._negotiation.pool)
        self._is_review_due = False
        self._wake = asyncio.Event()
        self._round_done = asyncio.Event()
        inbox = Inbox(addresses.NEGOTIATOR, Grants | AccountRequest, self._receive)
        self._link = Link(daemon.credentials, inbox, on_ready=self._wake.set)
        self._follower = Follower(redis, self._negotiation, self._collector_changed)
        daemon.on_reconfig(self._reconfigure)

    async def run(self) -> None:
        following = self._follower.listen(), self._follower.apply(), self._repair()
        for duty in (*following, self._match(), self._tend()):
            self._daemon.spawn(duty)
        await self._link.open()
        await self._daemon.serve()
        await self._link.close()
        await self._desk.close()

    async def _match(self) -> None:
        rounds = RoundLog()
        retry: asyncio.TimerHandle | None = None
        while True:
            await self._wake.wait()
            self._wake.clear()
            if not self._link.is_ready:
                continue
            rounds.begin_part()
            by_schedd = self._negotiation.make_offers(time.time())
            self._send(by_schedd)
            made = sum(len(offers.offers) for offers in by_schedd.values())
            rounds.end_part(made, is_last=self._negotiation.is_round_whole)
            if not self._negotiation.is_round_whole:
                self._wake.set()
                await asyncio.sleep(0)
                continue
            if retry:
                retry.cancel()
            if self._negotiation.pool.matching_time.deferred:
                retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._wake.set)
            if self._is_review_due:
                self._finish_review()
            if self._negotiation.has_backlogs:
                self._round_done.set()

    async def _tend(self) -> None:
        """Backlogs are looked at whole, so in a large pool this lets some rounds go by."""
        loop = asyncio.get_running_loop()
        reminder: asyncio.TimerHandle | None = None
        while True:
            await self._round_done.wait()
            self._round_done.clear()
            began = time.thread_time()
            by_schedd, recalls = self._negotiation.tend_backlogs(time.time())
            self._send(by_schedd)
            for machine, recall in recalls:
                self._link.send(addresses.machine_control(machine), recall)
                log.debug("recalling", machine=machine, schedd=recall.schedd, reason=recall.reason)
            if reminder:
                reminder.cancel()
            reminder = loop.call_later(RECALL_SECONDS, self._wake.set)
            await asyncio.sleep((time.thread_time() - began) * _REST_PER_TENDING)

    def _finish_review(self) -> None:
        self._is_review_due = False
        for machine, request in self._negotiation.make_room(time.time()):
            self._link.send(addresses.machine_control(machine), request)
            about = {"schedd": request.schedd, "attempt": request.attempt}
            log.info("preempting", **about, machine=machine, reason=request.reason)
        self._send(self._negotiation.roll_call())

    def _send(self, by_schedd: dict[str, Offers]) -> None:
        for schedd, offers in by_schedd.items():
            self._link.send(addresses.schedd(schedd), offers)

    def _receive(self, sender: str, batch: list[Grants | AccountRequest]) -> None:
        if (schedd := addresses.schedd_of(sender)) is None:
            return
        for answer in batch:
            if isinstance(answer, AccountRequest):
                self._desk.take(schedd, answer)
                continue
            by_machine = self._negotiation.take_grants(schedd, answer, time.time())
            for machine, matches in by_machine.items():
                self._link.send(addresses.machine_control(machine), matches)
                for match in matches.matches:
                    about = {"job": f"{match.cluster}.{match.proc}", "attempt": match.attempt}
                    log.debug("matched", **about, machine=machine, schedd=schedd, slot=match.slot)
        self._wake.set()

    def _collector_changed(self, is_new_interval: bool) -> None:
        self._is_review_due |= is_new_interval
        self._wake.set()

    async def _repair(self) -> None:
        while True:
            await asyncio.sleep(self._daemon.config[settings.NEGOTIATOR_INTERVAL])
            self._follower.survey()
            await self._desk.save()

    def _reconfigure(self, config: Config) -> None:
        policy = Policy.read(config)
        self._negotiation.pool.configure(policy)
        self._follower.job_names = policy.job_names()
        self._wake.set()


async def _next_epoch(redis: Redis) -> int:
    """It follows the clock, lest it repeat one that Redis has forgotten and schedds have not."""
    behind = int(time.time()) - int(await redis.get(keys.NEGOTIATOR_EPOCH) or 0)
    return int(await redis.incrby(keys.NEGOTIATOR_EPOCH, max(1, behind)))


async def main(daemon: Daemon) -> None:
    # The ads of a large pool are millions of objects, which the default would walk again and again.
    gc.set_threshold(50_000, 20, 100)
    redis = connect_redis(daemon.credentials.collector, daemon.credentials.authority)
    epoch = await persistently(partial(_next_epoch, redis))
    accounts = await persistently(partial(load_accounts, redis))
    await Negotiator(daemon, redis, int(epoch), accounts).run()
