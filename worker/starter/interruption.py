"""Work that another task may cut short, without cancelling the task that does it."""

import asyncio
from collections.abc import Awaitable


class Interruption:
    def __init__(self) -> None:
        self._timeout: asyncio.Timeout | None = None

    async def run(self, work: Awaitable[object]) -> None:
        """Return when the work is done or interrupted."""
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                self._timeout = timeout
                await work
        except TimeoutError:
            if not timeout.expired():
                raise
        finally:
            self._timeout = None

    def interrupt(self) -> None:
        """Does nothing unless work is under way."""
        if self._timeout:
            self._timeout.reschedule(0)
            self._timeout = None
