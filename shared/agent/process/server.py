"""The agent's main loop: hands each call to the supervisor, or has its work on files done."""

import contextlib
import errno
import os
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import wire
from ..types import Launch
from . import earlier, files, folders, processes, small_files
from .connection import Connection
from .errands import Errands
from .job import Answer
from .journal import Journal
from .loop import Loop
from .supervisor import Supervisor
from .workers import STALL_SECONDS, Workers, outcome

IDLE_SECONDS = 60.0
_TICK_SECONDS = 0.1
_STOPPING_SECONDS = 5.0

_ON_FILES: dict[str, Callable[..., object]] = {
    "open": files.open_file,
    "stat": files.stat_file,
    "make_folders": files.make_folders,
    "real_path": os.path.realpath,
    "may_replace": files.may_replace,
    "begin_output": earlier.begin_output,
    "keep_earlier": earlier.keep_each,
    "restore_earlier": earlier.restore_each,
    "concatenate": earlier.concatenate,
    "write_file": files.write_file,
    "symlink": files.symlink,
    "rename_all": files.rename_all,
    "unlink": files.unlink,
    "append": files.append,
    "appended_tail": files.appended_tail,
    "list_tree": folders.list_tree,
    "remove_tree": folders.remove_tree,
    "disk_used": folders.disk_used,
    "land_each": small_files.land_each,
}
# These flush nothing, and are usually over sooner than another thread would wake.
_ERRANDS: dict[str, Callable[..., object]] = {
    "clear_for_reuse": folders.clear_for_reuse,
    "discard": earlier.discard,
    "release_outputs": earlier.release_each,
    "stat_each": small_files.stat_each,
    "read_each": small_files.read_each,
    "fill_folder": small_files.fill_folder,
    "skim": small_files.skim,
}
# A daemon that takes over must see the appends that its predecessor had under way.
_IN_ORDER_BY_PATH = ("append", "appended_tail")


def _ignore(_: object) -> None:
    pass


class Server:
    def __init__(self, listener: socket.socket, journal: Journal, *, has_dropped: bool) -> None:
        """`has_dropped`: whether it was started as root, and became another user."""
        self._has_dropped = has_dropped
        self._listener = listener
        self._journal = journal
        self._loop = Loop()
        self._workers = Workers(self._loop)
        self._errands = Errands(self._loop, self._workers)
        self._supervisor = jobs = Supervisor(self._loop, self._errands, journal)
        self._connections: list[Connection] = []
        self._next_tick = 0.0
        self._last_needed = time.monotonic()
        self._stopping = False
        at_once: list[Callable[..., object]] = [jobs.usage, jobs.jobs, jobs.renew, jobs.forget]
        at_once += [jobs.signal, jobs.suspend, jobs.resume, jobs.kill]
        self._done_at_once = {call.__name__: call for call in at_once}
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._accept)
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.on_signal(number, self._stop)

    def run(self) -> None:
        try:
            self._errands.keep_watch(self._serve)
        except BaseException:
            processes.kill_family(self._journal.family)
            raise
        if self._stopping or self._supervisor.empty:
            self._journal.clear()

    def _serve(self) -> None:
        while not self._stopping and time.monotonic() - self._last_needed < IDLE_SECONDS:
            self._turn()
        self._end_jobs()

    def _end_jobs(self) -> None:
        deadline = time.monotonic() + _STOPPING_SECONDS
        while self._supervisor.busy and time.monotonic() < deadline:
            self._supervisor.abandon_all()
            self._turn()

    def _turn(self) -> None:
        self._loop.turn(self._patience())
        self._errands.run()
        if (now := time.monotonic()) >= self._next_tick:
            self._next_tick = now + _TICK_SECONDS
            self._supervisor.tick()
        self._supervisor.settle()
        self._workers.relieve()
        for connection in self._connections:
            connection.flush(now)
        self._connections = [each for each in self._connections if not each.closed]
        if self._connections or self._supervisor.busy:
            self._last_needed = now

    def _patience(self) -> float:
        if self._errands.are_waiting:
            return 0
        longest = _TICK_SECONDS if self._supervisor.busy else IDLE_SECONDS / 10
        if self._workers.backlogged:
            longest = STALL_SECONDS
        now = time.monotonic()
        answers = [max(0, each.due - now) for each in self._connections]
        return min(longest, self._supervisor.patience, *answers)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            peer, _ = self._listener.accept()
            self._connections.append(Connection(self._loop, peer, self._dispatch))

    def _dispatch(self, connection: Connection, call: list[Any]) -> None:
        number, operation, *arguments = call
        kind = wire.DESCRIPTOR if operation == "open" else wire.VALUE
        answer = partial(connection.answer, number, kind)
        if operation in _ON_FILES:
            lane = arguments[0] if operation in _IN_ORDER_BY_PATH else None
            self._workers.submit(partial(_ON_FILES[operation], *arguments), answer, lane)
        elif operation == "spawn":
            self._spawn(connection, answer, *arguments)
        elif operation == "run":
            self._spawn(connection, partial(connection.answer_at_leisure, number), *arguments)
        elif operation in _ERRANDS:
            self._errands.add(
                partial(_ERRANDS[operation], *arguments), answer if number else _ignore
            )
        elif operation == "wait":
            self._supervisor.wait(answer, *arguments)
        elif operation == "clear_account":
            self._workers.submit(self._clear_account, answer)
        else:
            result = outcome(partial(self._done_at_once[operation], *arguments))
            if number:
                answer(result)

    def _spawn(self, connection: Connection, answer: Answer, plain: list[Any]) -> None:
        launch = Launch(*plain)
        cgroups = connection.take_descriptors(len(launch.cgroups))
        if cgroups is None:
            answer(OSError(errno.EMFILE, os.strerror(errno.EMFILE)))
        else:
            self._supervisor.spawn(answer, launch._replace(cgroups=cgroups))

    def _clear_account(self) -> None:
        if not self._has_dropped:
            raise OSError(errno.EPERM, "This account is the daemon's own, and not kept for jobs")
        processes.kill_account()

    def _stop(self) -> None:
        self._stopping = True
        self._supervisor.abandon_all()
