"""The agent's event loop, and two ways to run calls that may hang on a file system."""

import contextlib
import errno
import os
import select
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from . import privileges, processes

Action = Callable[[], object]
_InlineCall = tuple[Callable[[], object], Callable[[Any], None]]

# A few threads serve best while calls are quick. More come when calls have to wait.
_USUAL_THREADS = 2
_MAX_THREADS = 1024
STALL_SECONDS = 0.02
_THREAD_IDLE_SECONDS = 30
_INLINE_STALL_SECONDS = 0.05


class EventLoop:
    """A minimal loop on epoll. Importing asyncio would triple the agent's start-up time."""

    def __init__(self) -> None:
        self._poller = select.epoll()
        self._handlers: dict[int, Action] = {}
        self._posted: deque[Action] = deque()
        self._on_signals: dict[int, Action] = {}
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
        self.watch(self._wake_reader, self._drain)

    def watch(self, descriptor: int, handler: Action) -> None:
        self._poller.register(descriptor, select.EPOLLIN)
        self._handlers[descriptor] = handler

    def wake_when_writable(self, descriptor: int, wanted: bool) -> None:
        self._poller.modify(descriptor, select.EPOLLIN | (select.EPOLLOUT if wanted else 0))

    def unwatch(self, descriptor: int) -> None:
        self._poller.unregister(descriptor)
        del self._handlers[descriptor]

    def on_signal(self, number: int, action: Action) -> None:
        """Run `action` on a signal. It comes through the pipe, so any thread may have the loop."""
        self._on_signals[number] = action
        signal.signal(number, lambda *_: None)

    def post(self, action: Action) -> None:
        """Run `action` in the loop's thread. Any thread may call this."""
        self._posted.append(action)
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_writer, b"\0")

    def turn(self, timeout: float) -> None:
        for descriptor, _ in self._poller.poll(0 if self._posted else timeout):
            if handler := self._handlers.get(descriptor):
                handler()
        for _ in range(len(self._posted)):
            self._posted.popleft()()

    def _drain(self) -> None:
        for number in self._on_signals.keys() & os.read(self._wake_reader, 4096):
            self._on_signals[number]()


class _PoolTask(NamedTuple):
    """Work for a thread of the pool, and what to call with its result."""

    work: Callable[[], object]
    done: Callable[[Any], None]
    serial_key: str | None


class ThreadPool:
    """Runs calls on the user's files in threads, and adds threads while calls hang."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._queue: SimpleQueue[_PoolTask] = SimpleQueue()
        self._serial_queues: dict[str, deque[_PoolTask]] = {}
        self._threads = 0
        self._last_progress = 0.0

    @property
    def backlogged(self) -> bool:
        return not self._queue.empty()

    def submit(
        self, work: Callable[[], object], done: Callable[[Any], None], serial_key: str | None = None
    ) -> None:
        """Run `work` in a thread. `done` gets the result, or the OSError, in the loop's thread.

        Tasks with the same `serial_key` run in order, so a file that hangs takes up one thread.
        """
        task = _PoolTask(work, done, serial_key)
        if serial_key in self._serial_queues:
            self._serial_queues[serial_key].append(task)
            return
        if serial_key is not None:
            self._serial_queues[serial_key] = deque()
        self._enqueue(task)

    def grow_if_stalled(self) -> None:
        """Add threads if all of them have been stuck in their calls for a while."""
        now = time.monotonic()
        if self.backlogged and now - self._last_progress > STALL_SECONDS:
            self._last_progress = now
            self._grow(min(self._queue.qsize(), self._threads + 1))

    def _enqueue(self, task: _PoolTask) -> None:
        if not self.backlogged:
            self._last_progress = time.monotonic()
        self._queue.put(task)
        self._grow(_USUAL_THREADS - self._threads)

    def _grow(self, threads: int) -> None:
        for _ in range(min(threads, _MAX_THREADS - self._threads)):
            try:
                threading.Thread(target=self._work, daemon=True).start()
            except RuntimeError:  # the user is out of processes; `grow_if_stalled` tries again
                return
            self._threads += 1

    def _work(self) -> None:
        while True:
            try:
                task = self._queue.get(timeout=_THREAD_IDLE_SECONDS)
            except Empty:
                # A job that has asked to be told of its parent's death is told of this thread's.
                if processes.thread_has_children():
                    continue
                self._loop.post(self._thread_ended)
                return
            self._last_progress = time.monotonic()
            self._loop.post(partial(self._finished, task, run_as_user(task.work)))

    def _thread_ended(self) -> None:
        self._threads -= 1

    def _finished(self, task: _PoolTask, result: object) -> None:
        if task.serial_key is not None:
            if waiting := self._serial_queues[task.serial_key]:
                self._enqueue(waiting.popleft())
            else:
                del self._serial_queues[task.serial_key]
        task.done(result)


def run_as_user(work: Callable[[], object]) -> object:
    """`result_or_error` with the user's real id, for work on their files or a spawn."""
    privileges.set_real_user(True)
    try:
        return result_or_error(work)
    finally:
        privileges.set_real_user(False)


