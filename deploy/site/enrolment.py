"""Letting hosts into the pool and shutting them out, from its central manager."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Self

from redis.asyncio import Redis

from ...shared.brokers.keys import MachineKeys, ScheddKeys
from ...shared.collector.machines import withdraw
from ...shared.collector.schedds import withdraw_schedd
from ..pool.accounts import MACHINE, MEMBER_SETS, SUBMIT, Account, new_account
from ..pool.home import PoolError
from ..pool.redis_server import list_members
from .home import Say, SiteHome
from .own_brokers import servers_of
from .provision import Provisioner
from .provision.rabbitmq import RabbitAccounts
from .provision.redis import RedisAccounts, redis_session
from .records import Brokers, Host, Roster
from .tokens import JOIN, Grant, Token, grant_key, new_key


def provisioners(brokers: Brokers, authority: str) -> dict[str, Provisioner]:
    return {
        "redis": RedisAccounts(brokers.redis, authority, save=not brokers.own_redis),
        "rabbitmq": RabbitAccounts(brokers.rabbitmq, brokers.rabbitmq_api, authority),
    }


class Enrolment:
    def __init__(self, home: SiteHome, say: Say) -> None:
        self._home = home
        self._say = say
        self._roster = Roster.read(home)
        self._manager = Host.read(home)

    @classmethod
    @contextmanager
    def opened(cls, home: SiteHome, say: Say) -> Iterator[Self]:
        """For a caller who does not hold `home.turn` already."""
        Roster.read(home)  # says so if this is no manager
        with home.turn(say):
            yield cls(home, say)

    async def invite(self, name: str, roles: Sequence[str], seconds: int) -> Token:
        """Make a host's accounts, whose passwords only the token's first user will learn."""
        accounts = [new_account(role, name) for role in roles]
        doorman = new_account(JOIN, name)
        earlier = self._accounts_of(name)
        async with self._redis() as redis:
            if await redis.exists(MachineKeys(name).heartbeat, ScheddKeys(name).ad):
                raise PoolError(f"{name} is in the pool. First run: kuntur revoke {name}")
            if earlier:
                self._say(f"The earlier token and accounts of {name} are now void.")
            self._roster.retire(earlier)
            self._roster.retire(await self._spent(redis))
            self._roster.accounts += [*accounts, doorman]
            await self.apply([*accounts, doorman])
            token = Token(
                name,
                self._roster.credentials(doorman, self._home).collector,
                self._home.trusted.read_text(),
                new_key(),
                int(time.time()) + seconds,
            )
            grant = Grant(
                Host(name, list(roles), self._manager.name, self._manager.uid_domain),
                {each.user: self._roster.credentials(each, self._home) for each in accounts},
            )
            await redis.set(grant_key(name), token.seal(grant), ex=seconds)
        return token

    async def revoke(self, name: str) -> None:
        accounts = self._accounts_of(name)
        if not accounts and not any(each.name == name for each in self._roster.retired):
            members = sorted({e.name for e in self._roster.accounts if e.role in MEMBER_SETS})
            raise PoolError(f"The pool has no host {name}. It has: {', '.join(members)}")
        self._roster.retire(accounts)
        await self.apply([])

    async def apply(self, add: Sequence[Account], stopped: Collection[str] = ()) -> None:
        """Make the brokers agree with the roster, given which of its accounts may be new to them.

        A `stopped` broker of the manager's own reads its accounts when it starts.
        """
        roster = self._roster
        # Stored first, so that no restart of a broker brings a deleted account back.
        roster.write(self._home)
        if not stopped:
            for server in servers_of(self._home, roster.brokers, self._say):
                server.write_accounts(roster.accounts)
        # A retired account's name may be in use again, and deletion goes by name.
        again = [each for each in roster.accounts if each.user in {r.user for r in roster.retired}]
        missed = await self._change(list(dict.fromkeys([*add, *again])), stopped)
        for trouble in missed:
            self._say(f"Warning: {trouble}\nWhen that node is back, run: kuntur setup")
        if not missed:
            roster.retired = []
            roster.write(self._home)

    async def _change(self, add: Sequence[Account], stopped: Collection[str]) -> list[str]:
        """One broker's outage does not keep a revoked host in the other."""
        missed, failures = [], []
        for kind, broker in provisioners(self._roster.brokers, str(self._home.trusted)).items():
            try:
                if kind not in stopped:
                    missed += await broker.change(self._roster.retired, add)
                    if kind == "redis":
                        await self._list_members()
            except PoolError as error:
                failures.append(str(error))
        if failures:
            advice = "The change is recorded, but not complete. Run this command again."
            raise PoolError("\n".join([*failures, advice]))
        return missed

    async def _list_members(self) -> None:
        async with self._redis() as redis:
            current = {each.user for each in self._roster.accounts}
            await list_members(redis, self._roster.accounts)
            for account in self._roster.retired:
                if account.role == MACHINE:
                    await withdraw(redis, account.name)
                elif account.role == SUBMIT:
                    await withdraw_schedd(redis, account.name)
                elif account.role == JOIN and account.user not in current:
                    await redis.delete(grant_key(account.name))

    async def _spent(self, redis: Redis) -> list[Account]:
        """The accounts of tokens that were used, or have expired."""
        doormen = [each for each in self._roster.accounts if each.role == JOIN]
        return [each for each in doormen if not await redis.exists(grant_key(each.name))]

    def _accounts_of(self, name: str) -> list[Account]:
        if name == self._manager.name:
            raise PoolError(
                f"{name} is the central manager. `kuntur setup --worker` lets it run jobs, "
                "and `kuntur setup --no-worker` stops that."
            )
        return [each for each in self._roster.accounts if each.name == name and each.user != name]

    def _redis(self) -> AbstractAsyncContextManager[Redis]:
        return redis_session(self._roster.brokers.redis, str(self._home.trusted))
