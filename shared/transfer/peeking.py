"""The part of a file or folder that a peek asks for."""

from .chunks import read_chunk, regular_file
from .limits import CHUNK_BYTES
from .listing import list_folder


def peek_range(size: int, offset: int | None, limit: int) -> range:
    """Up to `limit` bytes from `offset`, or the last ones if there is none."""
    limit = max(limit, 0)
    begin = max(0, size - limit if offset is None else min(offset, size))
    return range(begin, min(size, begin + limit))


def read_peek(source: str, offset: int | None, limit: int, descriptor: int) -> tuple[int, bytes]:
    """Blocks. Where the bytes begin, and at most a chunk of them."""
    if source == "folder":
        return 0, list_folder(descriptor, offset or 0)
    wanted = peek_range(regular_file(descriptor).st_size, offset, limit)
    return wanted.start, read_chunk(descriptor, wanted.start, min(len(wanted), CHUNK_BYTES)).data
