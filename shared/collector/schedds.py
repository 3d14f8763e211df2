"""Schedds' ads, and their demand: the autoclusters of their idle jobs."""

import asyncio
import json
from collections.abc import Container, Mapping
from typing import Annotated

import msgspec
import structlog
from redis.asyncio import Redis

from ..brokers import keys
from ..brokers.keys import ScheddKeys
from ..classad import Attributes, ClassAd
from ..ipc.packing import packable
from ..job.accounting import submitter_of
from ..job.flocking import guest_identity, guest_name

LIFETIME_SECONDS = 60
MAX_GUEST_DEMAND_CHARACTERS = 2**22
_DEMANDS_PER_TURN = 500  # of the event loop

log = structlog.get_logger()

_AutoclusterName = Annotated[str, msgspec.Meta(max_length=64)]  # machines repeat it in heartbeats
Version = tuple[int, int]  # the schedd's epoch, and a count of changes within it


class Demand(msgspec.Struct):
    """An autocluster as its schedd advertises it. One with no job waiting is withdrawn."""

    submitter: str
    priority: int
    first: tuple[int, int]  # its oldest job
    waiting: int
    version: Version
    ad: Attributes  # only what matching looks at
    expands: bool  # whether its jobs use $$(), and so need the slot's ad
    # Of gangs alone: each job's ad and number of nodes. `waiting` then counts nodes.
    parts: tuple[tuple[Attributes, int], ...] = ()


def parse_demands(schedd: str, text: str) -> dict[str, Demand]:
    """A schedd may be another pool's, so nothing that it writes is taken on trust."""
    try:
        if guest_name(schedd) is not None and len(text) > MAX_GUEST_DEMAND_CHARACTERS:
            raise ValueError("it is too large")
        demands = msgspec.convert(packable(json.loads(text)), dict[_AutoclusterName, Demand])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        log.warning("demand_ignored", schedd=schedd, error=str(error))
        return {}
    if guest_name(schedd) is not None:
        for demand in demands.values():
            ad = ClassAd(demand.ad)
            ad.update(guest_identity(schedd, ad))
            demand.ad, demand.submitter, demand.parts = ad.own(), submitter_of(ad), ()
    return demands


async def publish_demand(
    redis: Redis, schedd: str, demands: Mapping[str, Demand], *, replace: bool
) -> None:
    """Store and announce changed demands; with `replace`, they are all that there is."""
    key, texts = ScheddKeys(schedd).demand, {}
    for count, (name, demand) in enumerate(demands.items(), 1):
        texts[name] = json.dumps(msgspec.to_builtins(demand))
        if not count % _DEMANDS_PER_TURN:
            await asyncio.sleep(0)
    stored = {name: text for name, text in texts.items() if demands[name].waiting}
    async with redis.pipeline() as commands:
        if replace:
            commands.delete(key)
        elif withdrawn := texts.keys() - stored.keys():
            commands.hdel(key, *withdrawn)
        if stored:
            commands.hset(key, items=[part for pair in stored.items() for part in pair])
        commands.expire(key, LIFETIME_SECONDS)
        commands.publish(key, _as_object(texts))
        await commands.execute()


async def read_demand(
    redis: Redis, known: Mapping[str, Mapping[str, Demand]] | None = None
) -> dict[str, dict[str, Demand]]:
    """Every schedd's demands. Of those `known` from announcements, it only checks that they remain.

    A guest's are always read whole, which is what bounds their size.
    """
    known = {name: each for name, each in (known or {}).items() if guest_name(name) is None}
    hashes = await _of_each_schedd(redis, "demand", skipped=known)
    found = {name: parse_demands(name, _as_object(texts)) for name, texts in hashes.items()}
    for schedd in known.keys() & found.keys():
        key, demands = ScheddKeys(schedd).demand, known[schedd]
        names = list(map(str, await redis.hkeys(key)))
        found[schedd] = {name: demands[name] for name in names if name in demands}
        if unknown := [name for name in names if name not in demands]:
            pairs = zip(unknown, await redis.hmget(key, unknown), strict=True)
            texts = {name: str(text) for name, text in pairs if text}
            found[schedd] |= parse_demands(schedd, _as_object(texts))
    return found


def _as_object(fields: Mapping[str, str]) -> str:
    return "{" + ",".join(f"{json.dumps(name)}:{text}" for name, text in fields.items()) + "}"


async def advertise_schedd(
    redis: Redis, schedd: str, ad: Attributes, submitters: Mapping[str, Attributes]
) -> None:
    own = ScheddKeys(schedd)
    submitter_texts = {name: json.dumps(submitter) for name, submitter in submitters.items()}
    async with redis.pipeline() as commands:
        for key, fields in ((own.ad, ad), (own.submitters, submitter_texts)):
            commands.delete(key)
            if fields:
                commands.hset(key, items=[part for pair in fields.items() for part in pair])
                commands.expire(key, LIFETIME_SECONDS)
        await commands.execute()


async def withdraw_schedd(redis: Redis, schedd: str) -> None:
    own = ScheddKeys(schedd)
    await redis.delete(own.ad, own.submitters, own.demand)


async def read_schedd_ads(redis: Redis) -> list[Attributes]:
    return [ad for ad in (await _of_each_schedd(redis, "ad")).values() if ad]


async def read_submitter_ads(redis: Redis) -> list[Attributes]:
    hashes = await _of_each_schedd(redis, "submitters")
    ads = []
    for schedd, texts in hashes.items():
        try:
            plain = packable([json.loads(text) for _, text in sorted(texts.items())])
            ads += msgspec.convert(plain, list[Attributes])
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            log.warning("ad_ignored", schedd=schedd, error=str(error))
    return ads


async def _of_each_schedd(
    redis: Redis, key: str, skipped: Container[str] = ()
) -> dict[str, dict[str, str]]:
    names = sorted(map(str, await redis.smembers(keys.SCHEDDS)))
    wanted = [name for name in names if name not in skipped]
    async with redis.pipeline(transaction=False) as commands:
        for name in wanted:
            commands.hgetall(getattr(ScheddKeys(name), key))
        found = dict(zip(wanted, await commands.execute(raise_on_error=False), strict=True))
    # A guest may have given its own key another type.
    return {name: each if isinstance(each := found.get(name), dict) else {} for name in names}
