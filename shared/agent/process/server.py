"""The agent's main loop: reads the daemons' calls, has them carried out, and sends the answers."""

import contextlib
import errno
import math
import os
import signal
import socket
import time
from array import array
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

from ...errors import os_error
from ...ipc.packing import pack, unpacker
from .. import wire
from ..types import Launch
from . import files, folders, output_backups, processes, small_files
from .event_loop import STALL_SECONDS, EventLoop, InlineFileCalls, ThreadPool, result_or_error
from .job import Answer
from .supervisor import JobJournal, JobSupervisor

_ANSWER_DELAY_SECONDS = 0.005
IDLE_SECONDS = 60.0
_TICK_SECONDS = 0.1
_STOPPING_SECONDS = 5.0
# By their names on the wire. `client.Agent` says what each one promises.
_THREADED_CALLS: dict[str, Callable[..., object]] = {
    "open": files.open_file,
    "stat": files.stat_file,
    "make_folders": files.make_folders,
    "real_path": os.path.realpath,
    "may_replace": files.may_replace,
    "begin_output": output_backups.begin_output,
    "keep_earlier": output_backups.back_up_each,
    "restore_earlier": output_backups.restore_each,
    "concatenate": output_backups.concatenate,
    "write_file": files.write_file,
    "rename_all": files.rename_all,
    "unlink": files.unlink,
    "remove_folder": os.rmdir,
    "append": files.append,
    "appended_tail": files.appended_tail,
    "list_tree": folders.list_tree,
    "remove_tree": folders.remove_tree,
    "disk_used": folders.disk_used,
    "land_each": small_files.write_each,
}
# These flush nothing, and are usually over sooner than another thread would wake.
_INLINE_CALLS: dict[str, Callable[..., object]] = {
    "clear_for_reuse": folders.clear_for_reuse,
    "discard": output_backups.discard,
    "release_outputs": output_backups.release_each,
    "stat_each": small_files.stat_each,
    "read_each": small_files.read_each,
    "fill_folder": small_files.fill_folder,
    "skim": small_files.scan_folder,
}
# The supervisor's methods of these names answer at once.
_JOB_CALLS = (
    *("usage", "jobs", "launch_of"),
    *("renew", "forget", "signal", "suspend", "resume", "kill"),
)
# A daemon that takes over must see the appends that its predecessor had under way.
_IN_ORDER_BY_PATH = ("append", "appended_tail")


