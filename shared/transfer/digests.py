"""The digests by which machines cache inputs."""

from collections.abc import Callable
from os import pread

from blake3 import blake3

from .limits import STRETCH_BYTES

# Small enough to stay in the processor's cache between being read, hashed and written.
_PIECE_BYTES = 2**18


class Digesting:
    """Goes through the first `size` bytes of a file, a stretch at a time."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._offset = 0
        self._hash = blake3()

    @property
    def is_done(self) -> bool:
        return self._offset >= self._size

    def advance(self, descriptor: int, copy: Callable[[int, bytes], None] | None = None) -> None:
        """Blocks. `copy` gets the offset and the bytes of each piece that is hashed."""
        end = min(self._offset + STRETCH_BYTES, self._size)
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
