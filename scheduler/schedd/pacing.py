"""Long loops that leave the event loop time for heartbeats and other users."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

Item = TypeVar("Item")

TURN_SECONDS = 0.02
_TURN_ITEMS = 2000


async def in_turns(items: Iterable[Item]) -> AsyncIterator[Item]:
    """The items, with a pause whenever they and their handling have had a fair turn."""
    deadline, count = time.monotonic() + TURN_SECONDS, 0
    for item in items:
        yield item
        count += 1
        if count == _TURN_ITEMS or time.monotonic() > deadline:
            await asyncio.sleep(0)
            deadline, count = time.monotonic() + TURN_SECONDS, 0
