"""A packed environment: a gzip stream with, for each entry, a line of JSON and then its bytes.

A machine may unpack a stranger's archive as root. So the format has no owners, modes, devices or
hard links, and an entry can only be made in a folder that an earlier entry has made.
"""

import errno
import mmap
import os
import posixpath
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Annotated, Any, Literal, NamedTuple, cast

import msgspec
from blake3 import blake3
from zlib_ng import gzip_ng, zlib_ng

from ..job.job_files import is_plain_name
from ..system.user_cache import user_cache

# Stands for the environment's path in conda's files. A program has room for no longer a path.
PLACEHOLDER = "/kuntur_environment".ljust(240, "_")

_BLOCK_BYTES = 4096
_PIECE_BYTES = 2**20
_MAX_LINE_BYTES = 2**15
_MAX_DEPTH = 100
_MAX_FOLDERS = 100_000
_MAX_NAME_CHARACTERS = 1024
_MAX_TEXT_BYTES = 2**26
_MAX_PLACEHOLDERS = 100_000

# zlib-ng's own annotations do not cover these.
_gzip_file: Callable[..., IO[bytes]] = cast(Any, gzip_ng.GzipNGFile)
_ZlibError: type[Exception] = cast(Any, zlib_ng.error)


class _Entry(NamedTuple):
    """A file, folder or link of the environment."""

    name: str
    kind: Literal["folder", "file", "program", "link"]
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    link: str = ""
    has_placeholder: bool = False

    @property
    def disk_bytes(self) -> int:
        return (self.size // _BLOCK_BYTES + 1) * _BLOCK_BYTES


def archives_folder() -> Path:
    """Where a user's archives are kept, each under its digest."""
    return user_cache() / "environments"


def pack(root: Path, target: Path) -> tuple[str, int]:
    """Returns a digest of all but the bytecode, and the MiB that the entries take on disk."""
    digest, disk_bytes = blake3(), 0
    with target.open("wb") as file, _gzip_file("", "wb", 2, file, mtime=0) as stream:
        for entry in _entries(root, ""):
            disk_bytes += entry.disk_bytes
            is_bytecode = "__pycache__" in entry.name.split("/")
            for piece in _pieces(root, entry):
                stream.write(piece)
                if not is_bytecode:
                    digest.update(piece)
    return digest.hexdigest(), disk_bytes // 2**20 + 1


def _entries(root: Path, folder: str) -> Iterator[_Entry]:
    for name in sorted(posixpath.join(folder, each) for each in os.listdir(root / folder)):
        if (path := root / name).is_symlink():
            if (link := path.readlink()).is_relative_to(root):
                link = Path(os.path.relpath(link, path.parent))
            yield _Entry(name, "link", link=str(link))
        elif path.is_dir():
            yield _Entry(name, "folder")
            yield from _entries(root, name)
        else:
            status = path.stat()
            is_marked = status.st_size > 0 and _has_placeholder(path)
            is_program = status.st_mode & 0o100
            yield _Entry(name, "program" if is_program else "file", status.st_size, "", is_marked)


def _has_placeholder(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return path.suffix != ".pyc" and content.find(PLACEHOLDER.encode()) >= 0


def _pieces(root: Path, entry: _Entry) -> Iterator[bytes]:
    yield msgspec.json.encode(entry) + b"\n"
    if entry.size:
        with (root / entry.name).open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                yield piece


def unpack(
    archive: Path, root: Path, megabytes: int, python: str, stop: threading.Event | None = None
) -> None:
    """Make `root`, which all can read. With a `python`, it is a virtual environment of that.

    Raises ValueError for an archive that is damaged, or takes more than `megabytes`.
    """
    _make_folder(root)
    folders, room = {""}, megabytes * 2**20
    try:
        with _gzip_file(str(archive), "rb") as stream:
            while (line := stream.readline(_MAX_LINE_BYTES)) and not (stop and stop.is_set()):
                entry = msgspec.json.decode(line, type=_Entry)
                if (room := room - entry.disk_bytes) < 0:
                    raise ValueError(f"it is larger than {megabytes} MiB")
                _add(root, folders, entry, stream)
    except (EOFError, gzip_ng.BadGzipFile, _ZlibError, FileExistsError) as error:
        raise ValueError(str(error)) from None
    if python:
        if "bin" not in folders:
            raise ValueError("it has no folder named bin")
        (root / "bin/python").symlink_to(python)
        with (root / "pyvenv.cfg").open("x") as file:
            file.write(f"home = {os.path.dirname(python)}\ninclude-system-site-packages = false\n")
            os.fchmod(file.fileno(), 0o444)


def _add(root: Path, folders: set[str], entry: _Entry, stream: IO[bytes]) -> None:
    name, path = entry.name, root / entry.name
    is_placed = is_plain_name(name) and posixpath.dirname(name) in folders
    is_bounded = len(name) <= _MAX_NAME_CHARACTERS and len(folders) <= _MAX_FOLDERS
    if not (is_placed and is_bounded and name.count("/") <= _MAX_DEPTH):
        raise ValueError(f"it cannot hold {name[:200]!r}")
    if entry.kind == "folder":
        _make_folder(path)
        folders.add(name)
    elif entry.kind == "link":
        path.symlink_to(entry.link)
    else:
        with path.open("x+b") as file:
            while left := entry.size - file.tell():
                if not file.write(stream.read(min(left, _PIECE_BYTES))):
                    raise ValueError("it is cut short")
            if entry.has_placeholder:
                _relocate(file, os.fsencode(root))
            os.fchmod(file.fileno(), 0o555 if entry.kind == "program" else 0o444)


def _make_folder(path: Path) -> None:
    path.mkdir()
    path.chmod(0o755)  # whatever the umask


def _relocate(file: IO[bytes], root: bytes) -> None:
    """Put the real path in place of the placeholder. A program's strings keep their places."""
    old = PLACEHOLDER.encode()
    if len(root) > len(old):
        raise OSError(errno.ENAMETOOLONG, "the path of EXECUTE is too long for conda's packages")
    file.flush()
    with mmap.mmap(file.fileno(), 0) as content:
        if content.find(b"\0") >= 0:
            end = 0
            for _ in range(_MAX_PLACEHOLDERS):
                if (start := content.find(old, end)) < 0:
                    return
                if (end := content.find(b"\0", start, start + _MAX_TEXT_BYTES)) < 0:
                    return
                content[start:end] = content[start:end].replace(old, root).ljust(end - start, b"\0")
        if len(content) > _MAX_TEXT_BYTES or content.find(b"\0") >= 0:
            raise ValueError("a file that holds the environment's path is too large")
        text = content[:].replace(old, root)
    file.seek(0)
    file.truncate(file.write(text))
