"""Turns the rules in broker_config/accounts.toml into Redis's and RabbitMQ's own formats."""

import base64
import hashlib
import re
import secrets
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...shared.brokers import addresses
from .home import ADMIN, READER, PoolError

BROKER_CONFIG = Path(__file__).parents[2] / "broker_config"
VHOST = "kuntur"

# Names become parts of keys, patterns and file names, where these characters mean nothing.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,199}")


class Account(NamedTuple):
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


def new_accounts(machines: Iterable[str], schedds: Iterable[str]) -> list[Account]:
    """Every account of a pool, each with a new password."""
    holders = [
        *((role, role, role) for role in (ADMIN, READER, addresses.NEGOTIATOR_ACCOUNT)),
        *((addresses.submit_account(name), "submit", name) for name in schedds),
        *((addresses.machine_account(name), "machine", name) for name in machines),
    ]
    for _, role, name in holders:
        check_name(name, f"A {role} account's name")
    return [Account(*holder, password=secrets.token_hex(24)) for holder in holders]


def redis_acl(accounts: Iterable[Account]) -> str:
    # No one can log in as `default`, but Redis 7.0 replays stored transactions with its rights,
    # and drops those that it may not make.
    lines = ["user default off resetpass allkeys allchannels allcommands"]
    for account in accounts:
        digest = hashlib.sha256(account.password.encode()).hexdigest()
        rules = _role(account)["redis"].format(name=account.name).split()
        lines.append(f"user {account.user} on #{digest} {' '.join(rules)}")
    return "\n".join(lines) + "\n"


def uses_rabbitmq(account: Account) -> bool:
    return "reads" in _role(account)


def rabbitmq_definitions(accounts: Sequence[Account]) -> dict[str, list[dict[str, object]]]:
    accounts = [account for account in accounts if uses_rabbitmq(account)]
    feeds = [feed for account in accounts for feed in _queues(account)]
    exchanges = {name for role in _rules()["roles"].values() for name in role.get("writes", ())}
    lasting = {"vhost": VHOST, "durable": True, "auto_delete": False}
    return {
        "vhosts": [{"name": VHOST}],
        "users": [_user(account) for account in accounts],
        "permissions": [_permissions(account) for account in accounts],
        "exchanges": [
            {**lasting, "name": name, "type": "direct", "internal": False, "arguments": {}}
            for name in sorted(exchanges)
        ],
        "queues": [
            {**lasting, "name": feed.queue, "arguments": _rules()["queue_arguments"]}
            for feed in feeds
        ],
        "bindings": [_binding(feed) for feed in feeds],
    }


@cache
def _rules() -> dict[str, Any]:
    return tomllib.loads((BROKER_CONFIG / "accounts.toml").read_text())


def _role(account: Account) -> Any:
    return _rules()["roles"][account.role]


def _queues(account: Account) -> Iterator[addresses.Address]:
    for exchange, queues in _role(account)["reads"].items():
        for queue in queues:
            yield addresses.Address(exchange, queue.format(name=account.name))


def _user(account: Account) -> dict[str, object]:
    salt = secrets.token_bytes(4)
    salted = salt + hashlib.sha256(salt + account.password.encode()).digest()
    return {
        "name": account.user,
        "password_hash": base64.b64encode(salted).decode(),
        "hashing_algorithm": "rabbit_password_hashing_sha256",
        "tags": [],
    }


def _permissions(account: Account) -> dict[str, object]:
    return {
        "user": account.user,
        "vhost": VHOST,
        "configure": "^$",
        "write": _exactly(_role(account)["writes"]),
        "read": _exactly(feed.queue for feed in _queues(account)),
    }


def _binding(feed: addresses.Address) -> dict[str, object]:
    return {
        "vhost": VHOST,
        "source": feed.exchange,
        "destination": feed.queue,
        "destination_type": "queue",
        "routing_key": feed.queue,
        "arguments": {},
    }


def _exactly(names: Iterable[str]) -> str:
    return f"^({'|'.join(map(re.escape, names))})$"
