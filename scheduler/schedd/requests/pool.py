"""Handles the requests about the pool: its schedds, its machines and its users' priorities."""

import asyncio
import json
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os.path import basename

import msgspec
import structlog

from ....shared.brokers import addresses, keys
from ....shared.classad import Attributes, ClassAd, is_true, literal
from ....shared.collector import machines
from ....shared.collector.schedds import read_schedd_ads, read_submitter_ads
from ....shared.collector.sources import read_sources
from ....shared.job.sweeps import SET_ASIDE
from ....shared.protocol.accounting import AccountAnswer, AccountRequest
from ....shared.protocol.client.diagnosis import GetMatchOutlooks, MatchOutlook
from ....shared.protocol.client.pool import (
    AdKind,
    CancelMachineDrain,
    DrainMachine,
    EditAccount,
    EndQuarantine,
    GetAccounts,
    GetCommitError,
    GetMetrics,
    GetScheddInfo,
    GetStuckLogs,
    GetWorkerSources,
    LocateSchedd,
    QueryAds,
    QuerySlots,
    Reschedule,
    ScheddInfo,
    VacateMachine,
    WorkerSource,
)
from ....shared.protocol.client.web import GetOverview, Overview
from ....shared.protocol.orders import AdminOrder, CancelDrain, Drain, VacateSlots
from ...flock import HOME, locate_machine, machine_in, pool_name
from ..attempts.reports import ShadowConnection
from ..monitoring import LoadHistory, exposition
from ..pacing import in_turns
from ..pool_metrics import PoolGauges
from ..pools import PoolLink, PoolLinks
from ..queue.job_queue import JobQueue
from ..sweeps.quarantine import MachineQuarantines
from .job_checks import parse_expression
from .session import RequestError, Routes, Session
from .slots import send_slots
from .visibility import AdSender

_SHADOW_SECONDS = 5  # longer than the shadow takes to find a log stuck


@dataclass
class StatusHandlers:
    """Names and locates schedds, and tells a waiting command why it has to wait."""

    name: str
    queue: JobQueue
    shadow: ShadowConnection
    pools: PoolLinks
    load: LoadHistory

    def routes(self) -> Routes:
        return [
            GetScheddInfo.handled_by(self.info),
            LocateSchedd.handled_by(self.locate),
            Reschedule.handled_by(self.reschedule),
            GetOverview.handled_by(self.overview),
            GetCommitError.handled_by(self.commit_error),
            GetStuckLogs.handled_by(self.stuck_logs),
        ]

    async def info(self, session: Session, _: GetScheddInfo) -> ScheddInfo:
        return ScheddInfo(self.name, self.queue.address, session.user, session.is_superuser)

    async def locate(self, session: Session, request: LocateSchedd) -> None:
        name, pool, flocked = request.name, request.pool, self.pools.flocked
        session.remote = None
        session.flock = flocked.get(pool_name(pool or ""))
        if session.flock:
            await session.flock.check_reachable()
            session.remote = await session.flock.relay.find(name) if name else None
        elif pool and pool_name(pool) not in session.options().pool_names:
            others = f" and flocks to {', '.join(sorted(flocked))}" if flocked else ""
            raise RequestError(
                f"Can't find address for pool {pool}: this host belongs to another{others}."
            )
        elif name and name.lower() not in (self.name.lower(), self.name.partition(".")[0].lower()):
            session.remote = await self.pools.home.relay.find(name)

    async def reschedule(self, _session: Session, _: Reschedule) -> None:
        self.pools.home.advertiser.refresh_soon()

    async def overview(self, _: Session, request: GetOverview) -> Overview:
        index = self.queue.index
        by_pool: Counter[str] = Counter()
        for machine, jobs in index.on_machine.items():
            by_pool[locate_machine(machine)[0]] += len(jobs)
        return Overview(
            {owner: dict(+counts) for owner, counts in index.counts.items() if counts.total()},
            {name: by_pool[name] for name in self.pools.flocked},
            self.load.since(time.time() - request.seconds),
        )

    async def commit_error(self, _session: Session, _: GetCommitError) -> str:
        error = self.queue.journal.commit_error
        return error and f"The schedd cannot store the queue in Redis, and keeps trying: {error}"

    async def stuck_logs(self, session: Session, request: GetStuckLogs) -> list[tuple[str, str]]:
        paths, can_commit = request.paths, not self.queue.journal.commit_error
        if can_commit and not await self.shadow.logs_written(_SHADOW_SECONDS):
            return [(p, "the shadow, which writes event logs, does not answer") for p in paths]
        names = set(map(basename, paths))
        return [
            (path, reason)
            for (owner, path), reason in self.shadow.stuck_logs.items()
            if path in paths or (owner == session.user and basename(path) in names)
        ]


