"""Brings one log up to date."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice

from ....shared.agent.client import Agent
from ...event_stream import Entry
from .backlog import Item, Log, texts_of
from .store import Store
from .tail import TAIL_BYTES, Tail

_BATCH_ITEMS = 500
_BATCH_BYTES = 2**17
_BREATH_EVENTS = 1000


class LogWriter:
    def __init__(self, log: Log, agent: Agent, store: Store, done: Callable[[int], None]) -> None:
        """`done` is told of all progress, with the number of leading items that are now written."""
        self._log = log
        self._agent = agent
        self._store = store
        self._done = done
        self._present = 0  # leading events that the file has already
        self._tail = Tail(b"")
        self._umask: int | None = None  # of a submit event that has yet to be appended

    async def catch_up(self) -> None:
        """Return when the log lacks nothing. After an error, the log is to be marked unsure."""
        if self._log.unsure:
            self._tail = Tail(await self._agent.appended_tail(self._log.target.path, TAIL_BYTES))
            self._present = await self._count_present() if self._tail else 0
        while self._log.items:
            await self._write(list(islice(self._log.items, _BATCH_ITEMS)))

    async def _count_present(self) -> int:
        """Events are written in order, so all that precede one in the tail are there too."""
        present = seen = 0
        async for item, entry in self._with_entries(list(self._log.items)):
            for text in self._texts(item, entry):
                seen += 1
                if self._tail.holds(text, item.twins):
                    present = seen
                if not seen % _BREATH_EVENTS:
                    self._done(0)
                    await asyncio.sleep(0)
        return present

    async def _write(self, items: list[Item]) -> None:
        content = bytearray()
        whole = 0
        async for item, entry in self._with_entries(items):
            if entry and self._umask is None:
                self._umask = entry.umask
            for text in self._texts(item, entry):
                content += self._missing_part(text)
                if len(content) >= _BATCH_BYTES or self._present % _BREATH_EVENTS == 1:
                    await self._append(content, whole)
                    content, whole = bytearray(), 0
            whole += 1
        await self._append(content, whole)

    def _missing_part(self, text: bytes) -> bytes:
        if self._present:
            self._present -= 1
            return b""
        if self._tail:
            text, self._tail = text[self._tail.begun(text) :], Tail(b"")
        return text

    async def _append(self, content: bytearray, whole_items: int) -> None:
        if content:
            await self._agent.append(self._log.target.path, bytes(content), self._umask)
            self._umask = None
        else:
            await asyncio.sleep(0)
        self._done(whole_items)

    async def _with_entries(self, items: list[Item]) -> AsyncIterator[tuple[Item, Entry | None]]:
        for first in range(0, len(items), _BATCH_ITEMS):
            batch = [(item, item.entry) for item in items[first : first + _BATCH_ITEMS]]
            dropped = [item.id for item, entry in batch if entry is None]
            fetched = iter(await self._store.fetch(dropped) if dropped else ())
            for item, entry in batch:
                yield item, entry or next(fetched)

    def _texts(self, item: Item, entry: Entry | None) -> Iterator[bytes]:
        if entry and entry.jobs == 1 and item.text:
            yield item.text
        elif entry:
            yield from texts_of(entry.event, self._log.target.style, entry.jobs)
