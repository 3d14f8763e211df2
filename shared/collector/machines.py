"""Machines' ads and heartbeats. Machines are not trusted, so what they write is checked here."""

import json
import math
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import msgspec
import structlog
from redis.asyncio import Redis
from redis.exceptions import NoPermissionError

from ..brokers import keys
from ..brokers.keys import MachineKeys
from ..classad import Attributes
from ..ipc.packing import packable

MAX_HEARTBEAT_CHARACTERS = 2**21
MAX_AD_CHARACTERS = 2**18
_END_SECONDS = 3600  # so that a schedd that is down meanwhile still hears of it
_PER_READ = 100  # machines: a large pool read at once would stall both Redis and the reader

log = structlog.get_logger()


class HeldAttempts(msgspec.Struct):
    """What a machine has of one schedd's attempts."""

    mark: int  # the highest number seen; matches at or below it are refused from now on
    attempts: list[int]  # accepted and not yet confirmed


class BacklogRequest(msgspec.Struct):
    """One of a machine's backlogs of short jobs, and the size that it asks for."""

    schedd: str
    group: str  # its name, from `Match.backlog`
    slot: str  # a configured one that they have run in
    waiting: int
    size: int  # that it would like


class Heartbeat(msgspec.Struct):
    """What a machine publishes every few seconds, and at once after a change."""

    incarnation: str  # new with each start of the startd
    beat: int  # counts up within an incarnation
    revision: int  # of the machine's ad; counts up when that is rewritten
    slots: list[Attributes]  # chained to the machine's ad, each is a slot's whole ad
    schedds: dict[str, HeldAttempts]
    backlogs: list[BacklogRequest] = msgspec.field(default_factory=list, name="appetites")


_HEARTBEAT = msgspec.json.Decoder(Heartbeat)


class AdvertisedMachine(NamedTuple):
    """A machine as the collector has it."""

    name: str
    ad: Attributes
    heartbeat: Heartbeat


async def advertise(
    redis: Redis, name: str, heartbeat: Heartbeat, ad: Attributes | None, lifetime: int
) -> None:
    """Publish a heartbeat, with `ad` if that changed or may have expired."""
    machine = MachineKeys(name)
    text = json.dumps(msgspec.to_builtins(heartbeat))
    async with redis.pipeline(transaction=ad is not None) as commands:
        if ad is not None:
            commands.delete(machine.ad)
            commands.hset(machine.ad, items=[part for pair in ad.items() for part in pair])
            commands.expire(machine.ad, lifetime)
        commands.set(machine.heartbeat, text, ex=lifetime)
        commands.publish(machine.heartbeat, text)
        await commands.execute()


async def count_machines(redis: Redis) -> int:
    """Count the enrolled machines. 0 for an account from before machines could ask."""
    try:
        return int(await redis.scard(keys.MACHINES))
    except NoPermissionError:
        return 0


async def withdraw(redis: Redis, name: str) -> None:
    machine = MachineKeys(name)
    await redis.delete(machine.ad, machine.heartbeat)
    await redis.publish(machine.heartbeat, "")


async def announce_end(redis: Redis, name: str) -> None:
    """Write a last heartbeat for a machine that is gone, so that no attempt waits for its lease."""
    nothing = {str(each): HeldAttempts(2**62, []) for each in await redis.smembers(keys.SCHEDDS)}
    text = msgspec.json.encode(Heartbeat("ended", 0, 0, [], nothing))
    await redis.set(MachineKeys(name).heartbeat, text, ex=_END_SECONDS)


def parse_heartbeat(machine: str, text: str | bytes | None) -> Heartbeat | None:
    if not text:
        return None
    try:
        if len(text) > MAX_HEARTBEAT_CHARACTERS:
            raise ValueError("it is too large")
        return _decode(text)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        log.warning("heartbeat_ignored", machine=machine, error=str(error))
        return None


def _decode(text: str | bytes) -> Heartbeat:
    try:
        heartbeat = _HEARTBEAT.decode(text)
    except (msgspec.DecodeError, UnicodeError):  # it is quick, but takes only valid Unicode
        return msgspec.convert(packable(json.loads(text)), Heartbeat)
    packable(msgspec.to_builtins(msgspec.structs.replace(heartbeat, slots=[])))
    return heartbeat


async def enrolled_machines(redis: Redis) -> list[str]:
    return sorted(map(str, await redis.smembers(keys.MACHINES)))


async def read_heartbeats(redis: Redis, names: list[str]) -> dict[str, Heartbeat]:
    heartbeats = {}
    for part in _in_parts(names):
        texts = await redis.mget([MachineKeys(name).heartbeat for name in part])
        for name, text in zip(part, texts, strict=True):
            if heartbeat := parse_heartbeat(name, text):
                heartbeats[name] = heartbeat
    return heartbeats


async def read_machines(
    redis: Redis, names: Iterable[str] | None = None
) -> list[AdvertisedMachine]:
    return [machine async for machine in each_machine(redis, names)]


async def each_machine(
    redis: Redis, names: Iterable[str] | None = None
) -> AsyncIterator[AdvertisedMachine]:
    """The named machines, or all, as far as they are advertising."""
    for part in _in_parts(await enrolled_machines(redis) if names is None else sorted(names)):
        texts = await redis.mget([MachineKeys(name).heartbeat for name in part])
        beating = [(name, text) for name, text in zip(part, texts, strict=True) if text]
        async with redis.pipeline(transaction=False) as commands:
            for name, _ in beating:
                commands.hgetall(MachineKeys(name).ad)
            ads = await commands.execute(raise_on_error=False)
        # Parsed one at a time, each is still in the CPU's cache when the caller reads it.
        for (name, text), ad in zip(beating, ads, strict=True):
            if (heartbeat := parse_heartbeat(name, text)) and _is_usable(name, ad):
                yield AdvertisedMachine(name, ad, heartbeat)


def _in_parts(names: list[str]) -> list[list[str]]:
    return [names[start : start + _PER_READ] for start in range(0, len(names), _PER_READ)]


def _is_usable(machine: str, ad: object) -> bool:
    if not isinstance(ad, dict) or not ad:
        return False
    if len("".join(ad)) + len("".join(ad.values())) > MAX_AD_CHARACTERS:
        log.warning("ad_ignored", machine=machine, error="it is too large")
        return False
    return True


# How often an unchanged machine shows that it lives.
BEAT_SECONDS = 2
# Each beat costs Redis, RabbitMQ, the negotiator and a schedd some work, so a larger pool beats
# more slowly. A few beats must still fit into the life of an ad, and many into a lease.
_POOL_BEATS_PER_SECOND = 250
_MAX_BEAT_SECONDS = 20
_BEATS_PER_LEASE = 20


def extra_interval(machines: int, leases: Iterable[float] = ()) -> float:
    """The seconds beyond BEAT_SECONDS between two beats. `leases` are those of its jobs."""
    interval = min(machines / _POOL_BEATS_PER_SECOND, _MAX_BEAT_SECONDS)
    if interval > BEAT_SECONDS:
        interval = min(interval, min(leases, default=math.inf) / _BEATS_PER_LEASE)
    return max(0, interval - BEAT_SECONDS)
