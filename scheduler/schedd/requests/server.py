"""Reads clients' requests, checks their version and the caller's rights, and dispatches them."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, get_type_hints

import msgpack
import msgspec

from ....shared.brokers.redis_link import OUTAGES
from ....shared.daemon.faults import report_fault
from ....shared.errors import KunturError
from ....shared.ipc.packing import pack, unpack, unpacker
from ....shared.ipc.sockets import peer_uid
from ....shared.protocol.client.diagnosis import ClassifyJobs, GetClusterUsage, GetMatchOutlooks
from ....shared.protocol.client.events import GetJobEvents
from ....shared.protocol.client.jobs import (
    ActOnJobs,
    PeekAtJob,
    QueryHistory,
    QueryJobs,
    SummarizeQueue,
)
from ....shared.protocol.client.pool import (
    EditAccount,
    GetAccounts,
    GetScheddInfo,
    GetWorkerSources,
    LocateSchedd,
    QueryAds,
    QuerySlots,
)
from ....shared.protocol.client.request import (
    CLIENT_IS_OLDER,
    PROTOCOL_VERSION,
    SCHEDD_IS_OLDER,
    ClientRequest,
)
from ....shared.protocol.client.results import ListClustersInFolder, ListJobColumns, ReadResultFiles
from ....shared.protocol.client.web import GetJobPage, GetOverview, LogOut, ReadJobFile
from ....shared.shell.tunnel import splice
from ....shared.system.accounts import DirectoryError
from .. import monitoring
from ..options import ScheddOptions
from ..pacing import Throttle
from ..remote import OutgoingReply, RemoteSchedd
from .session import (
    ClientAdmission,
    ConnectionUsage,
    GatheredReplies,
    RequestError,
    Routes,
    Session,
)
from .site_policy import check_access
from .submission import SubmissionHandlers
from .tokens import TokenHandlers

_READ_BYTES = 2**18
_UNREADABLE = (ValueError, TypeError, msgpack.UnpackException)

# All that passes between submit hosts.
_RELAYED = (
    *(GetScheddInfo, QueryJobs, QueryHistory, SummarizeQueue),
    *(ClassifyJobs, GetClusterUsage, GetMatchOutlooks),
)
# These are answered here, whichever schedd the caller named.
_ABOUT_THE_POOL = (LocateSchedd, QueryAds, QuerySlots, GetWorkerSources, GetAccounts, EditAccount)
# All that a token of the web pages allows: with it, nobody can run a program or make another.
_WITH_A_TOKEN = (
    *_RELAYED,
    *(LocateSchedd, QueryAds, QuerySlots, GetWorkerSources, GetAccounts),
    *(ActOnJobs, PeekAtJob, GetJobPage, GetOverview, GetJobEvents, ReadJobFile, LogOut),
    *(ListJobColumns, ListClustersInFolder, ReadResultFiles),
)


class RequestParser:
    """Turns a frame into a request of a declared kind, or refuses it with the reason."""

    def __init__(self, kinds: Iterable[type[ClientRequest[Any]]]) -> None:
        self._kinds = {kind.wire_name: (kind, _schema_of(kind)) for kind in kinds}

    def parse(self, frame: object) -> ClientRequest[Any]:
        match frame:
            case [int(version), *_] if version > PROTOCOL_VERSION:
                raise RequestError(SCHEDD_IS_OLDER)
            case [int(version), str(name), fields]:
                if name not in self._kinds or version < self._kinds[name][0].version:
                    raise RequestError(CLIENT_IS_OLDER)
                kind, schema = self._kinds[name]
                try:
                    return kind(*msgspec.structs.astuple(msgspec.convert(fields, schema)))
                except msgspec.ValidationError as error:
                    raise RequestError(f"Bad {name} request: {error}") from None
        raise RequestError("Bad request: it is not of the form [version, name, fields].")


def _schema_of(kind: type[ClientRequest[Any]]) -> type[msgspec.Struct]:
    types = get_type_hints(kind)
    fields = [(n, types[n], getattr(kind, n, msgspec.NODEFAULT)) for n in kind.field_names]
    return msgspec.defstruct("Fields", fields, forbid_unknown_fields=True)


@dataclass(eq=False)
class RequestServer:
    """Serves the users' socket, and the requests that other schedds relay."""

    options: Callable[[], ScheddOptions]
    submissions: SubmissionHandlers
    tokens: TokenHandlers
    other_routes: Routes

    def __post_init__(self) -> None:
        routes = [*self.submissions.routes(), *self.tokens.routes(), *self.other_routes]
        self._handlers = dict(routes)
        self._parser = RequestParser(self._handlers)
        self._throttle = Throttle()

    async def serve_user(
        self, admission: ClientAdmission, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            user, objection = await admission.identify(peer_uid(writer.get_extra_info("socket")))
        except DirectoryError as error:
            writer.write(pack(["error", f"The schedd cannot tell who you are: {error}."]))
            writer.close()
            return
        replies = GatheredReplies(writer)
        session = Session(user, replies, self.options, objection_to_jobs=objection)
        try:
            with admission.admit(user) as usage, suppress(ConnectionError, *_UNREADABLE):
                session.forget_request = usage.forget_request
                await self._read_requests(session, reader, replies, usage)
                if session.handed_to:
                    await splice((reader, writer), session.handed_to)
        except RequestError as error:
            replies.write(pack(["error", str(error)]))
        finally:
            replies.flush()
            self.submissions.end_session(session)
            if session.handed_to:
                session.handed_to[1].transport.abort()
            # To wait until a caller has read the rest would keep a connection that is not counted.
            if writer.transport.get_write_buffer_size():
                writer.transport.abort()
            writer.close()

    async def serve_relayed(self, user: str, packed: bytes, reply: OutgoingReply) -> None:
        try:
            frame = unpack(packed)
        except _UNREADABLE:
            frame = None
        host = reply.schedd.rpartition("@")[2]
        session = Session(user, reply, self.options, is_relayed=True, relayed_from=host)
        await self._answer(session, frame)

    async def _read_requests(
        self,
        session: Session,
        reader: asyncio.StreamReader,
        replies: GatheredReplies,
        usage: ConnectionUsage,
    ) -> None:
        frames = unpacker()
        while not session.handed_to and (data := await reader.read(_READ_BYTES)):
            usage.receive(len(data))
            frames.feed(data)
            for frame in frames:
                await self._answer(session, frame)
                usage.settle(len(session.reserved), len(session.staged), session.staged_jobs)
                if session.handed_to:
                    break
            replies.flush()

    async def _answer(self, session: Session, frame: object) -> None:
        """Reply to one request. This is its fault boundary."""
        began = time.monotonic()
        try:
            request = self._parser.parse(frame)
            await session.send("done", await self._dispatch(session, request))
        except KunturError as error:
            await self._refuse(session, str(error))
        except ConnectionError:
            raise
        except OUTAGES as error:
            await self._refuse(session, f"The schedd cannot reach Redis: {error}")
        except Exception as error:
            await self._refuse(session, report_fault(error, user=session.user))
        else:
            monitoring.REQUESTS.labels(request.wire_name).observe(time.monotonic() - began)

    async def _dispatch(self, session: Session, request: ClientRequest[Any]) -> object:
        kind = type(request)
        if session.is_relayed and kind not in _RELAYED:
            raise RequestError("Another submit host may only read this queue and its history.")
        self.tokens.check_login(session)
        if session.login and kind not in _WITH_A_TOKEN:
            raise RequestError("A token allows only what the web pages do.")
        check_access(session, request)
        if kind not in _ABOUT_THE_POOL:
            if session.flock and not session.remote:
                session.remote = await session.flock.relay.find_only()
            if session.remote:
                return await _relay(session, session.remote, request)
        return await self._throttle.run(session.user, self._handlers[kind](session, request))

    async def _refuse(self, session: Session, message: str) -> None:
        self.submissions.abandon(session)
        await session.send("error", message)


async def _relay(session: Session, remote: RemoteSchedd, request: ClientRequest[Any]) -> object:
    if type(request) not in _RELAYED:
        raise RequestError(
            f"Schedd {remote.name} is on another submit host, so only condor_q, condor_history and "
            "kuntur why reach it from here. Log in there to submit, change or follow its jobs."
        )
    send_part, timeout = partial(session.send, "part"), session.options().query_timeout
    return await remote.caller.ask(
        remote.name, session.user, request.to_frame(), send_part, timeout
    )
