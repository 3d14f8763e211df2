"""Replacing a file so that a reader sees the old content or the new, and never a part."""

import os
from pathlib import Path


def write_atomically(
    path: Path,
    data: bytes,
    *,
    mode: int | None = None,
    owner: int | None = None,
    durable: bool = True,
) -> None:
    """Write `data` beside `path`, and rename it into place. One writer at a time may do so.

    Without `mode`, the umask decides. With `durable`, the data is on disk before it has the name.
    """
    temporary = Path(f"{path}.tmp")
    try:
        temporary.unlink(missing_ok=True)
        # Exclusive, since root also writes in others' folders, where a link may be waiting.
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, 0o666 if mode is None else 0o600), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            if owner is not None and owner != os.geteuid():
                os.fchown(file.fileno(), owner, -1)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file)
    except OSError as error:
        error.filename = str(path)
        raise
    temporary.replace(path)


def flush_folder(folder: Path) -> None:
    """Put the names in a folder on disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
