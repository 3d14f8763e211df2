"""Delayed updates: a file for each attribute, in a folder of the job's scratch folder.

So they need no connection, and outlast a restart of the startd. Each function takes a descriptor
of the scratch folder. The job can put anything there, so reading is bounded and follows no link.
"""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from itertools import islice

from .wire import MAX_LINE_BYTES

FOLDER = ".kuntur-chirp"
MAX_ATTRIBUTES = 100

is_delayed_name = re.compile(r"Chirp[A-Za-z0-9_]{0,200}").fullmatch


def store(scratch: int, name: str, text: str) -> None:
    if not is_delayed_name(name):
        raise OSError(errno.EACCES, f"The name of a delayed attribute begins with Chirp: {name}")
    if len(content := os.fsencode(text)) > MAX_LINE_BYTES:
        raise OSError(errno.E2BIG, f"A value has at most {MAX_LINE_BYTES} bytes")
    with contextlib.suppress(FileExistsError):
        os.mkdir(FOLDER, 0o700, dir_fd=scratch)
    with _opened(FOLDER, os.O_DIRECTORY, scratch) as folder:
        if name not in (names := _names(folder)) and len(names) >= MAX_ATTRIBUTES:
            raise OSError(errno.E2BIG, f"A job has at most {MAX_ATTRIBUTES} delayed attributes")
        temporary = f".{os.urandom(8).hex()}"
        with _opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as file:
            is_whole = os.write(file, content) == len(content)
        if not is_whole:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)


def load(scratch: int) -> dict[str, str]:
    """The stored attributes, oldest first."""
    found = []
    with contextlib.suppress(OSError), _opened(FOLDER, os.O_DIRECTORY, scratch) as folder:
        for name in _names(folder):
            with contextlib.suppress(OSError), _opened(name, os.O_RDONLY, folder) as file:
                text = os.fsdecode(os.read(file, MAX_LINE_BYTES))
                found.append((os.fstat(file).st_mtime_ns, name, text))
    return {name: text for _, name, text in sorted(found)}


def discard(scratch: int, name: str) -> None:
    with contextlib.suppress(OSError), _opened(FOLDER, os.O_DIRECTORY, scratch) as folder:
        os.unlink(name, dir_fd=folder)


def _names(folder: int) -> list[str]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in islice(entries, 10 * MAX_ATTRIBUTES)]
    return list(filter(is_delayed_name, names))[:MAX_ATTRIBUTES]


@contextlib.contextmanager
def _opened(name: str, flags: int, folder: int) -> Iterator[int]:
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
