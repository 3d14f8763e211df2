"""Schedds' ads, and their demand: the autoclusters of their idle jobs."""

import json
from collections.abc import Mapping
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
    key = ScheddKeys(schedd).demand
    plain = msgspec.to_builtins(demands)
    async with redis.pipeline() as commands:
        if replace:
            commands.delete(key)
        for name, demand in demands.items():
            if demand.waiting:
                commands.hset(key, name, json.dumps(plain[name]))
            else:
                commands.hdel(key, name)
        commands.expire(key, LIFETIME_SECONDS)
        commands.publish(key, json.dumps(plain))
        await commands.execute()


async def read_demand(redis: Redis) -> dict[str, dict[str, Demand]]:
    """Every schedd's demands."""
    hashes = await _of_each_schedd(redis, "demand")
    return {
        schedd: parse_demands(schedd, _as_object(demands)) for schedd, demands in hashes.items()
    }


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


async def _of_each_schedd(redis: Redis, key: str) -> dict[str, dict[str, str]]:
    names = sorted(map(str, await redis.smembers(keys.SCHEDDS)))
    async with redis.pipeline(transaction=False) as commands:
        for name in names:
            commands.hgetall(getattr(ScheddKeys(name), key))
        found = await commands.execute(raise_on_error=False)
    # A guest may have given its own key another type.
    hashes = (each if isinstance(each, dict) else {} for each in found)
    return dict(zip(names, hashes, strict=True))
