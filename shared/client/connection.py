"""A client's connection to its schedd, here or through ssh, and why a reply may be late."""

import errno
import math
import os
import socket
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..config import Config, load_config
from ..config.detected import NO_POOL_HERE, named_host, uses_site
from ..config.settings import pool as settings
from ..errors import KunturError
from ..ipc import sockets
from ..ipc.packing import pack, unpacker
from ..protocol.client.pool import GetCommitError
from ..protocol.client.request import SCHEDD_IS_OLDER, SOCKET_NAME, ClientRequest, Decoder, decoder

if TYPE_CHECKING:
    from .ssh_link import SshLink

Reply = TypeVar("Reply")

SCHEDD_SERVICE = "schedd"

_READ_BYTES = 2**18
_RETRY_SECONDS = 0.05
_NETWORK_DELAY_SECONDS = 20  # a reply may be waiting behind an upload
_MIN_FREE_BYTES = 50_000_000  # with less, RabbitMQ stops all traffic
_TRIAL_BYTES = 2**16
# How a schedd of protocol version 1 refuses every later version.
_VERSION_1_REFUSAL = "The schedd does not know this request; it may be of another release."
_WENT_AWAY = (
    "The schedd went away before it answered. `kuntur ps` shows whether the pool is running; "
    "`kuntur up` starts it."
)


class NoPoolError(KunturError):
    """The schedd cannot be reached. `patience` is for how many seconds to go on trying."""

    def __init__(self, message: str, patience: float = 300) -> None:
        super().__init__(message)
        self.patience = patience


class RefusedError(KunturError):
    """The schedd would not do what was asked."""


class ScheddConnection:
    """A socket to a schedd, on which requests are sent and answered one after another."""

    def __init__(
        self,
        connected: socket.socket,
        on_delay: Callable[[], None] = lambda: None,
        why_closed: Callable[[], NoPoolError] = lambda: NoPoolError(_WENT_AWAY),
        delay_seconds: float = 3,
    ) -> None:
        """`on_delay` is called every `delay_seconds` while a reply does not come."""
        self._socket = connected
        self._on_delay = on_delay
        self._why_closed = why_closed
        self._delay_seconds = delay_seconds
        self._frames = unpacker()
        self._unanswered: deque[ClientRequest[Any]] = deque()

    def close(self) -> None:
        self._socket.close()

    def hand_over(self, request: ClientRequest[None]) -> socket.socket:
        """Make a request after which the socket carries something else, and return the socket."""
        self.call(request)
        return self._socket

    def call(self, request: ClientRequest[Reply]) -> Reply:
        return collect(self.stream(request))[1]

    def stream(self, request: ClientRequest[Reply]) -> Generator[Any, None, Reply]:
        """Yield the parts of the reply, if it has any, and return its final value.

        The request is sent, unless it is among those that were posted last.
        """
        if request not in self._unanswered:
            self.post(request)
        while self._unanswered[0] is not request:
            self._skip_reply()
        types = request.reply_types()
        reply: Reply = yield from self._read_reply(decoder(types[0]), decoder(types[-1]))
        return reply

    def post(self, *requests: ClientRequest[Any]) -> None:
        """Send requests together, once all earlier ones have succeeded, and wait for no reply.

        If one is refused, the schedd still answers the others, and the next call raises.
        """
        packed = b"".join([pack(request.to_frame()) for request in requests])
        while self._unanswered:
            self._skip_reply()
        self._unanswered += requests
        with suppress(ConnectionError):  # it may have said why it hung up
            self._socket.sendall(packed)

    def _skip_reply(self) -> None:
        collect(self._read_reply(decoder(Any), decoder(Any)))

    def _read_reply(self, decode_part: Decoder, decode_final: Decoder) -> Generator[Any, None, Any]:
        self._unanswered.popleft()
        try:
            while True:
                for kind, value in self._frames:
                    if kind == "error":
                        raise RefusedError(value.replace(_VERSION_1_REFUSAL, SCHEDD_IS_OLDER))
                    if kind == "done":
                        return decode_final(value)
                    yield decode_part(value)
                if not (data := self._receive()):
                    raise ConnectionResetError
                self._frames.feed(data)
        except ConnectionError:
            raise self._why_closed() from None

    def _receive(self) -> bytes:
        while True:
            self._socket.settimeout(self._delay_seconds)
            try:
                return self._socket.recv(_READ_BYTES)
            except TimeoutError:
                pass
            finally:
                self._socket.settimeout(None)
            self._on_delay()


def collect(reply: Generator[Any, None, Reply]) -> tuple[list[Any], Reply]:
    """Read a reply to its end, and return its parts and its final value."""
    parts = []
    try:
        while True:
            parts.append(next(reply))
    except StopIteration as end:
        return parts, end.value


