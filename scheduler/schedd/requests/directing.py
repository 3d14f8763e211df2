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
