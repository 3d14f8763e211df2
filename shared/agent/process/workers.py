"""Threads for whatever touches a user's file system, which may hang."""

import errno
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from . import privileges
from .loop import Loop

# A few threads serve best while calls are quick. More come when calls have to wait.
_USUAL_THREADS = 2
_MAX_THREADS = 1024
STALL_SECONDS = 0.02
_IDLE_SECONDS = 30


class _Task(NamedTuple):
    work: Callable[[], object]
    done: Callable[[Any], None]
    lane: str | None


class Workers:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._queue: SimpleQueue[_Task] = SimpleQueue()
        self._lanes: dict[str, deque[_Task]] = {}
        self._threads = 0
        self._last_progress = 0.0

    @property
    def backlogged(self) -> bool:
        return not self._queue.empty()

    def submit(
        self, work: Callable[[], object], done: Callable[[Any], None], lane: str | None = None
    ) -> None:
        """`done` gets the result, or the OSError, in the loop's thread.

        Tasks of one lane run one after another, so a file that hangs takes up one thread.
        """
        task = _Task(work, done, lane)
        if lane in self._lanes:
            self._lanes[lane].append(task)
            return
        if lane is not None:
            self._lanes[lane] = deque()
        self._enqueue(task)

    def relieve(self) -> None:
        """Add threads if all of them have been stuck in their calls for a while."""
        now = time.monotonic()
        if self.backlogged and now - self._last_progress > STALL_SECONDS:
            self._last_progress = now
            self._grow(min(self._queue.qsize(), self._threads + 1))

    def _enqueue(self, task: _Task) -> None:
        if not self.backlogged:
            self._last_progress = time.monotonic()
        self._queue.put(task)
        self._grow(_USUAL_THREADS - self._threads)

    def _grow(self, threads: int) -> None:
        for _ in range(min(threads, _MAX_THREADS - self._threads)):
            try:
                threading.Thread(target=self._work, daemon=True).start()
            except RuntimeError:  # the user is out of processes; `relieve` tries again
                return
            self._threads += 1

    def _work(self) -> None:
        while True:
            try:
                task = self._queue.get(timeout=_IDLE_SECONDS)
            except Empty:
                self._loop.post(self._retired)
                return
            self._last_progress = time.monotonic()
            self._loop.post(partial(self._finished, task, outcome_as_user(task.work)))

    def _retired(self) -> None:
        self._threads -= 1

    def _finished(self, task: _Task, result: object) -> None:
        if task.lane is not None:
            if waiting := self._lanes[task.lane]:
                self._enqueue(waiting.popleft())
            else:
                del self._lanes[task.lane]
        task.done(result)


def outcome_as_user(work: Callable[[], object]) -> object:
    """`outcome`, for work on the user's files or a spawn."""
    privileges.set_real_user(True)
    try:
        return outcome(work)
    finally:
        privileges.set_real_user(False)


def outcome(work: Callable[[], object]) -> object:
    """The result of `work`, or its failure as an OSError. This is the agent's fault boundary."""
    try:
        return work()
    except OSError as error:
        return error
    except ValueError as error:  # such as a NUL in a name
        return OSError(errno.EINVAL, str(error))
    except Exception as error:
        traceback.print_exc()
        return OSError(
            errno.EIO, f"Internal error in the agent ({error!r}). This is Kuntur's fault"
        )
