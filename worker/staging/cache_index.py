"""What the input cache holds, and what must go to make room. No I/O."""

from collections import OrderedDict
from itertools import count
from typing import NamedTuple

# The startd keeps each entry in memory, however small its file.
MAX_ENTRIES = 20_000


class Key(NamedTuple):
    """A schedd vouches only for its own users, so equal names at two schedds are two owners."""

    schedd: str
    owner: str
    digest: bytes


class Entry(NamedTuple):
    number: int  # names its file, and is never used again
    size: int


class CacheIndex:
    def __init__(self) -> None:
        self.room = 0
        self.stored = 0
        self._reserved = 0  # for entries that are being written
        self._entries: OrderedDict[Key, Entry] = OrderedDict()  # least recently used first
        self._numbers = count(1)

    def use(self, key: Key) -> Entry | None:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def reserve(self, size: int) -> Entry | None:
        """None if it cannot fit. Otherwise call `evict`, and later `settle`."""
        if self._reserved + size > self.room:
            return None
        self._reserved += size
        return Entry(next(self._numbers), size)

    def settle(self, key: Key, entry: Entry, *, is_good: bool) -> None:
        self._reserved -= entry.size
        if is_good:
            self._entries[key] = entry
            self.stored += entry.size

    def drop(self, key: Key, entry: Entry) -> None:
        if self._entries.get(key) == entry:
            del self._entries[key]
            self.stored -= entry.size

    def evict(self) -> list[Entry]:
        """Drop the entries for which there is no room."""
        evicted = []
        while self._entries and (
            self.stored + self._reserved > self.room or len(self._entries) > MAX_ENTRIES
        ):
            key, entry = next(iter(self._entries.items()))
            self.drop(key, entry)
            evicted.append(entry)
        return evicted
