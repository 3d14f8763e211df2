"""Checked pieces of open files. These calls block, so daemons make them in threads."""

import contextlib
import os
import stat
from collections.abc import Iterable
from zlib import crc32

from ..protocol.transfer import Chunk
from .errors import not_a_file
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


def set_mode(descriptor: int, mode: int) -> None:
    """Keep the permission bits alone, where the file system has any."""
    with contextlib.suppress(PermissionError):
        os.fchmod(descriptor, mode & 0o777)


def regular_file(descriptor: int) -> os.stat_result:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise not_a_file(stat.S_ISDIR(status.st_mode))
    return status
