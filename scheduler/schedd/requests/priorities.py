"""Passing the questions of `condor_userprio` and `kuntur why` to the negotiator."""

import asyncio
import json
import secrets
import time

import msgspec
import structlog

from ....shared.brokers import addresses, keys
from ....shared.classad import Attributes
from ....shared.client.requests import AccountEdit
from ....shared.client.standing import Prospect
from ....shared.protocol.accounting import AccountAnswer, AccountRequest
from .checks import RequestError
from .session import Session

_PATIENCE_SECONDS = 30
_PROSPECTS_SECONDS = 5  # here, silence is an answer too
_FIRST_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.25
_REPEAT_SECONDS = 5

log = structlog.get_logger()


async def accounts(session: Session) -> list[Attributes]:
    return (await _ask(session, AccountRequest(secrets.token_hex(16)))).ads


async def edit_account(session: Session, edit: AccountEdit, name: str, value: float) -> None:
    if session.flock or not session.is_superuser:
        raise RequestError("Only the pool's own QUEUE_SUPER_USERS may change priorities and usage.")
    log.info("account_edit_asked", edit=edit, submitter=name, value=value, user=session.user)
    await _ask(session, AccountRequest(secrets.token_hex(16), edit, name, value))


async def prospects(session: Session, groups: list[str]) -> dict[str, Prospect]:
    request = AccountRequest(secrets.token_hex(16), groups=groups)
    return (await _ask(session, request, _PROSPECTS_SECONDS)).prospects


async def _ask(
    session: Session, request: AccountRequest, patience: float = _PATIENCE_SECONDS
) -> AccountAnswer:
    pool = session.flock or session.services.pools.home
    deadline, pause = time.monotonic() + patience, _FIRST_POLL_SECONDS
    due = 0.0
    while not (text := await pool.collector.get(keys.negotiator_answer(request.token))):
        now = time.monotonic()
        if now > deadline:
            late = " The change may yet be made when it is back." if request.edit else ""
            raise RequestError(f"The negotiator does not answer.{late}")
        # An edit is sent once: a late repeat could undo a newer one.
        if now >= due and pool.link.is_ready:
            pool.link.send(addresses.NEGOTIATOR, request)
            due = deadline if request.edit else now + _REPEAT_SECONDS
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_POLL_SECONDS)
    answer = msgspec.convert(json.loads(text), AccountAnswer)
    if answer.error:
        raise RequestError(answer.error)
    return answer
