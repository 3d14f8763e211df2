"""Answers `condor_userprio` and `kuntur why`, and stores the submitters' accounts in Redis."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, islice, takewhile

import msgspec
import structlog
from redis.asyncio import Redis

from ...shared.brokers import keys
from ...shared.brokers.redis_link import OUTAGES, persistently
from ...shared.classad import Attributes, literal
from ...shared.config.settings import negotiator as settings
from ...shared.daemon.runtime import Daemon
from ...shared.errors import KunturError
from ...shared.job.flocking import guest_name
from ...shared.protocol.accounting import AccountAnswer, AccountRequest
from ...shared.protocol.client.diagnosis import MatchOutlook, ReachedLimit, SubmitterShare
from .accountant import (
    NEXT_CORE,
    Accountant,
    AccountError,
    AccountingGroup,
    Accounts,
    SubmitterAccount,
)
from .ads import SubmitterName
from .faults import answer_query
from .pool import PoolState, Queues, busy_slots
from .resource_requests import ResourceRequest

_FORMAT = "1"
_ANSWER_SECONDS = 30
_CLOSE_SECONDS = 2

log = structlog.get_logger()


async def load_accounts(redis: Redis) -> Accounts:
    found = await redis.get(keys.ACCOUNTS_FORMAT)
    if found not in (None, _FORMAT):
        raise KunturError(f"{keys.ACCOUNTS} has format {found!r}; this release reads {_FORMAT}")
    stored = await redis.hgetall(keys.ACCOUNTS)
    return {
        SubmitterName(str(name)): msgspec.convert(json.loads(text), SubmitterAccount)
        for name, text in stored.items()
    }


class QueryService:
    """Serves `condor_userprio` and `kuntur why`. Each answer goes to a Redis key."""

    def __init__(self, daemon: Daemon, redis: Redis, pool: PoolState) -> None:
        self._daemon = daemon
        self._redis = redis
        self._pool = pool
        self._saving = asyncio.Lock()

    def take(self, schedd: str, query: AccountRequest) -> None:
        answer = answer_query(schedd, partial(self._answer, schedd, query))
        self._daemon.spawn(self._deliver(query.token, answer))

    async def save(self) -> None:
        accountant = self._pool.accountant
        async with self._saving:
            names, accountant.unsaved = accountant.unsaved, set()
            if names:
                await persistently(partial(self._write, names))

    async def close(self) -> None:
        self._pool.accountant.advance(time.time())
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self.save()

    def _answer(self, schedd: str, query: AccountRequest) -> AccountAnswer:
        pool, now = self._pool, time.time()
        pool.update_usage(now)
        if query.edit is None:
            pool.accountant.advance(now)
            if query.autoclusters is not None:
                return AccountAnswer(
                    outlooks=explain_requests(pool, schedd, query.autoclusters, now)
                )
            return AccountAnswer(list(account_ads(pool, now)))
        # A submit host of another pool has superusers too.
        trusted = self._daemon.config[settings.ACCOUNTING_ADMIN_SCHEDDS]
        is_listed = "*" in trusted or schedd.lower() in map(str.lower, trusted)
        if not is_listed or guest_name(schedd) is not None:
            setting = settings.ACCOUNTING_ADMIN_SCHEDDS.name
            raise AccountError(f"The negotiator takes no edits from {schedd}: see {setting}.")
        pool.accountant.edit(query.edit, SubmitterName(query.name), query.value, now)
        what = {"edit": query.edit, "submitter": query.name, "value": query.value}
        log.info("account_edited", **what, schedd=schedd)
        return AccountAnswer()

    async def _deliver(self, token: str, answer: AccountAnswer) -> None:
        if not (answer.ads or answer.outlooks):
            await self.save()
        key, text = keys.negotiator_answer(token), json.dumps(msgspec.to_builtins(answer))
        await persistently(partial(self._redis.set, key, text, ex=_ANSWER_SECONDS))

    async def _write(self, names: set[SubmitterName]) -> None:
        async with self._redis.pipeline() as commands:
            commands.set(keys.ACCOUNTS_FORMAT, _FORMAT)
            for name in names:
                if account := self._pool.accountant.accounts.get(name):
                    commands.hset(keys.ACCOUNTS, name, json.dumps(msgspec.to_builtins(account)))
                else:
                    commands.hdel(keys.ACCOUNTS, name)
            await commands.execute()


_MAX_NAMED = 5
# Matching stands still meanwhile, so only a sample is asked who else wants the same slots.
_MAX_SLOTS = 64
_MAX_REQUESTS = 50
_MAX_FITS = 2000
_MAX_AUTOCLUSTERS = 2000


def account_ads(pool: PoolState, now: float) -> Iterator[Attributes]:
    """Yield each accounting group's ad, followed by those of its submitters."""
    accountant = pool.accountant
    jobs = Counter(job.submitter for job in pool.machines.running_jobs())
    requested = Counter(accountant.in_use)
    for request in pool.requests:
        requested[request.submitter] += request.cores * max(0, request.unmet)
    members: dict[AccountingGroup, list[SubmitterName]] = {group: [] for group in accountant.groups}
    for name in accountant.accounts:
        members[accountant.group_of(name)].append(name)
    for group, names in members.items():
        if group.is_nice and not names:
            continue
        head = _group_values(group) | _usage([accountant.accounts[name] for name in names])
        head["ResourcesUsed"] = sum(jobs[name] for name in names)
        head["Requested"] = float(sum(requested[name] for name in names))
        users = (
            _submitter_values(accountant, name) | {"ResourcesUsed": jobs[name]} for name in names
        )
        for values in (head, *users):
            values |= {"MyType": "Accounting", "LastUpdate": int(now)}
            values["AccountingGroup"] = group.config.name
            yield {name: literal(value) for name, value in values.items()}


