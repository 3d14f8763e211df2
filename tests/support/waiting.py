"""Waiting for a condition instead of for a time."""

import asyncio
import time

_POLL_SECONDS = 0.05


def wait_until(condition, what="a condition", timeout=60):
    """Return `condition()` once it is true."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain for {what}"
        time.sleep(_POLL_SECONDS)
    return result


async def eventually(condition, what="a condition", seconds=60):
    """`wait_until` for a test that runs an event loop."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain for {what}"
        await asyncio.sleep(_POLL_SECONDS)
    return result
