"""Asking for the small inputs of backlogged jobs just before their turns, many in one message."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from ...shared.errors import KunturError
from ...shared.protocol.transfer import Again, Inputs
from ...shared.transfer.limits import SMALL_FILE_BYTES

MOST_AHEAD = 32
# A job must get its files as they are about when it starts, so an older answer is thrown away.
FRESH_SECONDS = 0.5


class ReadAhead:
    def __init__(self, first_page: Callable[[int], Awaitable[Inputs | Again]]) -> None:
        """`first_page` asks for the inputs of the attempt with that number."""
        self._first_page = first_page
        self._pages: dict[int, asyncio.Task[Inputs | None]] = {}

    def expect(self, attempts: Sequence[int]) -> None:
        """These start next, in this order. More are asked for only when few are left."""
        if all(attempt in self._pages for attempt in attempts[: len(attempts) // 4 + 1]):
            return
        new = [attempt for attempt in attempts if attempt not in self._pages]
        self._pages |= {attempt: asyncio.create_task(self._ask(attempt)) for attempt in new}
        asyncio.get_running_loop().call_later(FRESH_SECONDS, self._drop, new)

    async def take(self, attempt: int) -> Inputs | None:
        """None if the attempt must ask for itself."""
        page = self._pages.pop(attempt, None)
        return await page if page else None

    def close(self) -> None:
        self._drop(list(self._pages))

    async def _ask(self, attempt: int) -> Inputs | None:
        try:
            page = await self._first_page(attempt)
        except KunturError:  # it may be mended by the time that the job starts
            return None
        if isinstance(page, Again) or sum(file.size for file in page.files) > SMALL_FILE_BYTES:
            return None
        return page

    def _drop(self, attempts: Sequence[int]) -> None:
        for attempt in attempts:
            if page := self._pages.pop(attempt, None):
                page.cancel()
