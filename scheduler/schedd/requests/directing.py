"""Administrators' orders to machines."""

from collections.abc import Callable

import structlog

from ....shared.client.requests import AfterDrain, Speed
from ....shared.collector.machines import read_heartbeats
from ....shared.protocol.orders import CancelDrain, Directive, Drain, VacateSlots
from .checks import RequestError
from .session import Session

log = structlog.get_logger()


async def drain(session: Session, machine: str, speed: Speed, reason: str, then: AfterDrain) -> str:
    why = reason or f"by user {session.user}"
    return str(await _direct(session, machine, lambda n, i: Drain(n, i, speed, why, then)))


async def cancel_drain(session: Session, machine: str, drain_id: str) -> None:
    await _direct(session, machine, lambda n, i: CancelDrain(n, i, drain_id))


async def vacate_slots(
    session: Session, machine: str, slots: list[str] | None, at_once: bool
) -> None:
    await _direct(session, machine, lambda n, i: VacateSlots(n, i, slots, at_once))


async def take_back(session: Session, machine: str) -> None:
    """Any user may end a spell that is for them alone."""
    bad_machines = session.services.bad_machines
    if not bad_machines.end(machine, None if session.is_superuser else session.user):
        if bad_machines.spells(machine):
            raise RequestError(
                f"{machine} is not set aside for you alone, so only a user in "
                "QUEUE_SUPER_USERS may take it back."
            )
        raise RequestError(f"{machine} is not set aside.")
    log.info("taking_back", machine=machine, user=session.user)
    await session.services.clerk.journal.stored()


async def _direct(session: Session, machine: str, write: Callable[[int, str], Directive]) -> int:
    """`write` takes the request's number, which is returned, and the startd's incarnation."""
    if not session.is_superuser:
        raise RequestError("Only a user in QUEUE_SUPER_USERS may give orders to machines.")
    if session.flock:
        raise RequestError("The machines of another pool take orders only from its own hosts.")
    heartbeat = (await read_heartbeats(session.services.collector, [machine])).get(machine)
    if heartbeat is None:
        raise RequestError(f"unknown host {machine}")
    directive = write(session.services.machines.new_request(), heartbeat.incarnation)
    log.info("directing", machine=machine, kind=type(directive).__name__, user=session.user)
    if error := (await session.services.machines.ask(machine, directive)).error:
        raise RequestError(f"{machine} refuses: {error}.")
    return directive.request
