"""How concurrent transfers share what is scarce."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import asynccontextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from .limits import BATCH_FILES, CHUNK_BYTES, MAX_WINDOW_BYTES
from .window import CreditWindow

Item = TypeVar("Item")
Result = TypeVar("Result")

_LANES = MAX_WINDOW_BYTES // CHUNK_BYTES


class Credit:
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


class Locks:
    """One for each key, for as long as anyone holds or awaits it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def in_lanes(
    items: Sequence[Item], work: Callable[[Item], Awaitable[Result]]
) -> list[Result]:
    """Work on several items at a time. The first failure ends the rest, and is raised."""
    if len(items) <= 1:
        return [await work(item) for item in items]
    results: dict[int, Result] = {}
    waiting = enumerate(items)

    async def lane() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    await together(lane() for _ in range(min(_LANES, len(items))))
    return [results[index] for index in range(len(items))]


async def together(parts: Iterable[Awaitable[Result]]) -> list[Result]:
    """Like `asyncio.gather`, but nothing is left running when it raises."""
    tasks = [asyncio.ensure_future(part) for part in parts]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise


async def to_the_end(work: Awaitable[Result]) -> Result:
    """A caller who is cancelled waits for `work` all the same."""
    working = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        await asyncio.wait([working])
        raise


def batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[first : first + BATCH_FILES] for first in range(0, len(items), BATCH_FILES))
