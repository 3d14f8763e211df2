"""Calls that may hang on a file server or a directory service, kept off the event loop.

Each gets a thread of its own: in a shared pool, a few hung calls would hold up all the others.
"""

import asyncio
import atexit
import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from concurrent import futures
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")

_FRESH_SECONDS = 5
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 10
_MAX_KEYS = 10_000


def start_thread(work: Callable[[], Result]) -> "futures.Future[Result]":
    """The thread does not keep the process from exiting, and the future cannot be cancelled."""
    future: futures.Future[Result] = futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def in_own_thread(work: Callable[[], Result]) -> Result:
    return await asyncio.wrap_future(start_thread(work))


class _Lookup(Generic[Result]):
    """The latest call for a key, and the last answer before it."""

    def __init__(self, call: "futures.Future[Result]", earlier: Result | None) -> None:
        self.call = call
        self._answer = earlier
        self.begun = time.monotonic()
        self.ended: float | None = None
        call.add_done_callback(self._end)

    def _end(self, call: "futures.Future[Result]") -> None:
        if call.exception() is None:
            self._answer = call.result()
        self.ended = time.monotonic()

    def answer(self) -> Result | None:
        if self.ended is None and self.call.done():  # its waiters are woken before its callbacks
            self._end(self.call)
        return self._answer


class LookupCache(Generic[Key, Result]):
    """A cache of a function that may hang or fail, whose last answer serves while it does.

    A key has one call under way at most. None means "not found", and is never served stale.
    """

    def __init__(self, function: Callable[[Key], Result]) -> None:
        self._function = function
        self._entries: dict[Key, _Lookup[Result]] = {}
        # Python 3.11 prints an error if an account's record outlasts the `pwd` module.
        atexit.register(lambda: self._entries.clear())

    def get(self, key: Key) -> Result:
        """Raises what the function raised, or TimeoutError, if no answer is known.

        An event loop waits for a moment, and only for a key's first answer.
        """
        entry = self._entry(key)
        if (known := entry.answer()) is not None:
            return known
        timeout = _FIRST_WAIT_SECONDS if _is_on_loop() else _LONGEST_WAIT_SECONDS
        return entry.call.result(max(0, entry.begun + timeout - time.monotonic()))

    async def refresh(self, key: Key) -> None:
        """Wait, for a limited time, until `get` has a fresh answer."""
        entry = self._entry(key)
        if not entry.call.done():
            with contextlib.suppress(Exception):  # `get` raises it
                async with asyncio.timeout(entry.begun + _LONGEST_WAIT_SECONDS - time.monotonic()):
                    await asyncio.wrap_future(entry.call)

    def _entry(self, key: Key) -> _Lookup[Result]:
        entry = self._entries.get(key)
        if entry and (entry.ended is None or time.monotonic() - entry.ended < _FRESH_SECONDS):
            return entry
        if len(self._entries) >= _MAX_KEYS:
            self._entries = {k: e for k, e in list(self._entries.items()) if e.ended is None}
        call = start_thread(lambda: self._function(key))
        entry = self._entries[key] = _Lookup(call, entry.answer() if entry else None)
        return entry


def _is_on_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
