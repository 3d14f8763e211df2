"""Admitting guests to a running personal pool, whose RabbitMQ reads accounts only at its start."""

import secrets
import signal
import time
from collections.abc import Sequence

from ...shared.brokers.credentials import Credentials
from ...shared.brokers.urls import BrokerUrl
from ...shared.collector.schedds import withdraw_schedd
from ...shared.supervision import processes
from ..pool.accounts import Account, credentials_of, new_account, new_accounts
from ..pool.brokers import servers_of
from ..pool.guests import GuestList
from ..pool.home import ADMIN, Home
from ..pool.lifecycle import await_ready
from ..pool.plan import Plan
from ..pool.redis_server import list_members
from ..pool.status import running_status
from ..site.home import Say
from ..site.provision.redis import RedisAccounts, redis_session
from ..site.records import Host
from ..site.tokens import JOIN, Grant, Token, grant_key, new_key

_STOP_SECONDS = 60


class PersonalEnrolment:
    def __init__(self, home: Home, say: Say) -> None:
        self._home = home
        self._say = say
        self._plan = Plan.from_json(home.plan.read_text())
        self._guests = GuestList.read(home)
        self._admin = self._credentials(ADMIN).collector
        negotiator = self._credentials("negotiator")
        self._urls = BrokerUrl.parse(negotiator.collector), BrokerUrl.parse(negotiator.amqp)

    async def invite(self, name: str, roles: list[str], seconds: int) -> Token:
        accounts = [new_account(role, name) for role in roles]
        doorman = new_account(JOIN, name)
        self._say("Its jobs will run as you, and can do all that you can. Admit only yourself.")
        await self._change(name, accounts, doorman)
        redis_url = credentials_of(doorman, *self._urls).collector
        token = Token(name, redis_url, "", new_key(), int(time.time()) + seconds)
        grant = Grant(
            Host(name, roles, self._plan.schedds[0], ""),
            {each.user: credentials_of(each, *self._urls) for each in accounts},
        )
        async with redis_session(self._admin, "") as redis:
            await redis.set(grant_key(name), token.seal(grant), ex=seconds)
        return token

    async def revoke(self, name: str) -> None:
        await self._change(name, [])

    async def _change(self, name: str, accounts: list[Account], *doormen: Account) -> None:
        guests = self._guests
        earlier = [each for each in guests.accounts if each.name == name]
        guests.accounts = [each for each in guests.accounts if each.name != name] + accounts
        guests.ports = (self._urls[0].servers[0].port, self._urls[1].servers[0].port)
        guests.write(self._home)
        everyone = [*self._own_accounts(), *guests.accounts]
        redis_server, rabbitmq_server = servers_of(
            self._home, self._plan.programs, self._admin, guests.ports[1], everyone
        )
        redis_server.write_accounts([*everyone, *doormen])
        # RabbitMQ deletes no account when it starts, but it does replace passwords.
        locked_out = [e._replace(password=secrets.token_hex(24)) for e in earlier if not accounts]
        rabbitmq_server.write_accounts([*everyone, *locked_out])
        await RedisAccounts(self._admin, "", save=False).change(earlier, [*accounts, *doormen])
        async with redis_session(self._admin, "") as redis:
            await list_members(redis, everyone)
            await withdraw_schedd(redis, name)
            await redis.delete(grant_key(name))
        self._restart_rabbitmq()

    def _own_accounts(self) -> Sequence[Account]:
        return [
            each._replace(password=BrokerUrl.parse(self._credentials(each.user).collector).password)
            for each in new_accounts(self._plan.machines, self._plan.schedds)
        ]

    def _credentials(self, user: str) -> Credentials:
        return Credentials.read(self._home.credentials(user))

    def _restart_rabbitmq(self) -> None:
        self._say("Restarting RabbitMQ. Jobs keep running.")
        entries = running_status(self._home).entries
        running = [each.process for each in entries if each.kind == "rabbitmq" and each.process]
        processes.end(running, signal.SIGTERM, _STOP_SECONDS)
        await_ready(self._home)
