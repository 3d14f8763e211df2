"""Helpers that cut long work into turns, so that the event loop keeps serving everyone else."""

import asyncio
import contextlib
import math
import time
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

Item = TypeVar("Item")

TURN_SECONDS = 0.02
_TURN_ITEMS = 2000
_LONG_TURN_SECONDS = 0.1  # of CPU time
_MAX_REST_SECONDS = 2


class Turn:
    """The time for which one task has had the event loop."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + TURN_SECONDS

    @property
    def is_over(self) -> bool:
        return time.monotonic() > self._deadline

    async def give_way(self) -> None:
        await asyncio.sleep(0)
        self._deadline = time.monotonic() + TURN_SECONDS


async def in_turns(items: Iterable[Item]) -> AsyncIterator[Item]:
    """Yield the items, and let other tasks run whenever a turn is used up."""
    turn, count = Turn(), 0
    for item in items:
        yield item
        count += 1
        if count == _TURN_ITEMS or turn.is_over:
            await turn.give_way()
            count = 0


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Return when the event is set, or after `seconds` at the latest."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def run_in_turns(steps: Iterator[None], later: Callable[[Callable[[], None]], object]) -> None:
    """Take the steps that fit in one turn, and hand the rest to `later`. For synchronous code."""
    deadline = time.thread_time() + _LONG_TURN_SECONDS
    for _ in steps:
        if time.thread_time() > deadline:
            later(partial(run_in_turns, steps, later))
            return


_GATHER_SECONDS = 0.04
_STREAM_END_SECONDS = 1
# The wake-ups that pass before the first try at gathering, and at most between two tries.
_FIRST_SKIP = 24
_MAX_SKIP = 512


class StreamGatherer:
    """Lets a stream of events gather, so that they are dealt with in batches.

    To wait only does harm where each event follows from the last, as in a chain of jobs, and the
    rate does not tell the two apart. So it tries now and then, and goes on while more keep coming.
    """

    def __init__(self, event: asyncio.Event) -> None:
        self._event = event
        self._last = -math.inf
        self._skip = self._left = 0

    async def gather(self) -> None:
        """Call after each wake-up. It may clear the event."""
        if time.monotonic() - self._last > _STREAM_END_SECONDS:
            self._skip = self._left = _FIRST_SKIP
        if self._left:
            self._left -= 1
        # Several chains side by side would pass the first wait, and then stand still.
        elif await self._more_come() and await self._more_come():
            self._skip = 1
        else:
            self._skip = self._left = min(2 * self._skip, _MAX_SKIP)
        self._last = time.monotonic()

    async def _more_come(self) -> bool:
        self._event.clear()
        await asyncio.sleep(_GATHER_SECONDS)
        return self._event.is_set()


class Throttle:
    """Makes all of a user's requests rest after they have held the event loop for long.

    Giving way is not enough, as one evaluation can be slow, and a user can make many requests.
    """

    def __init__(self) -> None:
        self._spent: dict[str, float] = {}  # in this turn of the loop
        self._resting_until: dict[str, float] = {}

    @types.coroutine
    def run(self, user: str, work: Coroutine[Any, Any, Item]) -> Generator[Any, None, Item]:
        """Await `work`, timing each stretch between two of its waits."""
        error: BaseException | None = None
        while True:
            try:
                while error is None and (rest := self._rest_left(user)) > 0:
                    yield from asyncio.sleep(rest).__await__()
            except BaseException as interruption:
                error = interruption
            began = time.thread_time()
            try:
                awaited = work.send(None) if error is None else work.throw(error)
            except StopIteration as stop:
                result: Item = stop.value
                return result
            finally:
                error = None
                self._charge(user, time.thread_time() - began)
            try:
                yield awaited
            except GeneratorExit:
                work.close()
                raise
            except BaseException as interruption:
                error = interruption

    def _rest_left(self, user: str) -> float:
        return self._resting_until.get(user, 0.0) - time.monotonic()

    def _charge(self, user: str, seconds: float) -> None:
        if not self._spent:
            asyncio.get_running_loop().call_soon(self._spent.clear)
        spent = self._spent[user] = self._spent.get(user, 0.0) + seconds
        if spent > _LONG_TURN_SECONDS:
            self._resting_until[user] = time.monotonic() + min(spent, _MAX_REST_SECONDS)