class DaemonConnection:
    """The agent's side of its connection with one daemon. It never waits for the daemon."""

    def __init__(
        self,
        loop: EventLoop,
        peer: socket.socket,
        dispatch: Callable[["DaemonConnection", list[Any]], None],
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

    def answer_delayed(self, number: int, result: object) -> None:
        """Let a success wait a moment for other answers, to wake the daemon once for all."""
        due = self.due
        self.answer(number, wire.VALUE, result)
        if not isinstance(result, OSError):
            self.due = min(due, time.monotonic() + _ANSWER_DELAY_SECONDS)

    def take_descriptors(self, count: int) -> list[int] | None:
        """The descriptors of the call being dispatched, to be closed. None if any was dropped."""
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
            data = wire.receive(self._socket, self._groups)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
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
            group = answers[first : first + wire.MAX_DESCRIPTORS]
            descriptors = array("i", (value for _, kind, value in group if kind == wire.DESCRIPTOR))
            self._unsent.append((memoryview(pack(group)), descriptors))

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


class AgentServer:
    """Hands each call to the job supervisor or to a function on files. It exits when idle."""

    def __init__(
        self, listener: socket.socket, journal: JobJournal, *, has_dropped: bool, is_tied: bool
    ) -> None:
        """`has_dropped`: whether it was started as root, and became another user."""
        self._is_tied = is_tied
        self._has_dropped = has_dropped
        self._listener = listener
        self._journal = journal
        self._loop = EventLoop()
        self._pool = ThreadPool(self._loop)
        self._inline_calls = InlineFileCalls(self._loop, self._pool)
        self._supervisor = jobs = JobSupervisor(self._loop, self._inline_calls, journal)
        self._connections: list[DaemonConnection] = []
        self._next_tick = 0.0
        self._last_needed = time.monotonic()
        self._stopping = False
        self._job_calls = {name: getattr(jobs, name) for name in _JOB_CALLS}
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._accept)
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.on_signal(number, self._signalled)

    def run(self) -> None:
        try:
            self._inline_calls.run_with_failover(self._serve)
        except BaseException:
            processes.kill_family(self._journal.family)
            raise
        if self._stopping or self._supervisor.empty:
            self._journal.clear()

    def _serve(self) -> None:
        while not self._stopping and time.monotonic() - self._last_needed < IDLE_SECONDS:
            self._turn()
        deadline = time.monotonic() + _STOPPING_SECONDS
        while self._supervisor.busy and time.monotonic() < deadline:
            self._supervisor.kill_all()
            self._turn()

    def _turn(self) -> None:
        self._loop.turn(self._poll_timeout())
        self._inline_calls.run()
        self._supervisor.start_some()
        if (now := time.monotonic()) >= self._next_tick:
            self._next_tick = now + _TICK_SECONDS
            self._supervisor.tick()
        self._supervisor.end_turn()
        self._pool.grow_if_stalled()
        for connection in self._connections:
            connection.flush(now)
        if self._is_tied and self._connections and all(each.closed for each in self._connections):
            self._stop()
        self._connections = [each for each in self._connections if not each.closed]
        if self._connections or self._supervisor.busy:
            self._last_needed = now

    def _poll_timeout(self) -> float:
        if self._inline_calls.are_waiting or self._supervisor.has_jobs_to_start:
            return 0
        longest = _TICK_SECONDS if self._supervisor.busy else IDLE_SECONDS / 10
        if self._pool.backlogged:
            longest = STALL_SECONDS
        now = time.monotonic()
        answers = [max(0, each.due - now) for each in self._connections]
        return min(longest, self._supervisor.seconds_to_sweep, *answers)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            peer, _ = self._listener.accept()
            self._connections.append(DaemonConnection(self._loop, peer, self._dispatch))

    def _dispatch(self, connection: DaemonConnection, call: list[Any]) -> None:
        number, operation, *arguments = call
        kind = wire.DESCRIPTOR if operation in ("open", "join") else wire.VALUE
        answer = partial(connection.answer, number, kind)
        if operation in _THREADED_CALLS:
            serial_key = arguments[0] if operation in _IN_ORDER_BY_PATH else None
            self._pool.submit(partial(_THREADED_CALLS[operation], *arguments), answer, serial_key)
        elif operation == "spawn":
            _launch(self._supervisor.spawn, connection, answer, *arguments)
        elif operation == "run":
            answer = partial(connection.answer_delayed, number)
            _launch(self._supervisor.spawn, connection, answer, *arguments)
        elif operation == "join":
            _launch(self._supervisor.join, connection, answer, *arguments)
        elif operation in _INLINE_CALLS:
            work = partial(_INLINE_CALLS[operation], *arguments)
            self._inline_calls.add(work, answer if number else lambda _: None)
        elif operation == "wait":
            self._supervisor.wait(answer, *arguments)
        elif operation == "clear_account":
            self._pool.submit(self._kill_account, answer)
        else:
            result = result_or_error(partial(self._job_calls[operation], *arguments))
            if number:
                answer(result)

    def _kill_account(self) -> None:
        if not self._has_dropped:
            raise OSError(errno.EPERM, "This account is the daemon's own, and not kept for jobs")
        processes.kill_account()

    def _signalled(self) -> None:
        # A batch system signals the daemon too, which then gives the jobs time to save.
        if not (self._is_tied and self._connections):
            self._stop()

    def _stop(self) -> None:
        self._stopping = True
        self._supervisor.kill_all()


def _launch(
    start: Callable[[Answer, Launch], None],
    connection: DaemonConnection,
    answer: Answer,
    plain: list[Any],
) -> None:
    launch = Launch(*plain)
    cgroups = connection.take_descriptors(len(launch.cgroups))
    if cgroups is None:
        answer(os_error(errno.EMFILE))
    else:
        start(answer, launch._replace(cgroups=cgroups))
