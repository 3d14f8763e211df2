"""Work on files that the loop's own thread does, as passing it on costs more than doing it.

A file system may hang. So the first thread only keeps watch, while two others take turns with
the loop: when one stays too long in an errand, the other carries on. Neither ever ends, which a
job that has asked to be told of its parent's death would take for that.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from .loop import Action, Loop
from .workers import Workers, outcome_as_user

_STALL_SECONDS = 0.05

_Errand = tuple[Callable[[], object], Callable[[Any], None]]


class _ReplacedError(Exception):
    """Unwinds a thread that comes back from an errand to find the loop in other hands."""


class Errands:
    def __init__(self, loop: Loop, workers: Workers) -> None:
        self._loop = loop
        self._workers = workers
        self._waiting: deque[_Errand] = deque()
        self._current: _Errand | None = None
        self._changing_hands = threading.Lock()
        self._stalled = 0  # while any errand hangs, the next ones go to the workers
        self._turns = threading.Semaphore(0)
        self._threads = 0
        self._alert = threading.Event()
        self._ending: list[BaseException | None] = []

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, work: Callable[[], object], done: Callable[[Any], None]) -> None:
        """As `Workers.submit`."""
        self._waiting.append((work, done))

    def run(self) -> None:
        """Call between turns of the loop, where another thread could take it up."""
        while self._waiting:
            errand = work, done = self._waiting.popleft()
            if self._stalled:
                self._workers.submit(work, done)
                continue
            self._current = errand
            if not self._alert.is_set():
                self._alert.set()
            result = outcome_as_user(work)
            if not self._claim(errand):
                self._loop.post(partial(self._came_back, done, result))
                raise _ReplacedError
            done(result)

    def keep_watch(self, serve: Action) -> None:
        """Have other threads run `serve`, each from its start, until it returns or raises."""
        self._hand_over(serve)
        while not self._ending:
            self._alert.wait()
            self._alert.clear()
            while not self._ending and (errand := self._current):
                time.sleep(_STALL_SECONDS)
                if self._claim(errand):
                    self._stalled += 1
                    self._hand_over(serve)
                    break
            else:
                time.sleep(_STALL_SECONDS)  # or a stream of errands would wake it for each
        if error := self._ending[0]:
            raise error

    def _claim(self, errand: _Errand) -> bool:
        """Whether the caller is the first to want the loop since the errand began."""
        with self._changing_hands:
            if is_first := self._current is errand:
                self._current = None
        return is_first

    def _came_back(self, done: Callable[[Any], None], result: object) -> None:
        self._stalled -= 1
        done(result)

    def _hand_over(self, serve: Action) -> None:
        while self._threads <= self._stalled:
            try:
                threading.Thread(target=self._lead, args=[serve], daemon=True).start()
                self._threads += 1
            except RuntimeError:  # the user is out of processes
                time.sleep(_STALL_SECONDS)
        self._turns.release()

    def _lead(self, serve: Action) -> None:
        while not self._ending:
            self._turns.acquire()
            try:
                serve()
                self._ending.append(None)
            except _ReplacedError:
                continue
            except BaseException as error:
                self._ending.append(error)
        self._alert.set()
