"""Admits hosts to a shared pool with join tokens, and revokes them.

A token for one host fetches an encrypted grant, which waits in Redis until it is used or expires.
With a token for many, each host asks for its grant: see `shared_tokens`.
"""

import base64
import hmac
import secrets
import sys
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Self

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from redis.asyncio import Redis
from redis.exceptions import AuthenticationError

from ...shared.brokers.credentials import Credentials
from ...shared.brokers.keys import MachineKeys, MasterKeys, QueueKeys, ScheddKeys
from ...shared.collector.machines import withdraw
from ...shared.collector.schedds import withdraw_schedd
from ...shared.job.flocking import guest_name
from ..brokers.accounts import MACHINE, MEMBER_SETS, SUBMIT, BrokerAccount, check_name, new_account
from ..brokers.rabbitmq import RabbitAccounts, RabbitServer
from ..brokers.redis import RedisAccounts, RedisServer, redis_session, store_members
from ..home import PoolError, Say, SiteHome
from .brokers import authority_file, servers_of
from .central_files import matches_host, read_published, store_settings
from .records import HostRecord, Roster, SharedToken, SiteBrokers

Servers = Sequence[RedisServer | RabbitServer]

JOIN = "join"  # the role of the account that may take a grant
ENROL = "enrol"  # the role of a token for many hosts
MAX_AUTHORITY_CHARACTERS = 2**14
_PREFIX = "kuntur1_"
_MAX_BYTES = 2**16


class JoinGrant(msgspec.Struct, frozen=True):
    """What a joining host receives: its record, and its accounts' credentials."""

    host: HostRecord
    credentials: dict[str, Credentials]  # by account


def grant_key(name: str) -> str:
    return f"join:{name}:grant"


class JoinToken(msgspec.Struct, frozen=True, array_like=True):
    """What `kuntur token` prints, and `kuntur join` reads."""

    name: str  # of its host, or the id of a token for many
    redis: str  # URL with an account that can do nothing but fetch a grant
    authority: str  # certificates: all that the joining host will trust
    key: str  # encrypts the grant, which keeps passwords out of Redis's files and replicas
    expires: int
    is_shared: bool = False  # whether it is for many hosts, each of which has a key of its own

    @classmethod
    def parse(cls, text: str) -> Self:
        text = "".join(text.lstrip("\ufeff").split())  # mail and terminals break long lines
        if not text.startswith(_PREFIX):
            raise PoolError(f"That is not a join token, which starts with {_PREFIX}")
        try:
            packed = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
            inflater = zlib.decompressobj()
            plain = inflater.decompress(packed, _MAX_BYTES)
            if not inflater.eof:
                raise ValueError("cut short")
            return msgspec.json.decode(plain, type=cls)
        except (ValueError, zlib.error, msgspec.DecodeError):
            raise PoolError("The join token is damaged. Copy the whole of it.") from None

    @classmethod
    def from_argument(cls, typed: str) -> Self:
        """The token on a command line, where - stands for standard input."""
        return cls.parse(sys.stdin.read(_MAX_BYTES) if typed == "-" else typed)

    def __str__(self) -> str:
        packed = zlib.compress(msgspec.json.encode(self))
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    def seal(self, grant: JoinGrant) -> str:
        return Fernet(self.key).encrypt(msgspec.json.encode(grant)).decode()

    def unseal(self, sealed: str) -> JoinGrant:
        try:
            return msgspec.json.decode(Fernet(self.key).decrypt(sealed), type=JoinGrant)
        except (InvalidToken, ValueError, msgspec.DecodeError):
            raise PoolError("The manager's answer does not belong to this token.") from None


async def issue_token(
    redis: Redis, grant: JoinGrant, url: str, authority: str, seconds: int
) -> JoinToken:
    """Store the grant for `seconds`, and return the token that fetches it from `url`."""
    name, key = grant.host.name, Fernet.generate_key().decode()
    token = JoinToken(name, url, authority, key, int(time.time()) + seconds)
    await redis.set(grant_key(name), token.seal(grant), ex=seconds)
    return token


async def redeem(token: JoinToken) -> JoinGrant:
    """Fetch and delete the token's grant, from a Redis that the token's authority signed."""
    with authority_file(token.authority) as authority:
        try:
            async with redis_session(token.redis, authority) as redis:
                sealed = await redis.getdel(grant_key(token.name))
        except PoolError as error:
            if not isinstance(error.__cause__, AuthenticationError):
                raise PoolError(f"{error}\nThe token is not used up.") from None
            sealed = None
    if sealed is None:
        fate = "has expired" if time.time() >= token.expires else "has been used, or was withdrawn"
        guest = guest_name(token.name)
        again = f"flock admit {guest}" if guest else f"token {token.name}"
        raise PoolError(f"This token {fate}. For another, run on the manager: kuntur {again}")
    return token.unseal(str(sealed))


