"""Downloads outputs under temporary names, which a later try goes on from, and renames them."""

import errno
import filecmp
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, filterfalse, groupby
from pathlib import Path

from blake3 import blake3

from ...errors import KunturError, os_error
from ...job.ids import JobId
from ...job.job_files import OWN_PREFIX
from ...job.output_names import earlier_copy, umask_of
from ...protocol.client.spool import (
    MAX_LISTED,
    PIECE_BYTES,
    OutputPiece,
    ReadSpooledOutputs,
    SpooledOutput,
)
from ...system.atomic import flush_folder
from .placing import OutputPlacer, Placement, has_version, is_acceptable, version_of

Reader = Callable[[ReadSpooledOutputs], Iterable[list[OutputPiece]]]

_LATEST_NS = 2**62  # which every system can store


def read_each(
    read: Reader, files: Sequence[tuple[SpooledOutput, int]]
) -> Iterator[tuple[int, Iterator[OutputPiece]]]:
    """For each file from its offset on, its place among `files` and its pieces."""
    for first in range(0, len(files), MAX_LISTED):
        some = list(files[first : first + MAX_LISTED])
        pieces = (piece for part in read(ReadSpooledOutputs(some)) for piece in part)
        answered = 0
        for place, group in groupby(pieces, lambda piece: piece.place):
            if place != answered or place >= len(some):
                break
            yield first + place, group
            answered += 1
        if answered < len(some):
            raise KunturError("The submit host did not send the files that were asked for.")


@dataclass
class _Transfer:
    """One file that is to be downloaded."""

    placer: OutputPlacer
    placement: Placement

    @property
    def temporary(self) -> Path:
        folder, name = os.path.split(self.placement.path)
        digest = blake3(os.fsencode(f"{self.placer.id} {name}")).hexdigest(8)
        return Path(folder, f"{OWN_PREFIX}{digest}.part")

    def offset(self) -> int:
        with suppress(OSError):
            if (size := self.temporary.stat().st_size) <= self.placement.output.size:
                return size
        return 0


@dataclass
class OutputDownload:
    """The outputs of some jobs of one record, on their way here."""

    read: Reader
    submitted: float  # by this computer's clock
    failures: dict[JobId, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _transfers: list[_Transfer] = field(default_factory=list)
    _folders: set[Path] = field(default_factory=set)  # that have new names

    def add(self, placer: OutputPlacer, outputs: list[SpooledOutput]) -> None:
        for output in filterfalse(is_acceptable, outputs):
            self._fail(placer, f"no file here can have the name {output.name[:200]!r}")
        try:
            if outputs and not os.path.isdir(placer.folder):  # such as a disk that is unplugged
                raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), placer.folder)
            for placement in placer.place(outputs):
                output, path = placement.output, Path(placement.path)
                if output.kind == "folder":
                    self._make_folder(path, output.mode & 0o777 | 0o700)
                elif not (placement.claim.version == version_of(output) and path.exists()):
                    self._transfers.append(_Transfer(placer, placement))
        except OSError as error:
            self._fail(placer, f"cannot write {error.filename}: {error.strerror}")

    def run(self) -> None:
        """Fetch all that has been added. On return, what has not failed is on disk."""
        # What an earlier try left may be damaged, or of an earlier run. It is then fetched whole.
        for transfer in self._fetch(self._fetch(self._transfers)):
            self._fail(transfer.placer, f"{transfer.placement.path} keeps arriving damaged")
        for folder in self._folders:
            with suppress(OSError):  # not every system can
                flush_folder(folder)

    def _fetch(self, transfers: list[_Transfer]) -> list[_Transfer]:
        """Returns those that did not match their digests."""
        damaged = []
        files = [(each.placement.output, each.offset()) for each in transfers]
        for place, pieces in read_each(self.read, files):
            transfer = transfers[place]
            try:
                if self._receive(transfer, files[place][1], pieces):
                    self._install(transfer)
                else:
                    transfer.temporary.unlink()
                    damaged.append(transfer)
            except OSError as error:
                reason = f"cannot write {transfer.placement.path}: {error.strerror}"
                self._fail(transfer.placer, reason)
        return damaged

    def _receive(self, transfer: _Transfer, offset: int, pieces: Iterable[OutputPiece]) -> bool:
        temporary, size = transfer.temporary, transfer.placement.output.size
        self._make_folder(temporary.parent, 0o777 & ~umask_of(transfer.placer.ad))
        if temporary.is_symlink() or not offset:
            temporary.unlink(missing_ok=True)
        hasher, digest = blake3(), ""
        with open(temporary, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.seek(0)
            while earlier := file.read(PIECE_BYTES):
                hasher.update(earlier)
            for _, data, digest in pieces:  # noqa: B007
                if file.tell() + len(data) > size:
                    return False
                file.write(data)
                hasher.update(data)
            file.flush()
            os.fsync(file)
        return hasher.hexdigest() == digest

    def _install(self, transfer: _Transfer) -> None:
        placer, temporary = transfer.placer, transfer.temporary
        output, path, wanted, claim = transfer.placement
        mode = output.mode if output.kind == "file" else 0o666 & ~umask_of(placer.ad)
        with suppress(FileNotFoundError):
            present = os.stat(path)
            if not stat.S_ISREG(present.st_mode):
                raise os_error(errno.EISDIR if stat.S_ISDIR(present.st_mode) else errno.EINVAL)
            mode = mode if output.kind == "file" else present.st_mode
            if claim.version:
                is_newer = not has_version(present, claim.version)
            else:
                is_newer = present.st_mtime > self.submitted
            if present.st_size and (is_newer or not placer.has_succeeded):
                self._keep_earlier(transfer, is_newer)
        # By the host's time, `kuntur results` tells which job wrote a file.
        time_ns = min(max(0, output.mtime_ns), _LATEST_NS)
        with suppress(PermissionError):  # not every file system has modes
            os.utime(temporary, ns=(time_ns, time_ns))
            temporary.chmod(mode & 0o777)
        temporary.replace(path)
        self._folders.add(temporary.parent)
        placer.note_fetched(transfer.placement)
        if path != wanted:
            self.notes.append(f"Job {placer.id}: {wanted} was taken, so its output is in {path}")

    def _keep_earlier(self, transfer: _Transfer, is_newer: bool) -> None:
        """Keep a file that a failed run would replace, or that was written since the submit."""
        path = transfer.placement.path
        copy = first = earlier_copy(Path(path).as_posix(), transfer.placer.ad)
        if is_newer:  # an earlier fetch may have kept another file
            names = (f"{first}.{number}" if number > 1 else first for number in count(1))
            copy = next(filterfalse(os.path.lexists, names))
        if not os.path.lexists(copy) and not filecmp.cmp(path, transfer.temporary, shallow=False):
            os.replace(path, copy)
            if is_newer:
                self.notes.append(f"{path} had changed since the submit, and is kept as {copy}")

    def _make_folder(self, folder: Path, mode: int) -> None:
        for each in [*reversed(folder.parents), folder] if not folder.is_dir() else ():
            if not each.is_dir():
                each.mkdir(mode)
                self._folders.add(each.parent)

    def _fail(self, placer: OutputPlacer, reason: str) -> None:
        self.failures.setdefault(placer.id, reason)
