"""Checked pieces of open files. These calls block, so daemons make them in threads."""

import os
from collections.abc import Iterable

from zlib_ng.zlib_ng import crc32

from ..agent.contents import regular
from ..protocol.transfer import Chunk
from .limits import CHUNK_BYTES


def is_intact(chunk: Chunk) -> bool:
    return crc32(chunk.data) == chunk.crc


def read_chunk(descriptor: int, offset: int, limit: int = CHUNK_BYTES) -> Chunk:
    """Shorter than `limit` only at the end of the file."""
    data = os.pread(descriptor, limit, offset)
    while len(data) < limit and (
        more := os.pread(descriptor, limit - len(data), offset + len(data))
    ):
        data += more
    return Chunk(offset, data, crc32(data))


def write_at(descriptor: int, offset: int, data: bytes) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)


def share_of_checksum(chunk: Chunk) -> int:
    """A file's checksum is the sum of these, so its chunks can be counted in any order."""
    return chunk.crc * (2 * (chunk.offset // CHUNK_BYTES) + 1)


def checksum(shares: Iterable[int]) -> int:
    return sum(shares) % 2**32


def file_checksum(descriptor: int, size: int) -> int:
    chunks = (read_chunk(descriptor, offset) for offset in range(0, size, CHUNK_BYTES))
    return checksum(map(share_of_checksum, chunks))


def regular_file(descriptor: int) -> os.stat_result:
    return regular(os.fstat(descriptor))
