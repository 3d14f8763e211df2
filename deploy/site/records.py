"""What a host stores about its part in a shared pool, and the manager about the whole pool."""

import time
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from ...shared.brokers.credentials import BrokerUrl, Credentials
from ..brokers.accounts import (
    MEMBER_SETS,
    BrokerAccount,
    credentials_of,
    daemons_of,
    is_guest,
    user_of,
)
from ..home import PoolError, SiteHome, read_record, write_record


class HostRecord(msgspec.Struct, frozen=True):
    """A host's name and roles, and which pool it is in: the file host.json."""

    name: str
    roles: list[str]
    manager: str
    uid_domain: str
    format: Literal[1] = 1

    @classmethod
    def read(cls, home: SiteHome) -> Self:
        if record := read_record(home.host, cls):
            return record
        raise PoolError(
            "This host is in no shared pool. Run `kuntur setup` or `kuntur join` first."
        )

    def write(self, home: SiteHome) -> None:
        write_record(home.host, self)

    @property
    def daemons(self) -> list[tuple[str, str]]:
        return [daemon for role in self.roles for daemon in daemons_of(role, self.name)]

    def credentials(self, home: SiteHome) -> Credentials:
        """Those with which its master logs in."""
        return Credentials.read(home.credentials(user_of(self.roles[0], self.name)))


class SharedToken(msgspec.Struct):
    """What the manager keeps of a token for many hosts."""

    id: str
    roles: list[str]
    expires: int
    limit: int  # of hosts
    pattern: str  # that their names must match
    hosts: list[str] = []  # that have used it
    revoked: list[str] = []  # since it was made, which it must not let back in

    @property
    def has_expired(self) -> bool:
        return time.time() >= self.expires


class SiteBrokers(msgspec.Struct, frozen=True):
    """Where a shared pool's brokers are. The URLs hold an administrator's login."""

    redis: str
    rabbitmq: str
    rabbitmq_api: list[str]
    own_redis: bool  # whether the manager's master runs it
    own_rabbitmq: bool
    redis_from_conda: bool = False

    @property
    def own(self) -> set[str]:
        kinds = {"redis": self.own_redis, "rabbitmq": self.own_rabbitmq}
        return {kind for kind, is_own in kinds.items() if is_own}


class Roster(msgspec.Struct):
    """The manager's list of all accounts, roster.json. The brokers are made to agree with it."""

    brokers: SiteBrokers
    accounts: list[BrokerAccount] = []
    retired: list[BrokerAccount] = []  # still to be deleted from some broker
    format: Literal[1] = 1
    tokens: list[SharedToken] = []

    @classmethod
    def read(cls, home: SiteHome) -> Self:
        if record := read_record(home.roster, cls):
            return record
        raise PoolError(
            "This host is not a central manager. Run this where `kuntur setup` was run."
        )

    def write(self, home: SiteHome) -> None:
        write_record(home.roster, self)

    def retire(self, accounts: list[BrokerAccount]) -> None:
        self.accounts = [each for each in self.accounts if each not in accounts]
        self.retired += accounts
        self.tokens = [t for t in self.tokens if all(t.id != each.name for each in accounts)]

    def hosts(self, manager: HostRecord) -> list[HostRecord]:
        """The manager, and then every other host that has accounts. Guests are not hosts."""
        roles: dict[str, list[str]] = {}
        for each in self.accounts:
            if each.role in MEMBER_SETS and not is_guest(each) and each.name != manager.name:
                roles.setdefault(each.name, []).append(each.role)
        return [
            manager,
            *(replace(manager, name=name, roles=roles[name]) for name in sorted(roles)),
        ]

    def credentials(self, account: BrokerAccount, home: SiteHome) -> Credentials:
        redis, amqp = map(BrokerUrl.parse, (self.brokers.redis, self.brokers.rabbitmq))
        return credentials_of(account, redis, amqp, str(home.trusted))
