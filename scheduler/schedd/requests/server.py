"""The users' socket: who is calling, and which function answers what."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any

import msgpack
import msgspec

from ....shared.brokers.redis_link import OUTAGES
from ....shared.client.requests import CLIENT_VERSION
from ....shared.daemon.faults import report_fault
from ....shared.directory import DirectoryError
from ....shared.errors import KunturError
from ....shared.local.packing import pack, unpack, unpacker
from ....shared.local.sockets import peer_uid
from .. import metrics
from ..remote.relay import Remote
from . import (
    acting,
    browsing,
    census,
    delays,
    directing,
    following,
    logging_in,
    paging,
    priorities,
    queries,
    reruns,
    submitting,
    suitability,
    watching,
)
from .checks import RequestError
from .gate import Gate, Tab
from .session import Services, Session, Writer

_READ_BYTES = 2**18

Handler = Callable[..., Coroutine[Any, Any, object]]

_HANDLERS: tuple[Handler, ...] = (
    queries.info,
    queries.locate,
    queries.query,
    queries.history,
    queries.summarize,
    queries.ads,
    queries.metrics,
    delays.obstacle,
    delays.stuck_logs,
    submitting.new_cluster,
    submitting.stage_cluster,
    submitting.stage_jobs,
    submitting.commit_clusters,
    submitting.was_submitted,
    reruns.begin_rerun,
    watching.latest_clusters,
    watching.note_watched,
    acting.act,
    acting.edit,
    acting.reschedule,
    directing.drain,
    directing.cancel_drain,
    directing.vacate_slots,
    directing.take_back,
    priorities.accounts,
    priorities.edit_account,
    priorities.prospects,
    census.census,
    queries.consumption,
    suitability.unsuited,
    following.events,
    following.peek,
    paging.page,
    browsing.overview,
    browsing.job_events,
    browsing.kept_file,
    logging_in.issue_token,
    logging_in.list_tokens,
    logging_in.revoke_tokens,
    logging_in.log_in,
    logging_in.log_out,
)
# All that passes between submit hosts.
_RELAYED = (queries.info, queries.query, queries.history, queries.summarize)
# These are answered here, whichever schedd the caller named.
_ABOUT_THE_POOL = (queries.locate, queries.ads, priorities.accounts, priorities.edit_account)
# All that a token of the web pages allows: with it, nobody can run a program or make another.
_WITH_A_TOKEN = (
    *_RELAYED,
    *(census.census, queries.consumption, priorities.prospects),
    *(queries.locate, queries.ads, priorities.accounts, acting.act, following.peek, paging.page),
    *(browsing.overview, browsing.job_events, browsing.kept_file, logging_in.log_out),
)


def _arguments_of(handler: Handler) -> type[msgspec.Struct]:
    """A request takes its handler's name, and is checked against its annotations."""
    _, *parameters = inspect.signature(handler).parameters.values()
    fields = [
        (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
        for p in parameters
    ]
    return msgspec.defstruct("Arguments", fields)


_REQUESTS = {handler.__name__: (handler, _arguments_of(handler)) for handler in _HANDLERS}


async def serve_user(
    services: Services, gate: Gate, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        user, objection = await gate.identify(peer_uid(writer.get_extra_info("socket")))
    except DirectoryError as error:
        writer.write(pack(["error", f"The schedd cannot tell who you are: {error}."]))
        writer.close()
        return
    session = Session(services, user, writer, objection_to_jobs=objection)
    broken = (ConnectionError, ValueError, TypeError, msgpack.UnpackException)
    try:
        with gate.admit(session.user) as tab, contextlib.suppress(*broken):
            await _converse(session, reader, tab)
    except RequestError as error:
        writer.write(pack(["error", str(error)]))
    finally:
        submitting.abandon(session)
        reruns.end_rerun(session)
        # To wait until a caller has read the rest would keep a connection that is not counted.
        if writer.transport.get_write_buffer_size():
            writer.transport.abort()
        writer.close()


async def _converse(session: Session, reader: asyncio.StreamReader, tab: Tab) -> None:
    requests = unpacker()
    while data := await reader.read(_READ_BYTES):
        tab.receive(len(data))
        requests.feed(data)
        for request in requests:
            await _answer(session, request)
            jobs = sum(cluster.size for cluster, _ in session.staged.values())
            tab.settle(len(session.reserved) + len(session.staged), jobs)


async def serve_stranger(services: Services, user: str, packed: bytes, writer: Writer) -> None:
    """Answer a request that another schedd passes on."""
    try:
        request = unpack(packed)
    except (ValueError, TypeError, msgpack.UnpackException):
        request = None
    await _answer(Session(services, user, writer, is_stranger=True), request)


async def _answer(session: Session, request: Any) -> None:
    began = time.monotonic()
    try:
        handler, arguments = _read(request)
        if session.is_stranger and handler not in _RELAYED:
            raise RequestError("Another submit host may only read this queue and its history.")
        logging_in.check_login(session)
        if session.login and handler not in _WITH_A_TOKEN:
            raise RequestError("A token allows only what the web pages do.")
        if session.flock and not session.remote and handler not in _ABOUT_THE_POOL:
            session.remote = await session.flock.relay.find_only()
        if session.remote and handler not in _ABOUT_THE_POOL:
            value = await _pass_on(session, session.remote, handler, request)
        else:
            work = handler(session, *msgspec.structs.astuple(arguments))
            value = await session.services.throttle.run(session.user, work)
        await session.send("done", value)
    except KunturError as error:
        await _refuse(session, str(error))
    except ConnectionError:
        raise
    except OUTAGES as error:
        await _refuse(session, f"The schedd cannot reach Redis: {error}")
    except Exception as error:
        await _refuse(session, report_fault(error, user=session.user))
    else:
        metrics.REQUESTS.labels(handler.__name__).observe(time.monotonic() - began)


async def _pass_on(session: Session, remote: Remote, handler: Handler, request: object) -> object:
    if handler not in _RELAYED:
        raise RequestError(
            f"Schedd {remote.name} is on another submit host, so condor_q and condor_history are "
            "all that reach it from here. Log in to that host to submit, change or follow its jobs."
        )
    patience = session.services.options().query_timeout
    return await remote.asker.ask(remote.name, session.user, request, session.send_part, patience)


async def _refuse(session: Session, message: str) -> None:
    submitting.abandon(session)
    await session.send("error", message)


def _read(request: Any) -> tuple[Handler, msgspec.Struct]:
    match request:
        case [version, str(name), arguments] if version == CLIENT_VERSION and name in _REQUESTS:
            handler, shape = _REQUESTS[name]
            try:
                return handler, msgspec.convert(arguments, shape)
            except msgspec.ValidationError as error:
                raise RequestError(f"Bad {name} request: {error}") from None
    raise RequestError("The schedd does not know this request; it may be of another release.")
