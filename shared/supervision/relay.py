"""Copies what a supervised process logs to its supervisor's own output, as JSON lines."""

import contextlib
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from . import logfiles

_TURN_BYTES = 2**22


class Relay:
    def __init__(self, log: Path, label: str) -> None:
        self._log = log
        self._label = label
        self._offset = logfiles.size(log)

    def pass_on(self, output: TextIO) -> None:
        """Copy the whole lines that are new. They stay in the log if that fails."""
        with contextlib.suppress(OSError), self._log.open("rb") as stream:
            if stream.seek(0, os.SEEK_END) < self._offset:  # it was rotated
                self._offset = 0
            stream.seek(self._offset)
            block = stream.read(_TURN_BYTES)
            whole = block[: block.rfind(b"\n") + 1] or block * (len(block) == _TURN_BYTES)
            self._offset += len(whole)
            lines = whole.decode(errors="replace").split("\n")
            output.writelines(f"{self._as_json(line)}\n" for line in lines if line.strip())
            output.flush()

    def _as_json(self, line: str) -> str:
        if line.startswith('{"') and line.endswith("}"):
            return line
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        event = {"event": "output", "text": line, "daemon": self._label, "level": "info"}
        return json.dumps({**event, "timestamp": now})
