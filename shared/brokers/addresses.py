"""RabbitMQ's accounts, exchanges and queues. Each queue is bound under its own name."""

from typing import NamedTuple

TO_MACHINES = "machines"  # written by the negotiator and submit hosts
TO_SHADOWS = "reports"  # written by machines
TO_SCHEDDS = "offers"  # written by the negotiator
TO_NEGOTIATOR = "grants"  # written by submit hosts
TO_SUBMIT_HOSTS = "queries"  # written by submit hosts

NEGOTIATOR_ACCOUNT = "negotiator"
_MACHINE_PREFIX = "machine."
_SUBMIT_PREFIX = "submit."


class Address(NamedTuple):
    """Where a message is sent: a queue, and the exchange through which it may be written."""

    exchange: str
    queue: str


NEGOTIATOR = Address(TO_NEGOTIATOR, "negotiator")


def schedd(name: str) -> Address:
    return Address(TO_SCHEDDS, f"schedd.{name}")


def queries(schedd: str) -> Address:
    return Address(TO_SUBMIT_HOSTS, f"queries.{schedd}")


def machine_control(machine: str) -> Address:
    return Address(TO_MACHINES, f"startd.{machine}.control")


def machine_data(machine: str) -> Address:
    return Address(TO_MACHINES, f"startd.{machine}.data")


def shadow_control(schedd: str) -> Address:
    return Address(TO_SHADOWS, f"shadow.{schedd}.control")


def shadow_data(schedd: str) -> Address:
    return Address(TO_SHADOWS, f"shadow.{schedd}.data")


def machine_account(machine: str) -> str:
    return _MACHINE_PREFIX + machine


def submit_account(schedd: str) -> str:
    """The account that a schedd and its shadow share."""
    return _SUBMIT_PREFIX + schedd


def machine_of(account: str) -> str | None:
    return account.removeprefix(_MACHINE_PREFIX) if account.startswith(_MACHINE_PREFIX) else None


def schedd_of(account: str) -> str | None:
    return account.removeprefix(_SUBMIT_PREFIX) if account.startswith(_SUBMIT_PREFIX) else None