def provisioners(brokers: SiteBrokers, authority: str) -> dict[str, RedisAccounts | RabbitAccounts]:
    """What changes the accounts of each broker, by the broker's kind."""
    return {
        "redis": RedisAccounts(brokers.redis, authority, save=not brokers.own_redis),
        "rabbitmq": RabbitAccounts(brokers.rabbitmq, brokers.rabbitmq_api, authority),
    }


def objection_to_joining(name: str, token: SharedToken, roster: Roster) -> str:
    """Why a token for many hosts does not admit a host of this name, if it does not."""
    rejoin = "kuntur revoke --may-rejoin"
    if guest_name(name.lower()) is not None or "@" in name or name.lower() == "localhost":
        return f"A host cannot be called {name}. Choose another name with --name."
    if not matches_host(token.pattern, name):
        return f"This token is for hosts named {token.pattern}, and this one is {name}."
    taken = (each.name for each in roster.accounts if each.user != each.name)
    if other := next((each for each in taken if _are_alike(each, name)), None):
        return (
            f"The pool already has a host named {other}. If this one replaces it, run on the "
            f"manager: {rejoin} {other}"
        )
    if other := next((each for each in token.revoked if _are_alike(each, name)), None):
        return f"{other} was revoked. To let it back, run on the manager: {rejoin} {other}"
    if len(token.hosts) >= token.limit:
        return f"This token has enrolled its limit of {token.limit}. Make another on the manager."
    return ""


def _are_alike(first: str, second: str) -> bool:
    """Whether one name could pass for the other in commands, which ignore case and domains."""
    shorter, longer = sorted((f"{first.lower()}.", f"{second.lower()}."), key=len)
    return longer.startswith(shorter)