def client_config(subsystem: str = "TOOL", environ: Mapping[str, str] = os.environ) -> Config:
    """The settings of the pool that commands work on: this host's, or those of KUNTUR_HOST."""
    if not (host := named_host(environ)):
        return load_config(subsystem=subsystem, environ=environ)
    from ..config.exchange import imported_config

    return imported_config(_link_to(host).settings, host, subsystem, environ)


def connect(config: Config, timeout: float, on_delay: Callable[[], None]) -> ScheddConnection:
    """Connect to the schedd of the host that `config` came from."""
    if config.host:
        return connect_through_ssh(config.host, SCHEDD_SERVICE, timeout, on_delay)
    return ScheddConnection(connect_here(config, timeout), on_delay)


def connect_through_ssh(
    host: str, service: str, timeout: float = 0, on_delay: Callable[[], None] = lambda: None
) -> ScheddConnection:
    """Connect to a service of the relay on a submit host. A failure shows at the first request."""
    link = _link_to(host)
    connected, carried = socket.socketpair()
    channel = link.channels.open([service, timeout], carried)

    def why_closed() -> NoPoolError:
        if link.channels.has_ended and not channel.problem:
            return NoPoolError(link.why_ended(), math.inf)
        return NoPoolError(f"On {host}: {channel.problem or _WENT_AWAY}")

    return ScheddConnection(connected, on_delay, why_closed, _NETWORK_DELAY_SECONDS)


def share_login(host: str, path: str) -> None:
    """Lead a Unix socket at `path` to the host's schedd, so that a child need not log in again."""
    import threading

    channels, listener = _link_to(host).channels, socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()

    def accept() -> None:
        while True:
            channels.open([SCHEDD_SERVICE, 0], listener.accept()[0])

    threading.Thread(target=accept, daemon=True).start()


def _link_to(host: str) -> "SshLink":
    from .ssh_link import LoginError, link_to

    try:
        return link_to(host)
    except LoginError as error:
        raise NoPoolError(str(error), math.inf if error.may_pass else 0) from None


def connect_here(config: Config, timeout: float) -> socket.socket:
    """Connect to this host's schedd. If there is none, the error says what is known."""
    if not hasattr(os, "O_PATH"):
        raise NoPoolError(NO_POOL_HERE, 0)
    path, home = config[settings.RUN] / SOCKET_NAME, config[settings.LOCAL_DIR]
    with suppress(NoPoolError):
        return open_socket(path, 0)
    from ..daemon.hosts import other_host, other_host_message

    if host := other_host(home):
        raise NoPoolError(other_host_message(home, host))
    try:
        return open_socket(path, timeout)
    except NoPoolError as error:
        raise NoPoolError(f"{error}\n{_disk_shortage(config)}".strip()) from None


def open_socket(path: Path, timeout: float) -> socket.socket:
    """Connect, waiting up to `timeout` seconds for a schedd that is being restarted."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return sockets.connect(path)
        except PermissionError:
            raise NoPoolError(f"The pool at {path.parent} belongs to another user.") from None
        except OSError as error:
            # A schedd that stops for good takes its socket away.
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                raise NoPoolError(_no_schedd_message(path)) from None
            time.sleep(_RETRY_SECONDS)


def _no_schedd_message(path: Path) -> str:
    if uses_site():
        return (
            f"No schedd is running at {path}. Use one of the pool's submit hosts; "
            "if this is one, root can learn more with: kuntur doctor"
        )
    return f"No pool is running (no schedd at {path}). Start one with: kuntur up"


def ask_briefly(config: Config, request: ClientRequest[Reply], timeout: float) -> Reply:
    """Make one request on a new connection, and give up if the reply takes several seconds."""
    delays = iter(range(2))

    def give_up() -> None:
        if next(delays, None) is None:
            raise NoPoolError("The schedd does not answer. `kuntur doctor` may say why.")

    with closing(connect(config, timeout, give_up)) as connection:
        return connection.call(request)


def reason_for_delay(config: Config) -> str:
    """Why the schedd does not reply. Empty if it is merely busy."""
    try:
        return _disk_shortage(config) or ask_briefly(config, GetCommitError(), 0)
    except RefusedError:
        return ""
    except NoPoolError as error:
        return str(error)


def _disk_shortage(config: Config) -> str:
    for folder in () if config.host else (config[settings.LOCAL_DIR], config[settings.SPOOL]):
        if lacks_room(folder, _MIN_FREE_BYTES):
            return f"The disk of {folder} is full or nearly so. The pool goes on once it has room."
    return ""


def lacks_room(folder: Path, needed: int) -> bool:
    import shutil
    import tempfile

    try:
        disk = shutil.disk_usage(folder)
        if disk.total and disk.free < needed:
            return True
        with tempfile.TemporaryFile(dir=folder) as trial:  # only a write meets a quota
            trial.write(bytes(min(needed, _TRIAL_BYTES)))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
