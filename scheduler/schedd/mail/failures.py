"""The mail that could not be sent, in a file that `kuntur doctor` reads."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

FILE_NAME = "mail-failures.json"  # in LOG

_KEPT_SECONDS = 7 * 24 * 3600
_MOST_KEPT = 100


class Failure(msgspec.Struct, frozen=True):
    """The latest failure of mail to one address, since any last reached it."""

    recipient: str
    time: float
    error: str
    is_dropped: bool  # it will not be tried again


def read_failures(path: Path, now: float) -> list[Failure]:
    """Those of the last week, oldest first."""
    try:
        failures = msgspec.json.decode(path.read_bytes(), type=list[Failure])
    except (FileNotFoundError, msgspec.DecodeError):
        return []
    return [each for each in failures if now - each.time < _KEPT_SECONDS]


def note_outcome(path: Path, recipient: str, failure: Failure | None, now: float) -> None:
    """Without a `failure`, mail has reached that recipient."""
    before = read_failures(path, now)
    after = [each for each in before if each.recipient != recipient]
    after += [failure] if failure else []
    if after != before:
        _write(path, after[-_MOST_KEPT:])


def _write(path: Path, failures: Iterable[Failure]) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)  # it holds users' addresses
    draft.write_bytes(msgspec.json.encode(failures))
    os.replace(draft, path)
