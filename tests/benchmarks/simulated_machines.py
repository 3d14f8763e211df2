"""Machines that run nothing, but speak to the real brokers as startds do.

Their slots, admission and heartbeats are the startd's own code, and each has its own keys
and queues. They share one process and its connections. Their jobs report as old ones do: once
in each STARTER_UPDATE_INTERVAL.
"""

import asyncio
import itertools
import random
import time
from functools import partial

import pika
from campus_site import POLICIES
from pika.adapters.asyncio_connection import AsyncioConnection
from redis.asyncio import BlockingConnectionPool, Redis

from kuntur.shared.brokers import addresses
from kuntur.shared.brokers.amqp_link import amqp_parameters
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.collector.machines import BEAT_SECONDS
from kuntur.shared.config import config_from_text
from kuntur.shared.config.settings.starter import STARTER_UPDATE_INTERVAL
from kuntur.shared.ipc.packing import pack, unpack
from kuntur.shared.job.execution import lease_seconds
from kuntur.shared.protocol.codec import batch_from_plain, batch_to_plain
from kuntur.shared.protocol.matching import Matches, Preempt
from kuntur.shared.protocol.orders import ConfirmEnded, Order, RenewLeases
from kuntur.shared.protocol.reports import Ended, Exit, Progress, Start, Usage
from kuntur.worker.startd.backlog import MachineBacklogs
from kuntur.worker.startd.claims import admit
from kuntur.worker.startd.dispatcher import ToMachine
from kuntur.worker.startd.heartbeats import HeartbeatSender, HeartbeatState
from kuntur.worker.startd.resources.layout import ConfiguredSlot
from kuntur.worker.startd.resources.machine import ExecuteMachine
from kuntur.worker.startd.resources.machine_ad import literals
from kuntur.worker.startd.resources.slots import SlotTable, claim_attributes

_REDIS_CONNECTIONS = 32
_BEATS_PER_MEASUREMENT = 5
_SLICES = 40  # of the fleet, which take turns within a beat


class SimulatedMachine:
    def __init__(self, hardware, model, fleet):
        self.name, self.revision = hardware.name, 0
        self.ad = ClassAd(model.ad.own() | literals(hardware.attributes))
        self.slots = SlotTable(self.name)
        self._resources = hardware.resources
        self.beats = HeartbeatState(f"{random.getrandbits(64):016x}")
        self.heartbeats = HeartbeatSender(
            fleet.redis, self, self.beats, MachineBacklogs(), time.monotonic
        )
        self.running = {}  # by schedd and attempt: its job, claim and start
        self.starts = []  # when each job began
        self.freed = 0.0  # when a slot last became free
        self._fleet = fleet
        self._beats = itertools.count(random.randrange(_BEATS_PER_MEASUREMENT))
        self.arrange(partitionable=False)
        self._measure()

    def arrange(self, partitionable):
        self.slots.arrange(
            self._resources, [ConfiguredSlot(1, 1, partitionable, self._resources)], {}, _now()
        )
        self.starts.clear()
        self.revision += 1
        self.heartbeats.send_now()

    def keep_time(self):
        if next(self._beats) % _BEATS_PER_MEASUREMENT == 0:
            self._measure()
        for (schedd, attempt), (_, _, start) in self.running.items():
            if random.random() < BEAT_SECONDS / self._fleet.report_seconds:
                self._report(schedd, Progress(attempt, "running", start, _usage(start)))
        self.heartbeats.keep_alive(lease_seconds(job) for job, _, _ in self.running.values())

    def finish(self, schedd, attempt, outcome="exited"):
        if (schedd, attempt) in self.running:
            start = self.running[schedd, attempt][2]
            status = Exit(code=0) if outcome == "exited" else None
            self._report(schedd, Ended(attempt, outcome, "", start, status, _usage(start)))

    def receive(self, _channel, _method, properties, body):
        schedd = addresses.schedd_of(properties.user_id)
        for message in batch_from_plain(unpack(body), ToMachine):
            match message:
                case Matches():
                    for match in message.matches:
                        self._begin(message, match)
                    self.heartbeats.send_soon()
                case RenewLeases():
                    self._fleet.renewals += 1
                    if self.beats.raise_mark(schedd, message.fence):
                        self.heartbeats.send_soon()
                case ConfirmEnded():
                    self._release(schedd, message.attempts)
                case Preempt():
                    self.finish(message.schedd, message.attempt, "evicted")
                case Order(desired="vacate" | "kill"):
                    self.finish(schedd, message.attempt, "evicted")

    def _begin(self, batch, match):
        schedd, job = batch.schedd, ClassAd(match.ad, ClassAd(batch.clusters[match.cluster]))
        slot = ClassAd(self.slots.free_ad(match.slot), self.ad)
        beat_sent = self.beats.sent_at(batch.incarnation, match.beat)
        is_in_time = self.beats.raise_mark(schedd, match.attempt)
        answer = admit(job, slot, beat_sent, time.monotonic()) if is_in_time else "it came too late"
        if isinstance(answer, str):
            self._fleet.refusals.append(answer)
            self._report(schedd, Ended(match.attempt, "refused", answer))
            return
        claim = self.slots.carve(match.slot, answer.resources, _now())
        self.slots.occupy(claim, claim_attributes(schedd, match.attempt, job, claim.since))
        self.slots.annotate(claim.name, {"CurrentRank": literal(slot.real("Rank", target=job))})
        start = Start(time.time(), claim.name, f"/scratch/{match.attempt}", claim.resources)
        self.running[schedd, match.attempt] = job, claim, start
        self.beats.hold(schedd, match.attempt)
        self.starts.append(start.time)
        self._report(schedd, Progress(match.attempt, "running", start, Usage()))

    def _release(self, schedd, attempts):
        for attempt in attempts:
            self.beats.raise_mark(schedd, attempt)
            if held := self.running.pop((schedd, attempt), None):
                self.beats.release(schedd, attempt)
                self.slots.release(held[1], _now())
                self.freed = time.time()
        self.heartbeats.send_now()

    def _measure(self):
        load = round(random.uniform(0, 0.25), 2)
        self.ad.update(literals({"LoadAvg": load, "TotalLoadAvg": load + len(self.running)}))
        self.slots.annotate(self.slots.name_of(1), {"LoadAvg": literal(load)})
        for _, claim, start in self.running.values():
            kib, cores = random.randrange(10**5, 4 * 10**5), round(random.uniform(0.8, 1), 2)
            facts = {
                **dict.fromkeys(("LoadAvg", "CondorLoadAvg", "CpusUsage"), cores),
                **dict.fromkeys(("ImageSize", "ResidentSetSize", "DiskUsage"), kib),
                **dict.fromkeys(("TotalJobSuspendTime", "RetirementTimeRemaining"), 0),
                "MemoryUsage": kib // 1024,
                "TotalJobRunTime": int(time.time() - start.time),
            }
            self.slots.annotate(claim.name, literals(facts))
        self.revision += 1

    def _report(self, schedd, report):
        sender = pika.BasicProperties(user_id=addresses.machine_account(self.name))
        body = pack(batch_to_plain([report]))
        self._fleet.channel.basic_publish(*addresses.shadow_control(schedd), body, sender)


