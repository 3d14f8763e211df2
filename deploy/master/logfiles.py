"""The files that supervised processes append their output to."""

import json
import os
import shutil
from pathlib import Path

_TAIL_BYTES = 2**16
_TAIL_LINES = 8


def size(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:
        return 0


def rotate(log: Path, limit: int) -> None:
    """Move an overgrown log's text to NAME.old. The file stays, since its writer has it open."""
    if size(log) > limit:
        with log.open("r+b") as current, open(f"{log}.old", "wb") as old:
            shutil.copyfileobj(current, old)
            old.flush()
            current.truncate(0)


def last_words(log: Path, since: int) -> str:
    """Why a process ended, from what it wrote past the offset `since`."""
    try:
        with log.open("rb") as stream:
            end = stream.seek(0, os.SEEK_END)
            stream.seek(max(since if since <= end else 0, end - _TAIL_BYTES))
            lines = stream.read().decode(errors="replace").strip().splitlines()
    except OSError:
        return ""
    errors = [error for line in lines if (error := _logged_error(line))]
    return "\n".join((errors[-1].splitlines() if errors else lines)[-_TAIL_LINES:])


def _logged_error(line: str) -> str | None:
    try:
        event = json.loads(line)
    except ValueError:
        return None
    if not isinstance(event, dict) or event.get("level") != "error":
        return None
    return str(event.get("exception") or event.get("error") or event.get("event"))
