"""Reads part of a running job's file or folder. These calls block, so they run in threads."""

import contextlib
import os
from itertools import islice
from typing import NamedTuple

import msgspec

from ..agent.types import FileInfo
from ..errors import KunturError
from ..ipc.packing import pack, unpack
from .chunks import read_chunk, regular_file
from .limits import CHUNK_BYTES, peek_range

NAMES_PER_PAGE = 200
MAX_NAMES = 100_000


class Listing(NamedTuple):
    """One page of a folder's contents."""

    total: int  # at most MAX_NAMES
    files: list[FileInfo]


def list_folder(descriptor: int, skip: int) -> bytes:
    """One page: folders first, then in order of name. No link is followed."""
    files = []
    with os.scandir(descriptor) as entries:
        found = sorted(
            islice(entries, MAX_NAMES),
            key=lambda entry: (not entry.is_dir(follow_symlinks=False), entry.name),
        )
        for entry in found[max(skip, 0) :][:NAMES_PER_PAGE]:
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                files.append((entry.name, status.st_mode, status.st_size, status.st_mtime_ns))
    return pack([len(found), files])


def read_listing(data: bytes) -> Listing:
    try:
        return msgspec.convert(unpack(data), Listing)
    except (ValueError, TypeError, msgspec.ValidationError):
        raise KunturError("The machine's list of the folder cannot be read.") from None


def read_peek(source: str, offset: int | None, limit: int, descriptor: int) -> tuple[int, bytes]:
    """Return the offset at which the bytes begin, and at most a chunk of them."""
    if source == "folder":
        return 0, list_folder(descriptor, offset or 0)
    wanted = peek_range(regular_file(descriptor).st_size, offset, limit)
    return wanted.start, read_chunk(descriptor, wanted.start, min(len(wanted), CHUNK_BYTES)).data
