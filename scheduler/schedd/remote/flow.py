"""What both ends of a relayed request agree on."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ....shared.protocol.codec import Message

Send = Callable[[str, Message], None]  # to the schedd of that name

PIECE_BYTES = 2**18
WINDOW_BYTES = 2**21  # the most of one answer that RabbitMQ and the asker hold between them
MAX_REQUEST_BYTES = 2**22
PULSE_SECONDS = 0.5


@contextmanager
def pulsing(sign_of_life: Callable[[], None]) -> Iterator[None]:
    """Lets the other end tell a slow search, or a pager that waits, from a dead schedd."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            sign_of_life()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
