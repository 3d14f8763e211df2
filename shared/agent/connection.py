"""A daemon's connection to one agent."""

import asyncio
import errno
import os
import socket
from array import array
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from ..errors import SHORTAGES, os_error
from ..ipc.packing import pack, unpacker
from ..ipc.sockets import peer_pid
from ..system.blocking import in_own_thread, start_thread
from . import lifecycle, wire
from .paths import AgentPaths
from .types import AgentError

# These are sent again if the agent dies, since its successor can answer them.
_REPEATABLE = frozenset({"wait", "usage", "jobs"})
_RETRY_SECONDS = 1.0
_CLOSING_SECONDS = 2.0
_SOCKET_FULL_SECONDS = 0.005


class _PendingCall(NamedTuple):
    """A call that has been sent and not yet answered."""

    answer: asyncio.Future[Any]
    operation: str
    repeat: bytes  # the call itself, if it may be made again


class AgentConnection:
    """Sends calls in batches and hands out the answers. It reconnects when it has a call."""

    def __init__(self, paths: AgentPaths) -> None:
        self._paths = paths
        self._numbers = count(1)
        self._calls: dict[int, _PendingCall] = {}
        self._outbox = bytearray()
        self._lent: list[int] = []  # the descriptors that go with the outbox
        self._watchdog: lifecycle.AgentWatchdog | None = None  # while it is connected
        self._to_send = asyncio.Event()
        self._all_sent = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._may_have_jobs = False

    def call(
        self, operation: str, *arguments: object, descriptors: Sequence[int] = ()
    ) -> asyncio.Future[Any]:
        """Queue a call. The `descriptors` must stay open until it is sent, as `Descriptor`s do."""
        self._lent += descriptors
        number = next(self._numbers)
        packed = pack((number, operation, *arguments))
        answer = asyncio.get_running_loop().create_future()
        repeat = packed if operation in _REPEATABLE else b""
        self._calls[number] = _PendingCall(answer, operation, repeat)
        self._may_have_jobs |= operation in ("spawn", "run", "jobs")
        self._enqueue(packed)
        return answer

    def tell(self, operation: str, *arguments: object) -> None:
        """Queue a call that has no answer."""
        self._enqueue(pack((0, operation, *arguments)))

    def continue_if_stopped(self) -> bool:
        return self._watchdog is not None and self._watchdog.continue_if_stopped()

    async def close(self) -> None:
        """Send what is waiting, and hang up. Calls still unanswered are cancelled."""
        if (task := self._task) is None:
            return
        sent = asyncio.create_task(self._all_sent.wait())
        await asyncio.wait([sent, task], timeout=_CLOSING_SECONDS, return_when="FIRST_COMPLETED")
        sent.cancel()
        task.cancel()
        await asyncio.wait([task])
        self._task = None
        self._outbox.clear()
        self._lent.clear()
        while self._calls:
            self._calls.popitem()[1].answer.cancel()

    def _enqueue(self, packed: bytes) -> None:
        if not self._outbox:
            self._all_sent.clear()
            self._to_send.set()
        self._outbox += packed
        if self._task is None:
            self._task = asyncio.create_task(self._keep_connected())

    async def _keep_connected(self) -> None:
        while self._outbox or self._may_have_jobs:
            try:
                connection = await in_own_thread(partial(lifecycle.connect_to_agent, self._paths))
            except AgentError as error:
                if getattr(error.__cause__, "errno", None) in SHORTAGES:
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                # Nobody can say that a job is gone until an agent has looked.
                self._may_have_jobs = False
                self._fail_calls(str(error), keep=frozenset({"wait"}))
                if self._outbox:
                    await asyncio.sleep(_RETRY_SECONDS)
                continue
            with connection:
                await self._exchange(connection)
            self._fail_calls(f"the agent of the user {self._paths.user} died", keep=_REPEATABLE)
        self._task = None

    async def _exchange(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        connection.setblocking(False)
        reader = _AnswerReader(connection)
        watchdog = self._watchdog = lifecycle.AgentWatchdog(peer_pid(connection))
        is_closed = False

        def read() -> None:
            nonlocal is_closed
            watchdog.note_answer()
            try:
                for answer in reader.read():
                    self._deliver(*answer)
            except (ConnectionError, EOFError):
                is_closed = True
                loop.remove_reader(connection)
                self._to_send.set()

        loop.add_reader(connection, read)
        watching = asyncio.create_task(self._run_watchdog(watchdog))
        try:
            while not is_closed:
                if self._outbox:
                    batch, self._outbox = self._outbox, bytearray()
                    lent, self._lent = self._lent, []
                    await _send(connection, batch, lent)
                    lent.clear()
                else:
                    self._all_sent.set()
                    self._to_send.clear()
                    await self._to_send.wait()
        except ConnectionError:
            return
        finally:
            self._watchdog = None
            watching.cancel()
            loop.remove_reader(connection)
            reader.close()

    async def _run_watchdog(self, watchdog: lifecycle.AgentWatchdog) -> None:
        while True:
            await asyncio.sleep(lifecycle.POLL_SECONDS)
            watchdog.note_silence()
            if watchdog.needs_ping:
                self.call("usage", []).cancel()  # any answer will do

    def _deliver(self, number: int, kind: int, value: Any) -> None:
        answer = self._calls.pop(number).answer
        if answer.cancelled():
            if kind == wire.DESCRIPTOR:
                start_thread(partial(os.close, value))  # closing waits for a file server
        elif kind == wire.FAILURE:
            answer.set_exception(wire.error_from_plain(value))
        else:
            answer.set_result(value)

    def _fail_calls(self, reason: str, keep: frozenset[str]) -> None:
        self._outbox.clear()
        self._lent.clear()
        for number, call in list(self._calls.items()):
            if call.operation in keep and not call.answer.done():
                self._outbox += call.repeat
                continue
            del self._calls[number]
            if not call.answer.done():
                call.answer.set_exception(AgentError(errno.EIO, reason))


async def _send(connection: socket.socket, batch: bytearray, descriptors: list[int]) -> None:
    while descriptors:
        group, rest = descriptors[: wire.MAX_DESCRIPTORS], descriptors[wire.MAX_DESCRIPTORS :]
        message = pack((0, wire.LEND, len(group))) + (b"" if rest else batch)
        try:
            sent = socket.send_fds(connection, [message], group)
        except BlockingIOError:
            await asyncio.sleep(_SOCKET_FULL_SECONDS)
        else:
            if sent < len(message):
                await asyncio.get_running_loop().sock_sendall(connection, message[sent:])
            if not (descriptors := rest):
                return
    await asyncio.get_running_loop().sock_sendall(connection, batch)


class _AnswerReader:
    """Pairs answers with the descriptors that came beside them."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._stream = unpacker()
        self._descriptors: deque[array[int]] = deque()

    def read(self) -> list[Any]:
        try:
            if not (data := wire.receive(self._connection, self._descriptors)):
                raise EOFError
        except BlockingIOError:
            return []
        self._stream.feed(data)
        return [answer for answers in self._stream for answer in self._with_descriptors(answers)]

    def close(self) -> None:
        while self._descriptors:
            for descriptor in self._descriptors.pop():
                os.close(descriptor)

    def _with_descriptors(self, answers: list[Any]) -> list[Any]:
        opened = [answer for answer in answers if answer[1] == wire.DESCRIPTOR]
        arrived = iter(self._descriptors.popleft() if opened else ())
        for answer in opened:
            if (descriptor := next(arrived, None)) is not None:
                answer[2] = descriptor
            else:  # the kernel dropped it, as this process has too many
                answer[1:] = wire.FAILURE, wire.error_to_plain(os_error(errno.EMFILE))
        return answers
