"""msgpack as every link of Kuntur uses it."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeVar

import msgpack

MAX_MESSAGE_BYTES = 64 * 2**20

# File names and arguments need not be UTF-8; their bytes must survive the trip.
_TEXT_ERRORS = "surrogateescape"


class _HasData(Protocol):
    """A piece of a file, as a request or a reply carries it."""

    @property
    def data(self) -> bytes: ...


Piece = TypeVar("Piece", bound=_HasData)


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors=_TEXT_ERRORS)
    return packed


def packed_size(texts: Iterable[str]) -> int:
    """In bytes, of which a character may take four."""
    return len("".join(texts).encode(errors=_TEXT_ERRORS))


def packable(value: object) -> object:
    """Raises ValueError for the numbers and text that JSON allows and no message can carry."""
    try:
        pack(value)
    except OverflowError:
        raise ValueError("a number in it is too large") from None
    return value


def pack_in_parts(head: object, items: Iterable[object], limit: int) -> Iterator[bytes]:
    """Packed pairs of `head` and the next items that fit in `limit` bytes, or else the next one."""
    packer = msgpack.Packer(unicode_errors=_TEXT_ERRORS)
    opening = packer.pack_array_header(2) + packer.pack(head)
    part: list[bytes] = []
    size = 0
    for packed in map(packer.pack, items):
        if part and size + len(packed) > limit:
            yield b"".join([opening, packer.pack_array_header(len(part)), *part])
            part, size = [], 0
        part.append(packed)
        size += len(packed)
    if part:
        yield b"".join([opening, packer.pack_array_header(len(part)), *part])


def in_batches(pieces: Iterable[Piece], max_bytes: int, max_pieces: int) -> Iterator[list[Piece]]:
    """Close a batch once it has reached either limit. The last batch may be empty."""
    batch: list[Piece] = []
    size = 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.data)
        if size >= max_bytes or len(batch) == max_pieces:
            yield batch
            batch, size = [], 0
    yield batch


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors=_TEXT_ERRORS, strict_map_key=False)


def unpacker() -> msgpack.Unpacker:
    """A reader for a stream of packed values, which refuses one past the size limit."""
    return msgpack.Unpacker(
        unicode_errors=_TEXT_ERRORS, strict_map_key=False, max_buffer_size=MAX_MESSAGE_BYTES
    )
