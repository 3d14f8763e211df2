"""What a folder holds, as the bytes of a peek. Listing blocks, so daemons do it in threads."""

import contextlib
import os
from itertools import islice
from typing import NamedTuple

import msgspec

from ..agent.types import FileInfo
from ..errors import KunturError
from ..local.packing import pack, unpack

NAMES_PER_PAGE = 200
MAX_NAMES = 100_000


class Listing(NamedTuple):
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
