"""Requests and replies on the schedd's socket.

A request is [version, name, arguments]. It is answered by any number of ["part", value], then by
["done", value] or ["error", message].
"""

import contextlib
import select
import time
from collections import deque
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from ..config.detected import uses_site
from ..errors import KunturError
from ..local import sockets
from ..local.packing import pack, unpacker
from .requests import CLIENT_VERSION

_READ_BYTES = 2**18
_RETRY_SECONDS = 0.05
_DELAY_MILLISECONDS = 3000


class NoPoolError(KunturError):
    """The schedd cannot be reached."""


class RefusedError(KunturError):
    """The schedd would not do what was asked."""


def _absence(path: Path) -> str:
    if uses_site():
        return (
            f"No schedd is running at {path}. Use one of the pool's submit hosts; "
            "if this is one, root can learn more with: kuntur doctor"
        )
    return f"No pool is running (no schedd at {path}). Start one with: kuntur up"


class Connection:
    def __init__(
        self, path: Path, patience: float, on_delay: Callable[[], None] = lambda: None
    ) -> None:
        """Wait up to `patience` seconds for a schedd that is being restarted.

        `on_delay` is called every few seconds while an answer does not come.
        """
        deadline = time.monotonic() + patience
        while True:
            try:
                self._socket = sockets.connect(path)
                break
            except PermissionError:
                raise NoPoolError(f"The pool at {path.parent} belongs to another user.") from None
            except OSError as error:
                # A schedd that stops for good takes its socket away.
                if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
                    raise NoPoolError(_absence(path)) from None
                time.sleep(_RETRY_SECONDS)
        self._on_delay = on_delay
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._replies = unpacker()
        self._is_owed_answer = False

    def close(self) -> None:
        self._socket.close()

    def request(self, name: str, arguments: dict[str, object]) -> Generator[Any, None, Any]:
        """Yield the parts of the answer, and return its final value."""
        self.post(name, arguments)
        return (yield from self._answer())

    def post(self, name: str, arguments: dict[str, object]) -> None:
        """Send a request whose answer is of no interest. If it is refused, the next one raises."""
        packed = pack([CLIENT_VERSION, name, arguments])
        if self._is_owed_answer:
            deque(self._answer(), maxlen=0)
        self._is_owed_answer = True
        with contextlib.suppress(ConnectionError):  # it may have said why it hung up
            self._socket.sendall(packed)

    def _answer(self) -> Generator[Any, None, Any]:
        self._is_owed_answer = False
        try:
            while True:
                for kind, value in self._replies:
                    if kind == "error":
                        raise RefusedError(value)
                    if kind == "done":
                        return value
                    yield value
                while not self._readable.poll(_DELAY_MILLISECONDS):
                    self._on_delay()
                data = self._socket.recv(_READ_BYTES)
                if not data:
                    raise ConnectionResetError
                self._replies.feed(data)
        except ConnectionError:
            raise NoPoolError(
                "The schedd went away before it answered. `kuntur ps` shows whether the pool is "
                "running; `kuntur up` starts it."
            ) from None
