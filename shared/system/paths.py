"""Turns the POSIX paths of job ads into this system's."""

import os
import re
from pathlib import Path

_DRIVE = re.compile(r"/(?=[A-Za-z]:/)")
# Windows reads these as a separator, a drive or a device, or drops them from a name's end.
_SPECIAL_ON_WINDOWS = re.compile(
    r"[\\:]|[. ](/|$)|(^|/)(con|prn|aux|nul|com.|lpt.)(\.|/|$)", re.IGNORECASE
)


def local_path(path: str) -> str:
    """On Windows, an ad's `/C:/data` is `C:/data`."""
    return path[1:] if os.name == "nt" and _DRIVE.match(path) else path


def real_ad_path(path: str) -> str:
    """The absolute path with its links followed, as an ad would have it."""
    return "/" + Path(os.path.realpath(local_path(path))).as_posix().lstrip("/")


def is_plain_here(name: str) -> bool:
    """Whether a name that leads only downwards on Linux does so on this system too."""
    return os.name != "nt" or not _SPECIAL_ON_WINDOWS.search(name)