def result_or_error(work: Callable[[], object]) -> object:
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


class _ReplacedError(Exception):
    """Unwinds a thread that returns from a hung call to find that another has the loop."""


class InlineFileCalls:
    """Runs quick calls on files in the loop's own thread, since handing them over costs more.

    A file system may hang. So the main thread only watches, while other threads take turns with the
    loop: when one stays too long in a call, another carries on. They never end, because a job that
    has asked to be told of its parent's death would be told of a thread's.
    """

    def __init__(self, loop: EventLoop, pool: ThreadPool) -> None:
        self._loop = loop
        self._pool = pool
        self._waiting: deque[_InlineCall] = deque()
        self._current: _InlineCall | None = None
        self._handover_lock = threading.Lock()
        self._stalled = 0  # while any call hangs, the next ones go to the thread pool
        self._turns = threading.Semaphore(0)
        self._threads = 0
        self._alert = threading.Event()
        self._exits: list[BaseException | None] = []

    @property
    def are_waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, work: Callable[[], object], done: Callable[[Any], None]) -> None:
        """Queue a call. The arguments are those of `ThreadPool.submit`."""
        self._waiting.append((work, done))

    def run(self) -> None:
        """Run the queued calls. Call it between turns, where another thread could take over."""
        while self._waiting:
            call = work, done = self._waiting.popleft()
            if self._stalled:
                self._pool.submit(work, done)
                continue
            self._current = call
            if not self._alert.is_set():
                self._alert.set()
            result = run_as_user(work)
            if not self._claim(call):
                self._loop.post(partial(self._unstalled, done, result))
                raise _ReplacedError
            done(result)

    def run_with_failover(self, serve: Action) -> None:
        """Run `serve` in another thread until it ends. If a call hangs, a third starts it anew."""
        self._hand_over(serve)
        while not self._exits:
            self._alert.wait()
            self._alert.clear()
            while not self._exits and (call := self._current):
                time.sleep(_INLINE_STALL_SECONDS)
                if self._claim(call):
                    self._stalled += 1
                    self._hand_over(serve)
                    break
            else:
                time.sleep(_INLINE_STALL_SECONDS)  # or a stream of calls would wake it for each
        if error := self._exits[0]:
            raise error

    def _claim(self, call: _InlineCall) -> bool:
        """Whether the caller is the first to want the loop since the call began."""
        with self._handover_lock:
            if is_first := self._current is call:
                self._current = None
        return is_first

    def _unstalled(self, done: Callable[[Any], None], result: object) -> None:
        self._stalled -= 1
        done(result)

    def _hand_over(self, serve: Action) -> None:
        while self._threads <= self._stalled:
            try:
                threading.Thread(target=self._run_loop, args=[serve], daemon=True).start()
                self._threads += 1
            except RuntimeError:  # the user is out of processes
                time.sleep(_INLINE_STALL_SECONDS)
        self._turns.release()

    def _run_loop(self, serve: Action) -> None:
        while not self._exits:
            self._turns.acquire()
            try:
                serve()
                self._exits.append(None)
            except _ReplacedError:
                continue
            except BaseException as error:
                self._exits.append(error)
        self._alert.set()
