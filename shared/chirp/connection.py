"""`condor_chirp`'s connection to the startd that runs its job."""

import os
import socket
import time
from typing import BinaryIO

from . import wire

_RESTART_SECONDS = 120
_RETRY_SECONDS = 0.25
_PIECE_BYTES = 2**18


class ChirpError(Exception):
    """A command has failed. The text is for the job's stderr."""


class ChirpConnection:
    """Sends requests and reads their replies. It waits for a startd that is restarting."""

    def __init__(self) -> None:
        if not (config := os.environ.get(wire.CONFIG_VARIABLE)):
            raise ChirpError(
                "This works only inside a job whose submit file has: want_io_proxy = true"
            )
        deadline = time.monotonic() + _RESTART_SECONDS
        while True:
            try:
                self._connect(config)
                return
            except (ConnectionError, ValueError) as error:  # or the file is being rewritten
                if time.monotonic() > deadline:
                    raise ChirpError(f"The job's machine does not answer: {error}") from None
            time.sleep(_RETRY_SECONDS)

    def ask(self, *words: object) -> int:
        self.send(*words)
        return self.reply()

    def ask_text(self, *words: object) -> str:
        return os.fsdecode(self._replies.read(self.ask(*words)))

    def send(self, *words: object) -> None:
        if len(line := wire.request_line(words)) > wire.MAX_LINE_BYTES:
            raise ChirpError(f"A command has at most {wire.MAX_LINE_BYTES} bytes")
        self._socket.sendall(line)

    def send_data(self, source: BinaryIO, size: int) -> None:
        while size:
            if not (data := source.read(min(size, _PIECE_BYTES))):
                raise ChirpError("The file shrank while it was sent")
            self._socket.sendall(data)
            size -= len(data)

    def reply(self) -> int:
        if (number := int(self.line())) == wire.NOT_AUTHENTICATED:
            raise ChirpError("The machine does not accept the cookie in .chirp.config")
        if number < 0:
            raise ChirpError(self.ask_text(wire.LAST_ERROR))
        return number

    def line(self) -> str:
        if not (line := self._replies.readline()):
            raise ConnectionResetError
        return line.decode()

    def receive_data(self, target: BinaryIO, size: int) -> None:
        while size:
            if not (data := self._replies.read(min(size, _PIECE_BYTES))):
                raise ConnectionResetError
            target.write(data)
            size -= len(data)

    def _connect(self, config: str) -> None:
        with open(config) as file:
            host, port, cookie = file.read().split()
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.connect((host.encode(), int(port)))
        self._replies = self._socket.makefile("rb")
        self.ask("cookie", cookie)