def _group_values(group: AccountingGroup) -> dict[str, object]:
    config = group.config
    surplus = "byquota" if config.accepts_surplus else "no"
    return {
        "Name": config.name,
        "IsAccountingGroup": True,
        "ConfigQuota": config.fraction if config.cores is None else config.cores,
        "EffectiveQuota": group.own_quota,
        "SubtreeQuota": group.quota,
        "SurplusPolicy": "regroup" if config.regroups else surplus,
        "PriorityFactor": config.factor or 0.0,
        "WeightedResourcesUsed": float(group.own_in_use),
        "HierWeightedResourcesUsed": float(group.in_use),
    }


def _submitter_values(accountant: Accountant, name: SubmitterName) -> dict[str, object]:
    account = accountant.accounts[name]
    return {
        "Name": name,
        "IsAccountingGroup": False,
        "Priority": accountant.priority(name),
        "PriorityFactor": accountant.factor(name),
        "Floor": account.floor,
        "Ceiling": account.ceiling,
        "WeightedResourcesUsed": float(accountant.in_use[name]),
        **_usage([account]),
    }


def _usage(accounts: Sequence[SubmitterAccount]) -> dict[str, object]:
    seconds = round(sum((account.core_seconds for account in accounts), 0.0), 3)
    return {
        "AccumulatedUsage": seconds,
        "WeightedAccumulatedUsage": seconds,
        "BeginUsageTime": int(min((a.first_used for a in accounts if a.first_used), default=0)),
        "LastUsageTime": int(max((account.last_used for account in accounts), default=0)),
    }


def explain_requests(
    pool: PoolState, schedd: str, autoclusters: list[str], now: float
) -> dict[str, MatchOutlook]:
    """Explain why each of a schedd's autoclusters has no slot. Unknown ones are left out."""
    queues = pool.queued(lambda request: request.idle > 0 and not request.fault, now)
    found = (pool.requests.find(schedd, each) for each in autoclusters[:_MAX_AUTOCLUSTERS])
    requests = list(filter(None, found))
    for request in requests:
        pool.accountant.open(request.submitter, now)
    everywhere = (s for machine in pool.machines.by_name.values() for s in busy_slots(machine, now))
    slots = list(islice(everywhere, _MAX_SLOTS))
    effort = iter(range(_MAX_FITS))

    @cache
    def places(request: ResourceRequest) -> frozenset[int] | None:
        """The busy slots that it waits for. None once there is no more time to find out."""
        if not pool.allows(request, request.cores, request.limits()):
            return frozenset()
        tried = list(zip(enumerate(slots), effort, strict=False))
        fits = (n for (n, slot), _ in tried if slot.fit_if_empty(request.ad))
        if len(tried) < len(slots):
            return None
        return pool.planning_time.call(request, partial(frozenset, fits), now)

    def are_rivals(one: ResourceRequest, other: ResourceRequest) -> bool:
        mine, theirs = places(one), places(other)
        return theirs is None or bool(theirs & mine if mine else theirs)

    jobs_before: dict[ResourceRequest, int] = {}
    for queue in queues.values():
        totals = accumulate((each.idle for each in queue), initial=0)
        jobs_before.update(zip(queue, totals, strict=False))
    return {
        each.autocluster: _explain(pool, each, queues, jobs_before.get(each, 0), are_rivals)
        for each in requests
    }


def _explain(
    pool: PoolState,
    request: ResourceRequest,
    queues: Queues,
    jobs_before: int,
    are_rivals: Callable[[ResourceRequest, ResourceRequest], bool],
) -> MatchOutlook:
    accountant, own = pool.accountant, request.submitter

    def share(name: SubmitterName) -> SubmitterShare:
        return SubmitterShare(name, accountant.priority(name), accountant.in_use[name])

    if request.fault:
        return MatchOutlook([], share(own), [], 0, [], 0, request.fault)
    preceding = (each for each in queues if accountant.precedes(each, NEXT_CORE, own, NEXT_CORE))
    ahead = (
        each
        for each in sorted(preceding, key=accountant.priority)
        if any(are_rivals(request, other) for other in queues[each][:_MAX_REQUESTS])
    )
    sample = queues[own][:_MAX_REQUESTS] if jobs_before else []
    earlier = takewhile(lambda each: each is not request, sample)
    reservations = pool.reservations
    kept = {each.machine.name for each in reservations if each.request is request}
    others = sum(each.request is not request for each in reservations)
    if request is pool.gangs.reserved_for:
        kept |= {machine.name for machine, _ in reservations.for_gang}
    else:
        others += len(reservations.for_gang)
    return MatchOutlook(
        limits=list(_exhausted_limits(pool, request)),
        own=share(own),
        ahead=list(map(share, islice(ahead, _MAX_NAMED))),
        own_ahead=jobs_before - sum(each.idle for each in earlier if not are_rivals(request, each)),
        reserved=sorted(kept)[:_MAX_NAMED],
        reserved_for_others=others,
    )


def _exhausted_limits(pool: PoolState, request: ResourceRequest) -> Iterator[ReachedLimit]:
    nodes = request.nodes or 1
    for name, count in request.limits_for(nodes).items():
        if not pool.limits.allows({name: count}):
            used = pool.limits.in_use(name)
            yield ReachedLimit("limit", name, used, pool.policy.limit(name), count)
    for kind, name, in_use, allowed in pool.accountant.caps(request.submitter):
        if request.cores * nodes > allowed - in_use:
            yield ReachedLimit(kind, name, in_use, allowed, request.cores * nodes)
