"""Bounds the parts of transfers that are under way at once, and finds requests that were lost."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import asynccontextmanager
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from .limits import BATCH_FILES, CHUNK_BYTES, MAX_WINDOW_BYTES

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_CONCURRENT = MAX_WINDOW_BYTES // CHUNK_BYTES


class KeyedLocks:
    """A lock for each key, which lasts for as long as anyone holds or awaits it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def map_concurrently(
    items: Sequence[Item], work: Callable[[Item], Awaitable[Result]]
) -> list[Result]:
    """Work on several items at a time. The first failure ends the rest, and is raised."""
    if len(items) <= 1:
        return [await work(item) for item in items]
    results: dict[int, Result] = {}
    waiting = enumerate(items)

    async def worker() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    await gather_or_cancel(worker() for _ in range(min(_MAX_CONCURRENT, len(items))))
    return [results[index] for index in range(len(items))]


async def gather_or_cancel(parts: Iterable[Awaitable[Result]]) -> list[Result]:
    """Like `asyncio.gather`, but nothing is left running when it raises."""
    tasks = [asyncio.ensure_future(part) for part in parts]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise


async def run_to_completion(work: Awaitable[Result]) -> Result:
    """Await `work`, and wait for it to finish even if the caller is cancelled."""
    working = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        await asyncio.wait([working])
        raise


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[first : first + BATCH_FILES] for first in range(0, len(items), BATCH_FILES))


class Batcher(Generic[Key, Item, Result]):
    """Does in one call the work that is added under one key in one turn of the event loop.

    No batch waits for another, so one that is stuck holds up only its own members.
    """

    def __init__(
        self, work: Callable[[Key, list[Item]], Awaitable[Sequence[Result]]], limit: int
    ) -> None:
        """`work` gives a result for each item. A batch of `limit` items takes no more."""
        self._work = work
        self._limit = limit
        self._open: dict[Key, tuple[list[Item], asyncio.Task[Sequence[Result]]]] = {}

    async def add(self, key: Key, items: Sequence[Item]) -> Sequence[Result]:
        if not items:
            return []
        if key not in self._open or len(self._open[key][0]) >= self._limit:
            fresh: list[Item] = []
            self._open[key] = fresh, asyncio.create_task(self._run(key, fresh))
        batch, working = self._open[key]
        first = len(batch)
        batch += items
        return (await asyncio.shield(working))[first : first + len(items)]

    async def _run(self, key: Key, batch: list[Item]) -> Sequence[Result]:
        if self._open[key][0] is batch:
            del self._open[key]
        return await self._work(key, batch)


Ticket = TypeVar("Ticket")


class CreditWindow(Generic[Ticket]):
    """Shares a number of bytes among transfers, which take turns."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._waiting: dict[Hashable, deque[tuple[Ticket, int]]] = {}

    def wait(self, transfer: Hashable, ticket: Ticket, cost: int) -> None:
        self._waiting.setdefault(transfer, deque()).append((ticket, cost))

    def release(self, cost: int) -> None:
        self.used -= cost

    def admit(self) -> list[tuple[Ticket, int]]:
        """The tickets whose turn it is, with the costs that each must `release`."""
        admitted = []
        # One may overshoot, so that no cost is too large ever to be admitted.
        while self._waiting and self.used < self.size:
            transfer = next(iter(self._waiting))
            queue = self._waiting.pop(transfer)
            ticket, cost = queue.popleft()
            if queue:
                self._waiting[transfer] = queue
            self.used += cost
            admitted.append((ticket, cost))
        return admitted


class UnansweredRequests:
    """Finds the requests that were lost.

    Repeating after a timeout would pile chunks up behind a slow disk or a stopped shadow. So only
    small probes are sent on a timer, and a request is repeated once the answer to a later probe
    shows that nobody is working on it.
    """

    def __init__(self) -> None:
        self._probes = 0
        self._sent_after: dict[int, int] = {}  # request -> the last probe before it was sent

    def __bool__(self) -> bool:
        return bool(self._sent_after)

    def sent(self, request: int) -> None:
        self._sent_after[request] = self._probes

    def settled(self, request: int) -> None:
        self._sent_after.pop(request, None)

    def probe(self) -> int:
        """The number for a new probe."""
        self._probes += 1
        return self._probes

    def lost(self, probe: int, working: Collection[int]) -> list[int]:
        """The requests to repeat now, given the answer to a probe. They count as sent again."""
        if probe > self._probes:  # it was meant for an earlier process
            return []
        lost = [
            request
            for request, earlier_probe in self._sent_after.items()
            if earlier_probe < probe and request not in working
        ]
        for request in lost:
            self.sent(request)
        return lost


class AsyncCreditWindow:
    """A `CreditWindow` that tasks can wait for."""

    def __init__(self, size: int) -> None:
        self._window: CreditWindow[asyncio.Future[None]] = CreditWindow(size)

    @property
    def size(self) -> int:
        return self._window.size

    def resize(self, size: int) -> None:
        self._window.size = size
        self._admit()

    @asynccontextmanager
    async def using(self, transfer: Hashable, cost: int) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._window.wait(transfer, turn, cost)
        self._admit()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._window.release(cost)
                self._admit()

    def _admit(self) -> None:
        while admitted := self._window.admit():
            for turn, cost in admitted:
                if turn.cancelled():
                    self._window.release(cost)
                else:
                    turn.set_result(None)
