"""Which files of a DAG's folder travel, and how they arrive. Both ends go by this."""

import os
import stat
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path

from ...job.job_files import OWN_PREFIX
from ...protocol.client.relay import FolderFile

PIECE_BYTES = 2**20


def is_left_out(name: str) -> bool:
    """Whether a file or folder of this name stays where it is, as .git and .env do."""
    return name.startswith(".") or name == "__pycache__"


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists()


def list_files(top: Path) -> Iterator[FolderFile]:
    """A linked file counts as a file. Linked folders and virtual environments are left out."""
    for folder, folders, files in os.walk(top):
        folders[:] = [
            name
            for name in folders
            if not is_left_out(name) and not is_environment(Path(folder, name))
        ]
        for name in [*folders, *files]:
            path = Path(folder, name)
            if not is_left_out(name) and (file := describe(top, path.relative_to(top).as_posix())):
                yield file


def describe(top: Path, name: str) -> FolderFile | None:
    """None if it is missing, or is neither a file nor a real folder."""
    try:
        status = (top / name).stat()
    except OSError:
        return None
    if stat.S_ISREG(status.st_mode):
        return FolderFile(name, status.st_size, status.st_mtime_ns, status.st_mode & 0o777)
    is_folder = stat.S_ISDIR(status.st_mode) and not (top / name).is_symlink()
    return FolderFile(name, is_folder=True) if is_folder else None


def read_pieces(top: Path, file: FolderFile, offset: int) -> Iterator[bytes]:
    """The bytes from `offset` to the size that the file was listed with, or to its end."""
    with open(top / file.name, "rb") as stream:
        stream.seek(offset)
        while piece := stream.read(min(PIECE_BYTES, file.size - stream.tell())):
            yield piece


def partial_path(top: Path, file: FolderFile) -> Path:
    """Where this version of a file grows, so that a broken copy goes on from there."""
    name, version = (
        blake2b(os.fsencode(text), digest_size=6).hexdigest() for text in (file.name, file.version)
    )
    return (top / file.name).with_name(f"{OWN_PREFIX}{name}-{version}.part")


def arrived_bytes(top: Path, file: FolderFile) -> int:
    path = partial_path(top, file)
    return min(path.stat().st_size, file.size) if path.is_file() else 0


def add_piece(top: Path, file: FolderFile, offset: int, data: bytes) -> Path | None:
    """Write to the partial file. Once that is whole, return it, for the caller to rename."""
    path = partial_path(top, file)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "r+b" if offset else "wb") as stream:
        stream.seek(offset)
        stream.write(data[: max(0, file.size - offset)])
        if stream.tell() < file.size:
            return None
        stream.flush()
        os.fsync(stream)
    if file.mode & 0o100:
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)
    return path