def machine_models(folder):
    """A real machine for each policy, whose ad the simulated ones copy."""
    return {
        name: ExecuteMachine("model", config_from_text(f"EXECUTE = {folder}\n{text}\n"))
        for name, (text, _) in POLICIES.items()
    }


class Fleet:
    """`credentials` may read every machine's queue, and publish in its name."""

    def __init__(self, site, credentials, folder):
        pool = BlockingConnectionPool.from_url(
            credentials.collector, max_connections=_REDIS_CONNECTIONS, timeout=None, protocol=2
        )
        self.redis = Redis.from_pool(pool)
        self.report_seconds = config_from_text()[STARTER_UPDATE_INTERVAL]
        self.refusals = []
        self.renewals = 0
        models = machine_models(folder)
        self.machines = [SimulatedMachine(each, models[each.policy], self) for each in site]
        self._credentials = credentials

    async def __aenter__(self):
        [server] = amqp_parameters(self._credentials.amqp)
        loop = asyncio.get_running_loop()
        self._connection = await _called_back(
            lambda done: AsyncioConnection(server, done, custom_ioloop=loop)
        )
        self.channel = await _called_back(lambda done: self._connection.channel(None, done))
        self._tasks = [asyncio.create_task(self._keep_time())]
        for machine in self.machines:
            queue = addresses.machine_control(machine.name).queue
            consume = partial(self.channel.basic_consume, queue, machine.receive, True, True)
            await _called_back(lambda done, consume=consume: consume(callback=done))
            self._tasks.append(asyncio.create_task(machine.heartbeats.run()))
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=BEAT_SECONDS)
        await self.redis.aclose()

    @property
    def running(self):
        return sum(len(machine.running) for machine in self.machines)

    async def _keep_time(self):
        due = time.monotonic()
        for part in itertools.cycle(range(_SLICES)):
            due = max(due + BEAT_SECONDS / _SLICES, time.monotonic())
            await asyncio.sleep(due - time.monotonic())
            for machine in self.machines[part::_SLICES]:
                machine.keep_time()


async def _called_back(begin):
    result = asyncio.get_running_loop().create_future()
    begin(result.set_result)
    return await result


def _usage(start):
    seconds = time.time() - start.time
    return Usage(seconds, user_cpu=seconds, peak_memory_kib=100_000, disk_kib=1000, processes=1)


def _now():
    return int(time.time())
