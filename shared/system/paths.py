"""Turns the POSIX paths of job ads into this system's."""

import os
import re

_DRIVE = r"/(?=[A-Za-z]:/)"
# Windows reads these as a separator, a drive or a device, or drops them from a name's end.
_SPECIAL_ON_WINDOWS = r"(?i)[\\:]|[. ](/|$)|(^|/)(con|prn|aux|nul|com.|lpt.)(\.|/|$)"


def local_path(path: str) -> str:
    """On Windows, an ad's `/C:/data` is `C:/data`."""
    return path[1:] if os.name == "nt" and re.match(_DRIVE, path) else path


def ad_path(absolute: str) -> str:
    """The reverse of `local_path`."""
    return "/" + absolute.replace(os.sep, "/").lstrip("/")


def real_ad_path(path: str) -> str:
    """The absolute path with its links followed, as an ad would have it."""
    return ad_path(os.path.realpath(local_path(path)))


def is_plain_here(name: str) -> bool:
    """Whether a name that leads only downwards on Linux does so on this system too."""
    return os.name != "nt" or not re.search(_SPECIAL_ON_WINDOWS, name)
