"""An agent's side of its connection with one daemon. It never waits for the daemon."""

import math
import os
import socket
import time
from array import array
from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import Any

from ...local.packing import pack, unpacker
from .. import wire
from .loop import Loop

_LEISURE_SECONDS = 0.005


class Connection:
    def __init__(
        self, loop: Loop, peer: socket.socket, dispatch: Callable[["Connection", list[Any]], None]
    ) -> None:
        self.closed = False
        self.due = 0.0  # when its answers must leave, by the monotonic clock
        self._loop = loop
        self._socket = peer
        self._dispatch = dispatch
        self._calls = unpacker()
        self._answers: list[tuple[int, int, Any]] = []
        self._unsent = deque([(memoryview(wire.GREETING), array("i"))])
        self._blocked = False
        self._groups: deque[array[int]] = deque()  # that have arrived before their counts
        self._received: deque[int | None] = deque()
        peer.setblocking(False)
        loop.watch(peer.fileno(), self._read)

    def answer(self, number: int, kind: int, result: object) -> None:
        if isinstance(result, OSError):
            kind, result = wire.FAILURE, wire.error_to_plain(result)
        self._answers.append((number, kind, result))
        self.due = 0.0
        if self.closed:
            self._discard()

    def answer_at_leisure(self, number: int, result: object) -> None:
        """A success waits a moment for other answers, to wake the daemon once for all."""
        due = self.due
        self.answer(number, wire.VALUE, result)
        if not isinstance(result, OSError):
            self.due = min(due, time.monotonic() + _LEISURE_SECONDS)

    def take_descriptors(self, count: int) -> list[int] | None:
        """Those of the call being dispatched, for the taker to close. None if any was dropped."""
        taken = [self._received.popleft() for _ in range(count)]
        arrived = [descriptor for descriptor in taken if descriptor is not None]
        if len(arrived) == count:
            return arrived
        for descriptor in arrived:
            os.close(descriptor)
        return None

    def flush(self, now: float) -> None:
        if self.closed or (now < self.due and not self._blocked):
            return
        self.due = math.inf
        self._frame()
        try:
            while self._unsent:
                self._send_some()
        except BlockingIOError:
            pass
        except OSError:
            # What the daemon said before it left is still to be read.
            self._discard()
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._blocked != bool(self._unsent):
            self._blocked = not self._blocked
            self._loop.wake_when_writable(self._socket.fileno(), self._blocked)

    def _read(self) -> None:
        try:
            data, extras, flags, _ = self._socket.recvmsg(
                wire.READ_BYTES, wire.DESCRIPTOR_SPACE, socket.MSG_CMSG_CLOEXEC
            )
        except BlockingIOError:
            return
        except ConnectionError:
            data, extras, flags = b"", [], 0
        if extras or flags & socket.MSG_CTRUNC:
            self._groups.append(array("i", b"".join(extra[2] for extra in extras)))
        if not data:
            self._close()
            return
        self._calls.feed(data)
        for call in self._calls:
            if call[1] == wire.LEND:
                group = self._groups.popleft()
                self._received += [*group, *[None] * (call[2] - len(group))]
            else:
                self._dispatch(self, call)

    def _frame(self) -> None:
        answers, self._answers = self._answers, []
        for first in range(0, len(answers), wire.MAX_DESCRIPTORS):
            some = answers[first : first + wire.MAX_DESCRIPTORS]
            descriptors = array("i", (value for _, kind, value in some if kind == wire.DESCRIPTOR))
            self._unsent.append((memoryview(pack(some)), descriptors))

    def _send_some(self) -> None:
        data, descriptors = self._unsent[0]
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)] if descriptors else []
        sent = self._socket.sendmsg([data], rights)
        while descriptors:
            os.close(descriptors.pop())
        if sent < len(data):
            self._unsent[0] = (data[sent:], descriptors)
        else:
            self._unsent.popleft()

    def _close(self) -> None:
        self.closed = True
        self._loop.unwatch(self._socket.fileno())
        self._socket.close()
        for descriptor in chain(self._received, *self._groups):
            if descriptor is not None:
                os.close(descriptor)
        self._discard()

    def _discard(self) -> None:
        self._frame()
        while self._unsent:
            for descriptor in self._unsent.pop()[1]:
                os.close(descriptor)
