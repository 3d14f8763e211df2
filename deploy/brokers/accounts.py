"""A pool's broker accounts. Turns broker_config/accounts.toml into each broker's own format."""

import base64
import hashlib
import re
import secrets
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ...shared.brokers import addresses, keys
from ...shared.brokers.credentials import BrokerUrl, Credentials
from ...shared.job.flocking import guest_name
from ..home import ADMIN, READER, Home, PoolError, write_private

BROKER_CONFIG = Path(__file__).parents[2] / "broker_config"
VHOST = "kuntur"
MACHINE, SUBMIT, NEGOTIATOR = "machine", "submit", addresses.NEGOTIATOR_ACCOUNT
MEMBER_SETS = {MACHINE: keys.MACHINES, SUBMIT: keys.SCHEDDS}
_DAEMONS = {SUBMIT: ("schedd", "shadow"), NEGOTIATOR: ("negotiator",), MACHINE: ("startd",)}

# Names become parts of keys, patterns and file names, where these characters mean nothing.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,199}")


class BrokerAccount(NamedTuple):
    """A login to the brokers. Its role, such as `machine`, decides its rights."""

    user: str
    role: str
    name: str  # of its machine or schedd
    password: str


def check_name(name: str, what: str) -> None:
    if not _NAME.fullmatch(name):
        raise PoolError(
            f"{what} is {name!r}, but a name starts with a letter or digit, "
            "and has at most 200 letters, digits and characters of `_.@-`"
        )


def user_of(role: str, name: str) -> str:
    """The user name of an account. A role that the pool has only once is its own user name."""
    return role if role in (ADMIN, READER, NEGOTIATOR) else f"{role}.{name}"


def new_account(role: str, name: str = "") -> BrokerAccount:
    user = user_of(role, name)
    name = role if user == role else name
    check_name(name, f"A {role} account's name")
    return BrokerAccount(user, role, name, secrets.token_hex(24))


def new_accounts(machines: Iterable[str], schedds: Iterable[str]) -> list[BrokerAccount]:
    """Every account of a pool, each with a new password."""
    return [
        *(new_account(role) for role in (ADMIN, READER, NEGOTIATOR)),
        *(new_account(SUBMIT, name) for name in schedds),
        *(new_account(MACHINE, name) for name in machines),
    ]


def is_guest(account: BrokerAccount) -> bool:
    return account.role == SUBMIT and guest_name(account.name) is not None


def daemons_of(role: str, name: str) -> list[tuple[str, str]]:
    """The kind and the account of each daemon that fills a role."""
    return [(kind, user_of(role, name)) for kind in _DAEMONS.get(role, ())]


def credentials_of(
    account: BrokerAccount, redis: BrokerUrl, amqp: BrokerUrl, authority: str = ""
) -> Credentials:
    def login(url: BrokerUrl) -> str:
        return str(url._replace(user=account.user, password=account.password))

    return Credentials(
        name=account.name,
        amqp=login(amqp) if uses_rabbitmq(account) else "",
        collector=login(redis),
        queue=login(redis) if account.role == SUBMIT and not is_guest(account) else "",
        authority=authority,
    )


def write_credentials(home: Home, credentials: Mapping[str, Credentials]) -> None:
    for user, each in credentials.items():
        write_private(home.credentials(user), msgspec.json.encode(each).decode())


def redis_rules(account: BrokerAccount) -> list[str]:
    digest = hashlib.sha256(account.password.encode()).hexdigest()
    return ["on", f"#{digest}", *_role(account)["redis"].format(name=account.name).split()]


def redis_acl(accounts: Iterable[BrokerAccount]) -> str:
    # No one can log in as `default`, but Redis 7.0 replays stored transactions with its rights,
    # and drops those that it may not make.
    lines = ["user default off resetpass allkeys allchannels allcommands"]
    lines += [f"user {account.user} {' '.join(redis_rules(account))}" for account in accounts]
    return "\n".join(lines) + "\n"


def uses_rabbitmq(account: BrokerAccount) -> bool:
    return "reads" in _role(account)


def rabbitmq_definitions(
    accounts: Sequence[BrokerAccount], vhost: str = VHOST, replicated: bool = False
) -> dict[str, list[dict[str, object]]]:
    """The accounts and their queues. `replicated` queues outlive the loss of a cluster's node."""
    accounts = [account for account in accounts if uses_rabbitmq(account)]
    queues = [address for account in accounts for address in queues_of(account)]
    exchanges = {name for role in _rules()["roles"].values() for name in role.get("writes", ())}
    lasting = {"vhost": vhost, "durable": True, "auto_delete": False}
    arguments = _rules()["queue_arguments"] | (
        _rules()["replicated_queue_arguments"] if replicated else {}
    )
    return {
        "vhosts": [{"name": vhost}],
        "users": [rabbitmq_user(account) for account in accounts],
        "permissions": [_permissions(account, vhost) for account in accounts],
        "exchanges": [
            {**lasting, "name": name, "type": "direct", "internal": False, "arguments": {}}
            for name in sorted(exchanges)
        ],
        "queues": [
            {**lasting, "name": address.queue, "arguments": arguments} for address in queues
        ],
        "bindings": [_binding(address, vhost) for address in queues],
    }


@cache
def _rules() -> dict[str, Any]:
    return tomllib.loads((BROKER_CONFIG / "accounts.toml").read_text())


def _role(account: BrokerAccount) -> Any:
    return _rules()["roles"]["guest" if is_guest(account) else account.role]


def queues_of(account: BrokerAccount) -> Iterator[addresses.Address]:
    for exchange, queues in _role(account).get("reads", {}).items():
        for queue in queues:
            yield addresses.Address(exchange, queue.format(name=account.name))


def rabbitmq_user(account: BrokerAccount, *tags: str) -> dict[str, object]:
    salt = secrets.token_bytes(4)
    salted = salt + hashlib.sha256(salt + account.password.encode()).digest()
    return {
        "name": account.user,
        "password_hash": base64.b64encode(salted).decode(),
        "hashing_algorithm": "rabbit_password_hashing_sha256",
        "tags": list(tags),
    }


def _permissions(account: BrokerAccount, vhost: str) -> dict[str, object]:
    return {
        "user": account.user,
        "vhost": vhost,
        "configure": "^$",
        "write": _exactly(_role(account)["writes"]),
        "read": _exactly(address.queue for address in queues_of(account)),
    }


def _binding(address: addresses.Address, vhost: str) -> dict[str, object]:
    return {
        "vhost": vhost,
        "source": address.exchange,
        "destination": address.queue,
        "destination_type": "queue",
        "routing_key": address.queue,
        "arguments": {},
    }


def _exactly(names: Iterable[str]) -> str:
    return f"^({'|'.join(map(re.escape, names))})$"