class Enrolment:
    """Changes the manager's roster, and the brokers' accounts with it."""

    def __init__(self, home: SiteHome, say: Say, servers: Servers | None = None) -> None:
        """`servers` are the manager's own brokers. The master, which has them, passes them in."""
        self._servers = servers
        self._home = home
        self._say = say
        self._roster = Roster.read(home)
        self._manager = HostRecord.read(home)

    @classmethod
    @contextmanager
    def opened(cls, home: SiteHome, say: Say, servers: Servers | None = None) -> Iterator[Self]:
        """An enrolment that holds the host's lock while it is used."""
        Roster.read(home)  # raises if this host is no manager
        with home.changing(say):
            yield cls(home, say, servers)

    async def invite(self, name: str, roles: Sequence[str], seconds: int) -> JoinToken:
        """Make a host's accounts, whose passwords only the token's first user will learn."""
        accounts = [new_account(role, name) for role in roles]
        join_account = new_account(JOIN, name)
        earlier = self._accounts_of(name)
        async with self._redis() as redis:
            if await redis.exists(MachineKeys(name).heartbeat, ScheddKeys(name).ad):
                raise PoolError(f"{name} is in the pool. First run: kuntur revoke {name}")
            if earlier:
                self._say(f"The earlier token and accounts of {name} are now void.")
            self._roster.retire(earlier)
            self._roster.retire(await self._used_join_accounts(redis))
            self._roster.accounts += [*accounts, join_account]
            await self.apply([*accounts, join_account])
            grant = self._grant(accounts)
            url = self._roster.credentials(join_account, self._home).collector
            return await issue_token(redis, grant, url, self._home.trusted.read_text(), seconds)

    async def invite_many(
        self, roles: Sequence[str], seconds: int, limit: int, pattern: str
    ) -> JoinToken:
        """Make a token with which up to `limit` hosts, whose names match `pattern`, can join."""
        account = new_account(ENROL, f"token-{secrets.token_hex(4)}")
        expires = int(time.time()) + seconds
        self._roster.accounts.append(account)
        self._roster.tokens.append(SharedToken(account.name, list(roles), expires, limit, pattern))
        await self.apply([account])
        url = self._roster.credentials(account, self._home).collector
        return JoinToken(account.name, url, self._home.trusted.read_text(), "", expires, True)

    async def admit(self, token_id: str, name: str, secret: str) -> JoinGrant:
        """Make the accounts of a host that has a token for many. Its secret gives the passwords."""
        token = next((each for each in self._roster.tokens if each.id == token_id), None)
        if token is None or token.has_expired:
            raise PoolError(
                "This token has expired, or was withdrawn. Make another on the manager."
            )
        check_name(name, "This host's name")
        accounts = [
            each._replace(password=hmac.digest(secret.encode(), each.user.encode(), "sha256").hex())
            for each in (new_account(role, name) for role in token.roles)
        ]
        if not all(each in self._roster.accounts for each in accounts):  # else it is asking again
            if objection := objection_to_joining(name, token, self._roster):
                raise PoolError(objection)
            async with self._redis() as redis:
                if SUBMIT in token.roles and await redis.exists(QueueKeys(name).meta):
                    raise PoolError(
                        f"The pool keeps the queue of an earlier {name}, which only a token of its "
                        f"own opens. Run on the manager: kuntur token --submit {name}"
                    )
            token.hosts.append(name)
            self._roster.accounts += accounts
        await self.apply(accounts)
        return self._grant(accounts)

    async def unused_tokens(self) -> dict[str, int]:
        """By host, when each token for one host that has not been used expires."""
        names = [each.name for each in self._roster.accounts if each.role == JOIN]
        async with self._redis() as redis:
            left = {name: await redis.ttl(grant_key(name)) for name in names}
        return {name: int(time.time()) + seconds for name, seconds in left.items() if seconds > 0}

    async def delete_expired_tokens(self) -> None:
        expired = {each.id for each in self._roster.tokens if each.has_expired}
        self._roster.retire([each for each in self._roster.accounts if each.name in expired])
        await self.apply([])

    async def revoke(self, name: str, may_rejoin: bool = False) -> None:
        """Withdraw a token, or shut out a host. Only if it `may_rejoin` do old tokens admit it."""
        accounts = self._accounts_of(name)
        is_known = any(name in token.revoked for token in self._roster.tokens)
        for token in self._roster.tokens:
            token.revoked = [each for each in token.revoked if each != name]
            if may_rejoin:
                token.hosts = [each for each in token.hosts if each != name]
            else:
                token.revoked.append(name)
        if not (accounts or is_known or any(each.name == name for each in self._roster.retired)):
            members = sorted({e.name for e in self._roster.accounts if e.role in MEMBER_SETS})
            raise PoolError(f"The pool has no host {name}. It has: {', '.join(members)}")
        self._roster.retire(accounts)
        await self.apply([])

    async def apply(self, add: Sequence[BrokerAccount], stopped: Collection[str] = ()) -> None:
        """Make the brokers agree with the roster, given which of its accounts may be new to them.

        A `stopped` broker of the manager's own reads its accounts when it starts.
        """
        roster = self._roster
        # Stored first, so that no restart of a broker brings a deleted account back.
        roster.write(self._home)
        if not stopped:
            if self._servers is None:
                self._servers = servers_of(self._home, roster.brokers, self._say)
            for server in self._servers:
                server.write_accounts(roster.accounts)
        # A retired account's name may be in use again, and deletion goes by name.
        again = [each for each in roster.accounts if each.user in {r.user for r in roster.retired}]
        missed = await self._change(list(dict.fromkeys([*add, *again])), stopped)
        for trouble in missed:
            self._say(f"Warning: {trouble}\nWhen that node is back, run: kuntur setup")
        if not missed:
            roster.retired = []
            roster.write(self._home)

    async def _change(self, add: Sequence[BrokerAccount], stopped: Collection[str]) -> list[str]:
        """Change both brokers, so that an outage of one keeps no revoked host in the other."""
        missed, failures = [], []
        for kind, broker in provisioners(self._roster.brokers, str(self._home.trusted)).items():
            try:
                if kind not in stopped:
                    missed += await broker.change(self._roster.retired, add)
                    if kind == "redis":
                        await self._update_members()
            except PoolError as error:
                failures.append(str(error))
        if failures:
            advice = "The change is recorded, but not complete. Run this command again."
            raise PoolError("\n".join([*failures, advice]))
        return missed

    async def _update_members(self) -> None:
        async with self._redis() as redis:
            current = {each.user for each in self._roster.accounts}
            await store_members(redis, self._roster.accounts)
            for account in self._roster.retired:
                if account.role == MACHINE:
                    await withdraw(redis, account.name)
                elif account.role == SUBMIT:
                    await withdraw_schedd(redis, account.name)
                elif account.role == JOIN and account.user not in current:
                    await redis.delete(grant_key(account.name))
                if account.role in MEMBER_SETS and account.name != self._manager.name:
                    await redis.delete(MasterKeys(account.name).settings)
            hosts = self._roster.hosts(self._manager)
            if self._home.published.exists():
                await store_settings(redis, hosts, read_published(self._home), replace=False)

    def _grant(self, accounts: Sequence[BrokerAccount]) -> JoinGrant:
        name, roles = accounts[0].name, [each.role for each in accounts]
        return JoinGrant(
            HostRecord(name, roles, self._manager.name, self._manager.uid_domain),
            {each.user: self._roster.credentials(each, self._home) for each in accounts},
        )

    async def _used_join_accounts(self, redis: Redis) -> list[BrokerAccount]:
        """The accounts of tokens that were used, or have expired."""
        join_accounts = [each for each in self._roster.accounts if each.role == JOIN]
        return [each for each in join_accounts if not await redis.exists(grant_key(each.name))]

    def _accounts_of(self, name: str) -> list[BrokerAccount]:
        if name == self._manager.name:
            raise PoolError(
                f"{name} is the central manager. `kuntur setup --worker` lets it run jobs, "
                "and `kuntur setup --no-worker` stops that."
            )
        return [each for each in self._roster.accounts if each.name == name and each.user != name]

    def _redis(self) -> AbstractAsyncContextManager[Redis]:
        return redis_session(self._roster.brokers.redis, str(self._home.trusted))
