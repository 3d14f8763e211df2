"""The backup file: a compressed tar of a manifest, Redis's keys and the files of SPOOL."""

import contextlib
import gzip
import json
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from .snapshot import BackupError, RedisValue, RedisValues

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
KEYS = "redis.jsonl"
SPOOL = "spool"

_DAMAGE = (
    tarfile.TarError,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    ValueError,
    msgspec.MsgspecError,
)


class Manifest(msgspec.Struct):
    """The first member of a backup file: its format, and where and when it was made."""

    format: int
    schedd: str
    time: float
    release: str


def write(
    target: Path, manifest: Manifest, records: RedisValues, spool: Mapping[str, Path]
) -> None:
    """Write a backup. `spool` has paths by their names in SPOOL. A failure keeps `target`."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as name:
        folder = Path(name)
        (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest) + b"\n")
        with (folder / KEYS).open("w") as lines:
            lines.writelines(f"{json.dumps([key, *each])}\n" for key, each in records.items())
        members = {MANIFEST: folder / MANIFEST, KEYS: folder / KEYS}
        members |= {f"{SPOOL}/{name}": path for name, path in spool.items()}
        pack(folder / "draft", members.items())
        (folder / "draft").replace(target)


def pack(path: Path, members: Iterable[tuple[str, Path]]) -> None:
    path.touch(0o600)  # it holds jobs' environments
    with path.open("wb") as file:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3, dereference=True) as archive:
            for name, source in members:
                with contextlib.suppress(FileNotFoundError):  # the pool goes on meanwhile
                    if not source.is_symlink():
                        archive.add(source, name, recursive=False, filter=_unless_special)
        _flush(file)


def unpack(source: Path, folder: Path) -> tuple[Manifest, RedisValues]:
    """Read and check the whole file. SPOOL's files are then in `folder / SPOOL`."""
    (folder / SPOOL).mkdir()
    try:
        with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                _extract(archive, member, folder)
            stream.read()  # its checksum comes last
        if not ((folder / MANIFEST).is_file() and (folder / KEYS).is_file()):
            raise ValueError(f"it lacks {MANIFEST} or {KEYS}")
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        if manifest.format > FORMAT_VERSION:
            raise newer_release(source, manifest)
        return manifest, dict(_records(folder / KEYS))
    except _DAMAGE as error:
        raise BackupError(f"{source} is damaged, or is not a backup of Kuntur's: {error}") from None


def newer_release(source: Path, manifest: Manifest) -> BackupError:
    return BackupError(f"{source} was written by Kuntur {manifest.release}. Upgrade to restore it.")


def _unless_special(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return member if member.isfile() or member.isdir() else None


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    top, *rest = PurePosixPath(member.name).parts or [""]
    if (
        top not in (MANIFEST, KEYS, SPOOL)
        or ".." in rest
        or not (member.isfile() or member.isdir())
    ):
        raise ValueError(f"it holds {member.name!r}")
    path = folder / member.name
    if content := archive.extractfile(member):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
            _flush(file)
    else:
        path.mkdir(exist_ok=True)
    path.chmod(member.mode & 0o777)


def _records(path: Path) -> Iterator[tuple[str, RedisValue]]:
    with path.open("rb") as lines:
        for line in lines:
            key, *record = msgspec.convert(json.loads(line), tuple[str, str, list[object]])
            yield key, msgspec.convert(record, RedisValue)


def _flush(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
