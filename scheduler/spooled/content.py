"""One user's files, stored by digest and kept for as long as a named holder lists them.

    content/DIGEST        a whole file, which has been checked against its name and flushed
    content/DIGEST.part   the beginning of one
    holders/NAME          digests, one to a line

A holder's name begins with its kind, as in `cluster-12`, and whoever makes a kind releases it. Hold
content before you write it or rely on it. The calls block, and must not overlap.
"""

import functools
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from ...shared.errors import KunturError
from ...shared.job.spooling import is_digest
from ...shared.protocol.client.spool import ContentPiece
from ...shared.system.atomic import flush_folder, write_atomically
from ...shared.system.blocking import start_thread
from ...shared.transfer.chunks import write_at

_PARTIAL = ".part"
_READ_BYTES = 2**20
_FLUSHES_AT_ONCE = 16


class ContentError(KunturError):
    """Content is not what its digest or its size says."""


class ContentStore:
    """Stores contents and their holders in a folder."""

    def __init__(self, folder: Path) -> None:
        self._content = folder / "content"
        self._holders = folder / "holders"

    def path(self, digest: str) -> Path:
        if not is_digest(digest):
            raise ContentError(f"{digest[:80]!r} is not a digest.")
        return self._content / digest

    def has(self, digest: str) -> bool:
        return self.path(digest).exists()

    def received(self, digest: str) -> int:
        """How many bytes have arrived of content that is not whole."""
        try:
            return self._partial(digest).stat().st_size
        except FileNotFoundError:
            return 0

    def write(self, pieces: Iterable[ContentPiece]) -> None:
        """Add bytes to contents. Two writers of the same content may take turns."""
        make_folder(self._content)
        whole: set[str] = set()
        try:
            for piece in pieces:
                if piece.digest not in whole and not self.has(piece.digest) and self._add(piece):
                    whole.add(piece.digest)
        finally:
            _flush_together([self._partial(digest) for digest in whole])
            for digest in whole:
                self._partial(digest).replace(self.path(digest))

    def hold(self, holder: str, digests: Collection[str]) -> None:
        """Say what a holder holds. On return that is on disk, as is each content that is whole."""
        if not digests:
            self.release([holder])
            return
        make_folder(self._holders)
        write_atomically(self._holders / holder, "\n".join(digests).encode(), mode=0o600)
        flush_folder(self._holders)
        with suppress(FileNotFoundError):
            flush_folder(self._content)

    def held_by(self, holder: str) -> set[str]:
        return set((self._holders / holder).read_text(errors="replace").split())

    def holders(self, kind: str = "") -> dict[str, float]:
        """The holders whose names begin so, and when each was last changed."""
        names = (name for name in names_in(self._holders) if name.startswith(kind))
        return {name: (self._holders / name).stat().st_mtime for name in names}

    def release(self, holders: Iterable[str]) -> None:
        """Forget holders. Their content stays until `remove_unheld`."""
        for holder in holders:
            (self._holders / holder).unlink(missing_ok=True)

    def remove_unheld(self) -> None:
        held: set[str] = set()
        for holder in names_in(self._holders):
            held |= self.held_by(holder)
        for name in names_in(self._content):
            if name.removesuffix(_PARTIAL) not in held:
                (self._content / name).unlink()

    def _add(self, piece: ContentPiece) -> bool:
        """Write a piece. Returns whether its content is then whole, and has been checked."""
        digest, size, offset, data = piece
        if not 0 <= offset <= self.received(digest) or offset + len(data) > size:
            raise ContentError("A piece of a file does not follow what has arrived of it.")
        partial = self._partial(digest)
        with open(os.open(partial, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            write_at(file.fileno(), offset, data)
            if offset + len(data) < size:
                return False
            file.truncate(size)
            hasher = blake3()
            while some := file.read(_READ_BYTES):
                hasher.update(some)
            if hasher.hexdigest() != digest:
                partial.unlink()
                raise ContentError("A file changed while it was being sent.")
            # This starts its way to the disk, so that many small files share one wait for that.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return True

    def _partial(self, digest: str) -> Path:
        return self.path(digest).with_suffix(_PARTIAL)


def _flush_together(paths: list[Path]) -> None:
    """Flushes that are under way at once share their waits for the disk."""

    def flush(first: int) -> None:
        for path in paths[first::_FLUSHES_AT_ONCE]:
            with path.open("rb") as file:
                os.fsync(file)

    firsts = range(min(len(paths), _FLUSHES_AT_ONCE))
    for flushing in [start_thread(functools.partial(flush, first)) for first in firsts]:
        flushing.result()


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def make_folder(folder: Path) -> None:
    """Make a folder and any above it, closed to others and safe from a crash."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        flush_folder(folder.parent)
