"""msgpack as every link of Kuntur uses it."""

from typing import Any

import msgpack

MAX_MESSAGE_BYTES = 64 * 2**20

# File names and arguments need not be UTF-8; their bytes must survive the trip.
_TEXT_ERRORS = "surrogateescape"


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors=_TEXT_ERRORS)
    return packed


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors=_TEXT_ERRORS, strict_map_key=False)


def unpacker() -> msgpack.Unpacker:
    """A reader for a stream of packed values, which refuses one past the size limit."""
    return msgpack.Unpacker(
        unicode_errors=_TEXT_ERRORS, strict_map_key=False, max_buffer_size=MAX_MESSAGE_BYTES
    )