log = structlog.get_logger()


@dataclass
class MachineHandlers:
    """Reads the collector for condor_status, and passes drains and vacates on to machines."""

    queue: JobQueue
    pools: PoolLinks
    quarantines: MachineQuarantines

    def routes(self) -> Routes:
        return [
            QueryAds.handled_by(self.query_ads),
            QuerySlots.handled_by(self.query_slots),
            GetWorkerSources.handled_by(self.worker_sources),
            GetMetrics.handled_by(self.metrics),
            DrainMachine.handled_by(self.drain),
            CancelMachineDrain.handled_by(self.cancel_drain),
            VacateMachine.handled_by(self.vacate),
            EndQuarantine.handled_by(self.end_quarantine),
        ]

    async def query_ads(self, session: Session, request: QueryAds) -> None:
        constraint = parse_expression(request.constraint or "true", "The constraint")
        sender = AdSender(session, request)
        async for ads in self._read_ads(session, request.kind, request.hosts):
            async for ad in in_turns(ads):
                if is_true(constraint.evaluate(ad)):
                    await sender.add(ad)
        await sender.flush()

    async def query_slots(self, session: Session, request: QuerySlots) -> None:
        await send_slots(session, request, self._read_machines(session, request.hosts))

    async def worker_sources(self, session: Session, _: GetWorkerSources) -> list[WorkerSource]:
        found = [] if session.flock else await read_sources(self.pools.home.collector)
        return [WorkerSource(each.name, each.state, each.text, each.slot) for each in found]

    async def metrics(self, session: Session, _: GetMetrics) -> bytes:
        gauges, pool = PoolGauges(), session.flock or self.pools.home
        gauges.add("broker_up", pool.link.is_ready, "rabbitmq")
        await asyncio.gather(
            gauges.read_redis(pool.collector), gauges.read_certificates(pool.credentials)
        )
        gauges.add("history_bytes", (await self.queue.history.size())[0])
        return exposition(self.queue.index.counts, gauges.families())

    async def drain(self, session: Session, request: DrainMachine) -> str:
        reason = request.reason or f"by user {session.user}"
        order = partial(Drain, speed=request.speed, reason=reason, then=request.then)
        return str(await self._send_order(session, request.machine, order))

    async def cancel_drain(self, session: Session, request: CancelMachineDrain) -> None:
        await self._send_order(
            session, request.machine, partial(CancelDrain, drain=request.drain_id)
        )

    async def vacate(self, session: Session, request: VacateMachine) -> None:
        order = partial(VacateSlots, slots=request.slots, at_once=request.at_once)
        await self._send_order(session, request.machine, order)

    async def end_quarantine(self, session: Session, request: EndQuarantine) -> None:
        machine = request.machine
        if not self.quarantines.end(machine, None if session.is_superuser else session.user):
            if self.quarantines.quarantines(machine):
                raise RequestError(
                    f"{machine} is not set aside for you alone, so only a user in "
                    "QUEUE_SUPER_USERS may take it back."
                )
            raise RequestError(f"{machine} is not set aside.")
        log.info("taking_back", machine=machine, user=session.user)
        await self.queue.journal.stored()

    async def _send_order(
        self, session: Session, machine: str, make: Callable[[int, str], AdminOrder]
    ) -> int:
        """Send the order that `make` gives for a number and an incarnation; return the number."""
        if not session.is_superuser:
            raise RequestError("Only a user in QUEUE_SUPER_USERS may give orders to machines.")
        if session.flock:
            raise RequestError("The machines of another pool take orders only from its own hosts.")
        heartbeat = (await machines.read_heartbeats(self.pools.home.collector, [machine])).get(
            machine
        )
        if heartbeat is None:
            raise RequestError(f"unknown host {machine}")
        order = make(self.pools.machines.new_request(), heartbeat.incarnation)
        log.info("directing", machine=machine, kind=type(order).__name__, user=session.user)
        if error := (await self.pools.machines.ask(machine, order)).error:
            raise RequestError(f"{machine} refuses: {error}.")
        return order.request

    async def _read_ads(
        self, session: Session, kind: AdKind, hosts: Sequence[str] = ()
    ) -> AsyncIterator[list[ClassAd]]:
        """Yield the collector's ads a few at a time, so that a large pool is never held whole."""
        if kind == "slots":
            async for machine, slots in self._read_machines(session, hosts):
                shared = ClassAd(machine)
                yield [ClassAd(slot, shared) for slot in slots]
            return
        await self.pools.home.advertiser.advertise()
        read = read_schedd_ads if kind == "schedds" else read_submitter_ads
        yield [ClassAd(ad) for ad in await read((session.flock or self.pools.home).collector)]

    async def _read_machines(
        self, session: Session, hosts: Sequence[str]
    ) -> AsyncIterator[tuple[Attributes, list[Attributes]]]:
        """Yield each machine's ad, and its slots."""
        collector = (session.flock or self.pools.home).collector
        wanted = tuple(f"{host.lower()}." for host in hosts) or ""
        enrolled = await machines.enrolled_machines(collector)
        names = (name for name in enrolled if f"{name.lower()}.".startswith(wanted))
        async for machine in machines.each_machine(collector, names):
            yield self._machine_ad(session, machine), machine.heartbeat.slots

    def _machine_ad(self, session: Session, machine: machines.AdvertisedMachine) -> Attributes:
        ad = machine.ad
        if (key := SET_ASIDE.lower()) in map(str.lower, ad):
            ad = {name: text for name, text in ad.items() if name.lower() != key}
        name = machine_in(session.flock.name if session.flock else HOME, machine.name)
        if quarantines := self.quarantines.quarantines(name):
            ad[SET_ASIDE] = literal([each.as_ad() for each in quarantines])
        return ad


