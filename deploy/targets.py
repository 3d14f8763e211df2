"""Which hosts an administrator's command means, from its names, -all and -constraint."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..shared.classad import ClassAd, is_true, literal, parse
from ..shared.collector.host_address import host_of
from .home import PoolError, SiteHome


class TargetHost(NamedTuple):
    """A host that can be told, or one of the several machines of a personal pool."""

    name: str
    daemons: frozenset[str]  # the kinds that it runs


def host_named(typed: str, hosts: Sequence[TargetHost]) -> TargetHost | None:
    """The host with that name, with or without its domain. A slot's name stands for its host."""
    name = host_of(typed).lower().removesuffix(".")
    for wanted in (name, name.rpartition("@")[2]):
        exact = [host for host in hosts if host.name.lower() == wanted]
        found = exact or [host for host in hosts if host.name.lower().startswith(f"{wanted}.")]
        if len(found) > 1:
            raise PoolError(f"ERROR: {typed} could be any of {', '.join(h.name for h in found)}")
        if found:
            return found[0]
    return None


def satisfies(host: str, ads: Sequence[ClassAd], constraint: str, daemon: str) -> bool:
    """Whether it is true of one of the host's ads. With none, the host has only its name.

    As in HTCondor, `Name` is the slot's in a command for startds, and otherwise the host's.
    """
    identity = {"Machine": literal(host)}
    if daemon != "startd" or not ads:
        identity["Name"] = literal(host)
    condition = parse(constraint)
    return any(is_true(condition.evaluate(ClassAd(identity, ad))) for ad in ads or [ClassAd()])


def advertised(home: SiteHome, kind: str) -> Mapping[str, list[ClassAd]]:
    """By host, its slots' ads. It is its schedd's ad if it has no slot, or if `kind` is schedd."""
    from ..shared.brokers.keys import SCHEDDS, ScheddKeys
    from ..shared.collector.machines import read_machines
    from .brokers.redis import redis_session
    from .site.records import Roster

    async def read() -> dict[str, list[ClassAd]]:
        ads: dict[str, list[ClassAd]] = {}
        async with redis_session(Roster.read(home).brokers.redis, str(home.trusted)) as redis:
            for name in map(str, await redis.smembers(SCHEDDS)):
                if await redis.type(key := ScheddKeys(name).ad) == "hash":
                    fields = await redis.hgetall(key)
                    ads[name] = [ClassAd({str(k): str(v) for k, v in fields.items()})]
            for machine in await read_machines(redis) if kind != "schedd" else ():
                shared = ClassAd(machine.ad)
                ads[machine.name] = [ClassAd(slot, shared) for slot in machine.heartbeat.slots]
        return ads

    return asyncio.run(read())
