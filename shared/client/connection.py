"""A client's connection to its host's schedd, and the reasons why a reply may be late."""

import errno
import os
import select
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from ..config import Config
from ..config.detected import uses_site
from ..config.settings import pool as settings
from ..errors import KunturError
from ..ipc import sockets
from ..ipc.packing import pack, unpacker
from ..protocol.client.pool import GetCommitError
from ..protocol.client.request import SCHEDD_IS_OLDER, SOCKET_NAME, ClientRequest, Decoder, decoder

Reply = TypeVar("Reply")

_READ_BYTES = 2**18
_RETRY_SECONDS = 0.05
_DELAY_MILLISECONDS = 3000
_MIN_FREE_BYTES = 50_000_000  # with less, RabbitMQ stops all traffic
_TRIAL_BYTES = 2**16
# How a schedd of protocol version 1 refuses every later version.
_VERSION_1_REFUSAL = "The schedd does not know this request; it may be of another release."


class NoPoolError(KunturError):
    """The schedd cannot be reached."""


class RefusedError(KunturError):
    """The schedd would not do what was asked."""


class ScheddConnection:
    """A socket to a schedd, on which requests are sent and answered one after another."""

    def __init__(
        self, path: Path, timeout: float, on_delay: Callable[[], None] = lambda: None
    ) -> None:
        """Connect, waiting up to `timeout` seconds for a schedd that is being restarted.

        `on_delay` is called every few seconds while a reply does not come.
        """
        deadline = time.monotonic() + timeout
        while True:
            try:
                self._socket = sockets.connect(path)
                break
            except PermissionError:
                raise NoPoolError(f"The pool at {path.parent} belongs to another user.") from None
            except OSError as error:
                # A schedd that stops for good takes its socket away.
                if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                    raise NoPoolError(_no_schedd_message(path)) from None
                time.sleep(_RETRY_SECONDS)
        self._on_delay = on_delay
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._frames = unpacker()
        self._has_unread_reply = False

    def close(self) -> None:
        self._socket.close()

    def call(self, request: ClientRequest[Reply]) -> Reply:
        return collect(self.stream(request))[1]

    def stream(self, request: ClientRequest[Reply]) -> Generator[Any, None, Reply]:
        """Yield the parts of the reply, if it has any, and return its final value."""
        types = request.reply_types()
        self.post(request)
        reply: Reply = yield from self._read_reply(decoder(types[0]), decoder(types[-1]))
        return reply

    def post(self, request: ClientRequest[Any]) -> None:
        """Send a request without waiting for its reply. If it is refused, the next one raises."""
        packed = pack(request.to_frame())
        if self._has_unread_reply:
            collect(self._read_reply(decoder(Any), decoder(Any)))
        self._has_unread_reply = True
        with suppress(ConnectionError):  # it may have said why it hung up
            self._socket.sendall(packed)

    def _read_reply(self, decode_part: Decoder, decode_final: Decoder) -> Generator[Any, None, Any]:
        self._has_unread_reply = False
        try:
            while True:
                for kind, value in self._frames:
                    if kind == "error":
                        raise RefusedError(value.replace(_VERSION_1_REFUSAL, SCHEDD_IS_OLDER))
                    if kind == "done":
                        return decode_final(value)
                    yield decode_part(value)
                while not self._readable.poll(_DELAY_MILLISECONDS):
                    self._on_delay()
                data = self._socket.recv(_READ_BYTES)
                if not data:
                    raise ConnectionResetError
                self._frames.feed(data)
        except ConnectionError:
            raise NoPoolError(
                "The schedd went away before it answered. `kuntur ps` shows whether the pool is "
                "running; `kuntur up` starts it."
            ) from None


def collect(reply: Generator[Any, None, Reply]) -> tuple[list[Any], Reply]:
    """Read a reply to its end, and return its parts and its final value."""
    parts = []
    try:
        while True:
            parts.append(next(reply))
    except StopIteration as end:
        return parts, end.value


def connect(config: Config, timeout: float, on_delay: Callable[[], None]) -> ScheddConnection:
    """Connect to this host's schedd. If there is none, the error says what is known."""
    path, home = config[settings.RUN] / SOCKET_NAME, config[settings.LOCAL_DIR]
    with suppress(NoPoolError):
        return ScheddConnection(path, 0, on_delay)
    from ..daemon.hosts import other_host, other_host_message

    if host := other_host(home):
        raise NoPoolError(other_host_message(home, host))
    try:
        return ScheddConnection(path, timeout, on_delay)
    except NoPoolError as error:
        raise NoPoolError(f"{error}\n{_disk_shortage(config)}".strip()) from None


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
    for folder in (config[settings.LOCAL_DIR], config[settings.SPOOL]):
        if lacks_room(folder, _MIN_FREE_BYTES):
            return f"The disk of {folder} is full or nearly so. The pool goes on once it has room."
    return ""


def lacks_room(folder: Path, needed: int) -> bool:
    import tempfile

    try:
        disk = os.statvfs(folder)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < needed:
            return True
        with tempfile.TemporaryFile(dir=folder) as trial:  # only a write meets a quota
            trial.write(bytes(min(needed, _TRIAL_BYTES)))
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
