"""The log files that services append their output to."""

import contextlib
import json
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

_TAIL_BYTES = 2**16
_TAIL_LINES = 8
_RELAY_BYTES = 2**22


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


def last_error(log: Path, since: int) -> str:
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


class LogRelay:
    """Copies the new lines of a service's log to the master's own output, as JSON."""

    def __init__(self, log: Path, label: str) -> None:
        self._log = log
        self._label = label
        self._offset = size(log)

    def copy_to(self, output: TextIO) -> None:
        """Copy the complete lines that are new. They stay in the log if that fails."""
        with contextlib.suppress(OSError), self._log.open("rb") as stream:
            if stream.seek(0, os.SEEK_END) < self._offset:  # it was rotated
                self._offset = 0
            stream.seek(self._offset)
            block = stream.read(_RELAY_BYTES)
            complete = block[: block.rfind(b"\n") + 1] or block * (len(block) == _RELAY_BYTES)
            self._offset += len(complete)
            lines = complete.decode(errors="replace").split("\n")
            output.writelines(f"{self._as_json(line)}\n" for line in lines if line.strip())
            output.flush()

    def _as_json(self, line: str) -> str:
        if line.startswith('{"') and line.endswith("}"):
            return line
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        event = {"event": "output", "text": line, "daemon": self._label, "level": "info"}
        return json.dumps({**event, "timestamp": now})
