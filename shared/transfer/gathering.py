"""Doing at once what several transfers ask for in one turn of the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Gathering(Generic[Key, Item, Result]):
    """No group waits for another, so one that is stuck holds up only its own members."""

    def __init__(
        self, work: Callable[[Key, list[Item]], Awaitable[Sequence[Result]]], most: int
    ) -> None:
        """`work` gives a result for each item. A group that has `most` items takes no more."""
        self._work = work
        self._most = most
        self._open: dict[Key, tuple[list[Item], asyncio.Task[Sequence[Result]]]] = {}

    async def add(self, key: Key, items: Sequence[Item]) -> Sequence[Result]:
        if not items:
            return []
        if key not in self._open or len(self._open[key][0]) >= self._most:
            fresh: list[Item] = []
            self._open[key] = fresh, asyncio.create_task(self._run(key, fresh))
        group, working = self._open[key]
        first = len(group)
        group += items
        return (await asyncio.shield(working))[first : first + len(items)]

    async def _run(self, key: Key, group: list[Item]) -> Sequence[Result]:
        if self._open[key][0] is group:
            del self._open[key]
        return await self._work(key, group)
