"""`kuntur flock`: one pool admits a submit host of another as a guest, and that host joins it.

`open_enrolment` and `guests_of` serve the pool that lends its machines. `join` and `leave` serve
the submit host that sends its jobs there.
"""

import asyncio
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from ..scheduler.flock import admissions_folder, pool_name
from ..shared.brokers.credentials import BrokerUrl, Credentials
from ..shared.collector.schedds import withdraw_schedd
from ..shared.config import Config
from ..shared.job.flocking import guest_name
from .brokers.accounts import BrokerAccount, credentials_of, new_account, new_accounts
from .brokers.redis import RedisAccounts, redis_session, store_members
from .home import ADMIN, Home, PoolError, Say, SiteHome, write_private
from .master.control import live_status, reconfig, restart_brokers, running_status
from .personal.brokers import GuestList, servers_of
from .personal.lifecycle import PoolPlan
from .site.enrolment import JOIN, Enrolment, JoinGrant, JoinToken, grant_key, issue_token, redeem
from .site.records import HostRecord, Roster

_POOL_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,199}")


class PersonalEnrolment:
    """Admits guests to a running personal pool and revokes them, as `Enrolment` does for hosts."""

    def __init__(self, home: Home, say: Say) -> None:
        self._home = home
        self._say = say
        self._plan = PoolPlan.read(home)
        self._guests = GuestList.read(home)
        self._admin = self._credentials(ADMIN)
        self._login = self._admin.collector, self._admin.authority
        negotiator = self._credentials("negotiator")
        self._urls = BrokerUrl.parse(negotiator.collector), BrokerUrl.parse(negotiator.amqp)

    async def invite(self, name: str, roles: list[str], seconds: int) -> JoinToken:
        accounts = [new_account(role, name) for role in roles]
        join_account = new_account(JOIN, name)
        self._say("Its jobs will run as you, and can do all that you can. Admit only yourself.")
        await self._change(name, accounts, join_account)
        grant = JoinGrant(
            HostRecord(name, roles, self._plan.schedds[0], ""),
            {each.user: credentials_of(each, *self._urls) for each in accounts},
        )
        url = credentials_of(join_account, *self._urls).collector
        authority = self._home.trusted.read_text() if self._plan.listen else ""
        async with redis_session(*self._login) as redis:
            return await issue_token(redis, grant, url, authority, seconds)

    async def revoke(self, name: str) -> None:
        await self._change(name, [])

    async def _change(
        self, name: str, accounts: list[BrokerAccount], *join_accounts: BrokerAccount
    ) -> None:
        guests = self._guests
        earlier = [each for each in guests.accounts if each.name == name]
        guests.accounts = [each for each in guests.accounts if each.name != name] + accounts
        guests.ports = (self._urls[0].servers[0].port, self._urls[1].servers[0].port)
        guests.write(self._home)
        everyone = [*self._own_accounts(), *guests.accounts]
        redis_server, rabbitmq_server = servers_of(
            self._home, self._plan, self._admin, guests.ports[1], everyone
        )
        redis_server.write_accounts([*everyone, *join_accounts])
        # RabbitMQ deletes no account when it starts, but it does replace passwords.
        locked_out = [e._replace(password=secrets.token_hex(24)) for e in earlier if not accounts]
        rabbitmq_server.write_accounts([*everyone, *locked_out])
        await RedisAccounts(*self._login, save=False).change(earlier, [*accounts, *join_accounts])
        async with redis_session(*self._login) as redis:
            await store_members(redis, everyone)
            await withdraw_schedd(redis, name)
            await redis.delete(grant_key(name))
        self._say("Restarting RabbitMQ. Jobs keep running.")
        restart_brokers(self._home, ["rabbitmq"])  # it reads accounts only at its start

    def _own_accounts(self) -> Sequence[BrokerAccount]:
        return [
            each._replace(password=BrokerUrl.parse(self._credentials(each.user).collector).password)
            for each in new_accounts(self._plan.machines, self._plan.schedds)
        ]

    def _credentials(self, user: str) -> Credentials:
        return Credentials.read(self._home.credentials(user))


@contextmanager
def open_enrolment(home: Home, say: Say) -> Iterator[Enrolment | PersonalEnrolment]:
    if isinstance(home, SiteHome):
        with Enrolment.opened(home, say) as enrolment:
            yield enrolment
    else:
        running_status(home)
        with home.changing(say, "Waiting for another change to this pool..."):
            yield PersonalEnrolment(home, say)


def guests_of(home: Home) -> list[str]:
    if not isinstance(home, SiteHome):
        accounts = GuestList.read(home).accounts
    else:
        accounts = Roster.read(home).accounts if home.roster.exists() else []
    return sorted({name for each in accounts if (name := guest_name(each.name))})


def join(home: Home, config: Config, pool: str, token: JoinToken) -> None:
    if guest_name(token.name) is None:
        raise PoolError("This token adds a host to a pool. It is for: kuntur join TOKEN")
    folder = admissions_folder(config)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    grant = asyncio.run(redeem(token))
    if len(grant.credentials) != 1:
        raise PoolError("The other pool's answer is not that of `kuntur flock admit`.")
    [credentials] = grant.credentials.values()
    authority = folder / f"{pool}.pem"
    if token.authority:
        write_private(authority, token.authority)
    credentials = msgspec.structs.replace(credentials, authority=str(authority))
    write_private(folder / f"{pool}.json", msgspec.json.encode(credentials).decode())
    _reconfig_if_running(home)


def leave(home: Home, config: Config, pool: str) -> None:
    if pool not in joined_pools(config):
        raise PoolError(f"This host has not joined a pool named {pool}. See: kuntur flock list")
    for suffix in ("json", "pem"):
        (admissions_folder(config) / f"{pool}.{suffix}").unlink(missing_ok=True)
    _reconfig_if_running(home)


def joined_pools(config: Config) -> list[str]:
    return sorted(path.stem for path in admissions_folder(config).glob("*.json"))


def checked_pool_name(typed: str) -> str:
    if not _POOL_NAME.fullmatch(name := pool_name(typed)):
        raise PoolError(
            f"{typed!r} cannot name a pool. Use at most 200 letters, digits and characters of `_.-`"
        )
    return name


def _reconfig_if_running(home: Home) -> None:
    if status := live_status(home):
        reconfig(home, status)