_TIMEOUT_SECONDS = 30
_OUTLOOK_TIMEOUT_SECONDS = 5  # `kuntur why` can report that the negotiator is silent
_FIRST_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.25
_REPEAT_SECONDS = 5


@dataclass
class PriorityHandlers:
    """Sends a request to the negotiator through RabbitMQ, and polls Redis for its answer."""

    home: PoolLink

    def routes(self) -> Routes:
        return [
            GetAccounts.handled_by(self.accounts),
            EditAccount.handled_by(self.edit_account),
            GetMatchOutlooks.handled_by(self.outlooks),
        ]

    async def accounts(self, session: Session, _: GetAccounts) -> list[Attributes]:
        return (await self._ask(session, AccountRequest(secrets.token_hex(16)))).ads

    async def edit_account(self, session: Session, request: EditAccount) -> None:
        if session.flock or not session.is_superuser:
            raise RequestError(
                "Only the pool's own QUEUE_SUPER_USERS may change priorities and usage."
            )
        edit, name, value = request.edit, request.name, request.value
        log.info("account_edit_asked", edit=edit, submitter=name, value=value, user=session.user)
        await self._ask(session, AccountRequest(secrets.token_hex(16), edit, name, value))

    async def outlooks(
        self, session: Session, request: GetMatchOutlooks
    ) -> dict[str, MatchOutlook]:
        question = AccountRequest(secrets.token_hex(16), autoclusters=list(request.groups))
        return (await self._ask(session, question, _OUTLOOK_TIMEOUT_SECONDS)).outlooks

    async def _ask(
        self, session: Session, request: AccountRequest, seconds: float = _TIMEOUT_SECONDS
    ) -> AccountAnswer:
        pool = session.flock or self.home
        deadline, pause = time.monotonic() + seconds, _FIRST_POLL_SECONDS
        send_at = 0.0
        while not (text := await pool.collector.get(keys.negotiator_answer(request.token))):
            now = time.monotonic()
            if now > deadline:
                late = " The change may yet be made when it is back." if request.edit else ""
                raise RequestError(f"The negotiator does not answer.{late}")
            # An edit is sent once: a late repeat could undo a newer one.
            if now >= send_at and pool.link.is_ready:
                pool.link.send(addresses.NEGOTIATOR, request)
                send_at = deadline if request.edit else now + _REPEAT_SECONDS
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_POLL_SECONDS)
        answer = msgspec.convert(json.loads(text), AccountAnswer)
        if answer.error:
            raise RequestError(answer.error)
        return answer
