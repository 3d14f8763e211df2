"""A minimal event loop, since asyncio would triple the agent's start-up time."""

import contextlib
import os
import select
import signal
from collections import deque
from collections.abc import Callable

Action = Callable[[], None]


class Loop:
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
        """The signal's number comes through the pipe, so any thread may be running the loop."""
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
