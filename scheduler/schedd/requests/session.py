"""Callers' connections: who a caller is, what they may do and hold, and how to reply."""

import asyncio
import contextlib
import os
import resource
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from ....shared.classad import ClassAd
from ....shared.config import Config
from ....shared.config.account_rules import AccountRules
from ....shared.config.settings import starter as settings
from ....shared.errors import KunturError
from ....shared.ipc.packing import pack
from ....shared.job.ids import JobId
from ....shared.protocol.client.request import Route, StreamRequest
from ....shared.protocol.client.web import TokenInfo
from ....shared.shell.launch import Connection
from ....shared.system.accounts import fetch_account, own_account
from ..jobs import Job, QueuedCluster
from ..options import ScheddOptions
from ..pools import FlockedPool
from ..queue.index import JobIndex
from ..remote import RemoteSchedd

Part = TypeVar("Part")


class RequestError(KunturError):
    """The schedd refuses a request. The text goes to the caller."""


class ReplyWriter(Protocol):
    """Where a reply's bytes go: a socket, or the relay to another schedd."""

    def write(self, data: bytes) -> None: ...

    async def drain(self) -> None: ...


_GATHERED_BYTES = 2**16


class GatheredReplies:
    """Sends what is written to a socket in one turn of the event loop together."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._unsent = bytearray()

    def write(self, data: bytes) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self.flush)
        self._unsent += data

    async def drain(self) -> None:
        if len(self._unsent) > _GATHERED_BYTES:
            self.flush()
        await self._writer.drain()

    def flush(self) -> None:
        if self._unsent:
            unsent, self._unsent = self._unsent, bytearray()
            self._writer.write(unsent)


@dataclass(eq=False)
class Session:
    """The state of one connection, which every handler gets along with the request."""

    user: str
    writer: ReplyWriter
    options: Callable[[], ScheddOptions]
    is_relayed: bool = False  # from another host, whose word for who they are gives no rights
    relayed_from: str = ""  # the name of that host
    is_job: bool = False  # a running job acts for its owner, with Chirp
    login: TokenInfo | None = None  # the token that says who the caller is, unless the kernel does
    token: str = field(default="", repr=False)
    flock: FlockedPool | None = None  # the pool that the caller named, unless it is this one
    remote: RemoteSchedd | None = None  # the schedd that the caller named, unless it is this one
    objection_to_jobs: str = ""  # why the caller may not submit
    reserved: set[int] = field(default_factory=set)  # cluster ids
    unsettled: set[int] = field(default_factory=set)  # those reserved, staged or being published
    staged: dict[int, tuple[QueuedCluster, list[Job]]] = field(default_factory=dict)
    staged_jobs: int = 0
    unstored_bytes: int = 0  # that it has staged since it last waited for Redis
    handed_to: Connection | None = None  # after the reply, it exchanges bytes with the caller
    upload: str = ""  # names what it has begun to send to SPOOL
    # For a handler that keeps none of a large request, so that it does not count as staged.
    forget_request: Callable[[], None] = lambda: None

    @property
    def is_superuser(self) -> bool:
        return not self.is_relayed and self.user in self.options().superusers

    def may_touch(self, owner: str) -> bool:
        return (owner == self.user and not self.is_relayed) or self.is_superuser

    def check_owner(self, job: JobId, owner: str) -> None:
        if not self.may_touch(owner):
            raise RequestError(f"Permission denied: job {job} belongs to {owner}.")

    def check_charging(self, job: ClassAd) -> None:
        charging = self.options().charging
        if objection := charging.objection(job, self.user, is_superuser=self.is_superuser):
            raise RequestError(objection)

    def check_growth(self, index: JobIndex, growth: Mapping[str, int], outcome: str) -> None:
        """Refuse to let the queue grow by so many bytes, by owner. `outcome` ends the refusal."""
        if objection := index.sizes.objection(growth, self.options().max_size):
            raise RequestError(f"{objection} {outcome}")

    async def send(self, kind: Literal["part", "done", "error"], value: object) -> None:
        self.writer.write(pack([kind, value]))
        await self.writer.drain()
        if kind == "part":
            await asyncio.sleep(0)  # a long reply must not hold up the daemon

    async def send_part(self, _request: StreamRequest[Part, Any], part: Part) -> None:
        """Send part of a reply. The request is named so that mypy checks the part against it."""
        await self.send("part", part)


Routes = list[Route[Session]]


MAX_REQUEST_BYTES = 32 * 2**20

# What the schedd spends on each, beyond the bytes that describe it.
_CLUSTER_BYTES = 4096
_JOB_BYTES = 512
_DESCRIPTORS = 65536


class ClientAdmission:
    """Identifies callers, and enforces the limits on each user's connections and staged jobs."""

    def __init__(self, config: Config) -> None:
        self._is_shared = config[settings.SHARED_POOL]
        self.socket_mode = 0o666 if self._is_shared else 0o600
        self._connections: Counter[str] = Counter()
        self._pending: Counter[str] = Counter()
        self.configure(config)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if self._is_shared and soft < _DESCRIPTORS:  # one user's share must be a small part
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _DESCRIPTORS), hard))

    def configure(self, config: Config) -> None:
        self._rules = AccountRules.read(config)
        self._max_connections = config[settings.MAX_CONNECTIONS_PER_USER]
        self._max_megabytes = config[settings.MAX_PENDING_MB_PER_USER]

    async def identify(self, uid: int) -> tuple[str, str]:
        """The caller's name, and why they may not submit, if so. Raises DirectoryError."""
        if uid == os.getuid():
            user = own_account()
        else:
            user = account.pw_name if (account := await fetch_account(uid)) else str(uid)
        if self._is_shared:
            await fetch_account(user)
        return user, self._objection_to_jobs(user)

    def _objection_to_jobs(self, user: str) -> str:
        if self._is_shared and (objection := self._rules.objection_to_owner(user)):
            return f"{user} {objection}, and cannot submit jobs here. Submit as an ordinary user."
        return ""

    @contextlib.contextmanager
    def admit(self, user: str) -> Iterator["ConnectionUsage"]:
        if self._is_shared and self._connections[user] >= self._max_connections:
            raise RequestError(
                f"You have {self._max_connections} connections to the schedd open already "
                "(MAX_CONNECTIONS_PER_USER)."
            )
        self._connections[user] += 1
        usage = ConnectionUsage(self, user)
        try:
            yield usage
        finally:
            self._connections[user] -= 1
            usage.settle(0, 0, 0)

    def charge(self, user: str, more: int) -> None:
        self._pending[user] += more
        if self._is_shared and more > 0 and self._pending[user] > self._max_megabytes * 2**20:
            raise RequestError(
                f"Your unfinished submissions take over {self._max_megabytes} MiB of the schedd "
                "(MAX_PENDING_MB_PER_USER). This one was not queued."
            )


class ConnectionUsage:
    """What one connection makes the schedd hold. Its methods raise RequestError past a limit."""

    def __init__(self, admission: ClientAdmission, user: str) -> None:
        self._admission = admission
        self._user = user
        self._request_bytes = 0
        self._staged_bytes = 0
        self._charged = 0

    def receive(self, size: int) -> None:
        self._request_bytes += size
        self._set_charge(self._charged + size)
        if self._request_bytes > MAX_REQUEST_BYTES:
            raise RequestError(f"A request has at most {MAX_REQUEST_BYTES // 2**20} MiB.")

    def forget_request(self) -> None:
        self._request_bytes = 0

    def settle(self, reserved: int, staged: int, jobs: int) -> None:
        """Record that a request has been answered, and that this much is reserved or staged."""
        self._staged_bytes = self._staged_bytes + self._request_bytes if staged else 0
        self._request_bytes = 0
        clusters = reserved + staged
        self._set_charge(self._staged_bytes + clusters * _CLUSTER_BYTES + jobs * _JOB_BYTES)

    def _set_charge(self, total: int) -> None:
        more, self._charged = total - self._charged, total
        self._admission.charge(self._user, more)
