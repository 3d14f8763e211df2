"""Many sockets carried over one pair of pipes, such as those of ssh.

A frame is the msgpack list [channel, kind, value]. Each channel has a window of its own, so one
that is not being read holds up no other. Threads do the work, since Windows cannot poll a pipe.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO, Any

import msgpack

from .packing import pack, unpacker

_PIECE_BYTES = 2**16
_WINDOW_BYTES = 2**22


class SocketChannel:
    """One connection. It ends when either side closes its socket, or the pipes break."""

    def __init__(self, send: Callable[[str, object], None]) -> None:
        self.problem = ""  # why the other side could not connect it
        self._send = send
        self._arrived: SimpleQueue[bytes | None] = SimpleQueue()
        self._room = _WINDOW_BYTES
        self._has_ended = False
        self._changed = threading.Condition()

    def take(self, kind: str, value: object) -> None:
        """Act on a frame from the other side. This never waits."""
        with self._changed:
            match kind, value:
                case "data", bytes(data):
                    self._arrived.put(data)
                case "taken", int(count):
                    self._room += count
                case "close", str(problem):
                    self.problem, self._has_ended = problem, True
                    self._arrived.put(None)
                case _:
                    raise ValueError(f"a frame of the kind {kind!r}")
            self._changed.notify()

    def carry(self, connection: socket.socket) -> None:
        """Copy in both directions until the end, and then close the socket."""
        with connection:
            sender = threading.Thread(target=self._send_all, args=[connection], daemon=True)
            sender.start()
            taken = 0
            while (data := self._arrived.get()) is not None:
                with suppress(OSError):  # `_send_all` notices that too
                    connection.sendall(data)
                if (taken := taken + len(data)) >= _WINDOW_BYTES // 8:
                    self._send("taken", taken)
                    taken = 0
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            sender.join()

    def _send_all(self, connection: socket.socket) -> None:
        with suppress(OSError):
            while data := connection.recv(_PIECE_BYTES):
                with self._changed:
                    self._changed.wait_for(lambda: self._room > 0 or self._has_ended)
                    if self._has_ended:
                        continue  # it is read on, or whoever writes there might wait for ever
                    self._room -= len(data)
                self._send("data", data)
        self._send("close", "")
        self._arrived.put(None)


class Multiplexer:
    """One end of the pipes. The client's end opens channels, and the server's connects them."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        """Both files must be unbuffered."""
        self.has_ended = False
        self._incoming, self._outgoing = incoming, outgoing
        self._channels: dict[int, SocketChannel] = {}
        self._last_number = 0
        self._lock = threading.Lock()
        self._writing = threading.Lock()

    def open(self, argument: object, carried: socket.socket) -> SocketChannel:
        """Join a socket to whatever the server's `connect` makes of `argument`."""
        with self._lock:
            self._last_number = number = self._last_number + 1
        channel = self._add(number)
        self._write(number, "open", argument)
        self._start(number, channel, lambda: carried)
        return channel

    def run(self, connect: Callable[[Any], socket.socket] | None = None) -> None:
        """Deliver frames until the pipe ends or holds something else, then end every channel."""
        frames = unpacker()
        try:
            with suppress(OSError, ValueError, TypeError, msgpack.UnpackException):
                while data := self._incoming.read(4 * _PIECE_BYTES):
                    frames.feed(data)
                    for number, kind, value in frames:
                        if kind == "open" and connect:
                            self._start(number, self._add(number), partial(connect, value))
                        elif channel := self._channels.get(number):
                            channel.take(kind, value)
        finally:
            with self._lock:
                self.has_ended = True
                for channel in self._channels.values():
                    channel.take("close", "")

    def _add(self, number: int) -> SocketChannel:
        channel = SocketChannel(lambda kind, value: self._write(number, kind, value))
        with self._lock:
            self._channels[number] = channel
            if self.has_ended:
                channel.take("close", "")
        return channel

    def _start(
        self, number: int, channel: SocketChannel, connect: Callable[[], socket.socket]
    ) -> None:
        def carry() -> None:
            try:
                channel.carry(connect())
            except Exception as error:  # the other side waits, and shows it to its user
                self._write(number, "close", str(error))
            with self._lock:
                del self._channels[number]

        threading.Thread(target=carry, daemon=True).start()

    def _write(self, *frame: object) -> None:
        rest = memoryview(pack(frame))
        with self._writing, suppress(OSError, ValueError):  # `run` notices a broken pipe
            while rest and not self.has_ended:
                rest = rest[self._outgoing.write(rest) :]
