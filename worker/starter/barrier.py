"""Where a node of a gang waits for the others, once its inputs are in place."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from ...shared.protocol.gangs import Contact

_REPEAT_SECONDS = 2


class Barrier:
    def __init__(self) -> None:
        self.own: Contact | None = None
        self.peers: list[Contact] = []
        self._is_waiting = False
        self._opened = asyncio.Event()

    @property
    def contact(self) -> Contact | None:
        """For reports, which ask the schedd to open the barrier for as long as they have one."""
        return self.own if self._is_waiting else None

    async def wait(self, host: str, cores: int, report: Callable[[], None]) -> None:
        """Keeps a port free meanwhile, for the job to listen on. May raise OSError."""
        with socket.socket() as placeholder:
            placeholder.bind((await asyncio.to_thread(socket.gethostbyname, host), 0))
            address, port = placeholder.getsockname()
            self.own, self._is_waiting = Contact(address, port, cores), True
            try:
                while not self._opened.is_set():
                    report()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._opened.wait(), _REPEAT_SECONDS)
            finally:
                self._is_waiting = False

    def open(self, peers: list[Contact]) -> None:
        self.peers = peers
        self._opened.set()
