"""Chunks of open files, with checksums and digests. These calls block, so they run in threads."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterable
from os import pread

from blake3 import blake3
from zlib_ng.zlib_ng import crc32

from ..agent.open_files import require_regular
from ..protocol.transfer import Chunk
from .limits import CHUNK_BYTES, HASH_STEP_BYTES, MAX_WINDOW_BYTES

# Small enough to stay in the processor's cache between being read, hashed and written.
_PIECE_BYTES = 2**18
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def is_intact(chunk: Chunk) -> bool:
    return crc32(chunk.data) == chunk.crc


def read_chunk(descriptor: int, offset: int, limit: int = CHUNK_BYTES) -> Chunk:
    """Read a chunk, which is shorter than `limit` only at the end of the file."""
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


def checksum_term(chunk: Chunk) -> int:
    """A file's checksum is the sum of these, so its chunks can be counted in any order."""
    return chunk.crc * (2 * (chunk.offset // CHUNK_BYTES) + 1)


def checksum(terms: Iterable[int]) -> int:
    return sum(terms) % 2**32


def file_checksum(descriptor: int, size: int) -> int:
    chunks = (read_chunk(descriptor, offset) for offset in range(0, size, CHUNK_BYTES))
    return checksum(map(checksum_term, chunks))


def regular_file(descriptor: int) -> os.stat_result:
    return require_regular(os.fstat(descriptor))


class FileHasher:
    """Computes the digest by which machines cache an input, a bounded step at a time."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._offset = 0
        self._hash = blake3()

    @property
    def is_done(self) -> bool:
        return self._offset >= self._size

    def advance(self, descriptor: int, copy: Callable[[int, bytes], None] | None = None) -> None:
        """Hash the next step. `copy` gets the offset and the bytes of each piece."""
        end = min(self._offset + HASH_STEP_BYTES, self._size)
        while self._offset < end:
            piece = pread(descriptor, min(_PIECE_BYTES, end - self._offset), self._offset)
            if not piece:  # it has been cut short, as the digest will show
                self._size = self._offset
                return
            self._hash.update(piece)
            if copy:
                copy(self._offset, piece)
            self._offset += len(piece)

    def digest(self) -> bytes:
        return self._hash.digest()


def reuse_buffers() -> None:
    """Make glibc keep the memory of chunks, which the kernel would otherwise clear each time.

    With one arena for all threads, what is kept stays within a single bound.
    """
    with contextlib.suppress(AttributeError):  # another C library
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 4 * CHUNK_BYTES)
        set_option(_M_TRIM_THRESHOLD, 2 * MAX_WINDOW_BYTES)
        set_option(_M_ARENA_MAX, 1)
