"""Keeping the accounts in Redis, and answering questions about them."""

import asyncio
import contextlib
import json
import time
from functools import partial

import msgspec
import structlog
from redis.asyncio import Redis

from ...shared.brokers import keys
from ...shared.brokers.redis_link import OUTAGES, persistently
from ...shared.config.settings import fair_share as settings
from ...shared.daemon.faults import report_fault
from ...shared.daemon.runtime import Daemon
from ...shared.errors import KunturError
from ...shared.job.guests import guest_name
from ...shared.protocol.accounting import AccountAnswer, AccountRequest
from .account_ads import account_ads
from .accounts import Account, AccountError
from .pool import Pool
from .prospects import prospects

_FORMAT = "1"
_ANSWER_SECONDS = 30
_PARTING_SECONDS = 2

log = structlog.get_logger()


async def load_accounts(redis: Redis) -> dict[str, Account]:
    found = await redis.get(keys.ACCOUNTS_FORMAT)
    if found not in (None, _FORMAT):
        raise KunturError(f"{keys.ACCOUNTS} has format {found!r}; this release reads {_FORMAT}")
    stored = await redis.hgetall(keys.ACCOUNTS)
    return {str(name): msgspec.convert(json.loads(text), Account) for name, text in stored.items()}


class AccountDesk:
    def __init__(self, daemon: Daemon, redis: Redis, pool: Pool) -> None:
        self._daemon = daemon
        self._redis = redis
        self._pool = pool
        self._saving = asyncio.Lock()

    def take(self, schedd: str, request: AccountRequest) -> None:
        try:
            answer = self._answer(schedd, request)
        except AccountError as error:
            answer = AccountAnswer(error=str(error))
        except Exception as error:
            answer = AccountAnswer(error=report_fault(error, schedd=schedd))
        self._daemon.spawn(self._deliver(request.token, answer))

    async def save(self) -> None:
        shares = self._pool.shares
        async with self._saving:
            names, shares.unsaved = shares.unsaved, set()
            if names:
                await persistently(partial(self._write, names))

    async def close(self) -> None:
        self._pool.shares.advance(time.time())
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_PARTING_SECONDS):
                await self.save()

    def _answer(self, schedd: str, request: AccountRequest) -> AccountAnswer:
        pool, now = self._pool, time.time()
        pool.settle(now)
        if request.edit is None:
            pool.shares.advance(now)
            if request.groups is not None:
                return AccountAnswer(prospects=prospects(pool, schedd, request.groups, now))
            return AccountAnswer(list(account_ads(pool, now)))
        # A submit host of another pool has superusers too.
        trusted = self._daemon.config[settings.ACCOUNTING_ADMIN_SCHEDDS]
        is_listed = "*" in trusted or schedd.lower() in map(str.lower, trusted)
        if not is_listed or guest_name(schedd) is not None:
            setting = settings.ACCOUNTING_ADMIN_SCHEDDS.name
            raise AccountError(f"The negotiator takes no edits from {schedd}: see {setting}.")
        pool.shares.edit(request.edit, request.name, request.value, now)
        what = {"edit": request.edit, "submitter": request.name, "value": request.value}
        log.info("account_edited", **what, schedd=schedd)
        return AccountAnswer()

    async def _deliver(self, token: str, answer: AccountAnswer) -> None:
        if not (answer.ads or answer.prospects):
            await self.save()
        key, text = keys.negotiator_answer(token), json.dumps(msgspec.to_builtins(answer))
        await persistently(partial(self._redis.set, key, text, ex=_ANSWER_SECONDS))

    async def _write(self, names: set[str]) -> None:
        async with self._redis.pipeline() as commands:
            commands.set(keys.ACCOUNTS_FORMAT, _FORMAT)
            for name in names:
                if account := self._pool.shares.accounts.get(name):
                    commands.hset(keys.ACCOUNTS, name, json.dumps(msgspec.to_builtins(account)))
                else:
                    commands.hdel(keys.ACCOUNTS, name)
            await commands.execute()
