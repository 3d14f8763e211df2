"""Ending background tasks."""

import asyncio
from collections.abc import Iterable
from typing import Any

_REPEAT_SECONDS = 1


async def end_tasks(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """A wait that finishes just as it is cancelled can swallow that, so it is repeated."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=_REPEAT_SECONDS)
