"""What a host remembers of its part in the pool, and the manager of the whole."""

from pathlib import Path
from typing import Literal, Self, TypeVar

import msgspec

from ...shared.brokers.credentials import Credentials
from ...shared.brokers.urls import BrokerUrl
from ..pool.accounts import Account, credentials_of, daemons_of
from ..pool.home import PoolError, write_private
from .home import SiteHome

Record = TypeVar("Record")


class Host(msgspec.Struct, frozen=True):
    name: str
    roles: list[str]
    manager: str
    uid_domain: str
    format: Literal[1] = 1

    @classmethod
    def read(cls, home: SiteHome) -> Self:
        missing = "This host is in no shared pool. Run `kuntur setup` or `kuntur join` first."
        return _read(home.host, cls, missing)

    def write(self, home: SiteHome) -> None:
        _write(home.host, self)

    @property
    def daemons(self) -> list[tuple[str, str]]:
        return [daemon for role in self.roles for daemon in daemons_of(role, self.name)]


class Brokers(msgspec.Struct, frozen=True):
    """URLs with an administrator's login."""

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
    """The truth about accounts: the brokers are made to agree with it."""

    brokers: Brokers
    accounts: list[Account] = []
    retired: list[Account] = []  # still to be deleted from some broker
    format: Literal[1] = 1

    @classmethod
    def read(cls, home: SiteHome) -> Self:
        missing = "This host is not a central manager. Run this where `kuntur setup` was run."
        return _read(home.roster, cls, missing)

    def write(self, home: SiteHome) -> None:
        _write(home.roster, self)

    def retire(self, accounts: list[Account]) -> None:
        self.accounts = [each for each in self.accounts if each not in accounts]
        self.retired += accounts

    def credentials(self, account: Account, home: SiteHome) -> Credentials:
        redis, amqp = map(BrokerUrl.parse, (self.brokers.redis, self.brokers.rabbitmq))
        return credentials_of(account, redis, amqp, str(home.trusted))


def _read(path: Path, kind: type[Record], missing: str) -> Record:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        raise PoolError(missing) from None
    except msgspec.DecodeError as error:
        raise PoolError(f"{path} is damaged, or is of a later release: {error}") from None


def _write(path: Path, record: msgspec.Struct) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(record)).decode() + "\n")
