"""What a job has written for a terminal, as plain text."""

import re

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def as_text(data: bytes) -> str:
    """As a terminal would leave it: without colours, and with a progress bar's last state."""
    text = _TERMINAL_CODES.sub("", data.decode(errors="replace"))
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
