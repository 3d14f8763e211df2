"""Gives out cluster ids, none of them twice, mostly without waiting for the disk.

A client that has lost its schedd asks the next one whether its cluster was queued, so an id must be
on disk before anyone hears of it. While ids are in demand, Redis holds a limit some way ahead, and
a new schedd begins beyond that. After a pause the limit is taken back, so a restart leaves no gap.
"""

import asyncio
from functools import partial

from ..storage.journal import QueueJournal

_PAUSE_SECONDS = 1
_MIN_BURST = 4
_MAX_AHEAD = 1000


class ClusterIds:
    """The last id that was given out, and the limit up to which ids are reserved in Redis."""

    def __init__(self, journal: QueueJournal, last: int) -> None:
        self._journal = journal
        self._last = last
        self._limit = last
        self._stored_limit = last
        self._burst = 0  # ids that were taken since the last pause

    def take(self) -> int:
        """Return a new id. No client may hear of it before `stored` returns."""
        if not self._burst:
            self._watch_for_pause()
        self._burst += 1
        self._last += 1
        self._journal.count("last_cluster", self._last)
        if self._last > self._limit:
            ahead = min(self._burst, _MAX_AHEAD) if self._burst >= _MIN_BURST else 0
            self._set_limit(self._last + ahead)
        return self._last

    async def stored(self) -> None:
        """Wait until no later schedd could give out the ids taken so far."""
        if self._last > self._stored_limit:
            await self._journal.stored()

    def _set_limit(self, limit: int) -> None:
        self._limit = limit
        self._stored_limit = min(self._stored_limit, limit)
        self._journal.count("reserved_cluster", limit)
        self._journal.when_stored(partial(self._note_stored, limit))

    def _note_stored(self, limit: int) -> None:
        self._stored_limit = limit

    def _watch_for_pause(self) -> None:
        asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._end_if_paused, self._last)

    def _end_if_paused(self, earlier: int) -> None:
        # A higher limit that is still on its way would pass for the stored one after the lower.
        if self._last > earlier or self._stored_limit < self._limit:
            self._watch_for_pause()
            return
        self._burst = 0
        if self._limit > self._last:
            self._set_limit(self._last)
