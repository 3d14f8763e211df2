"""Checks the user's files without changing them. Each check returns a problem, or None."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from ..job.gangs import on_first_node
from ..job.output_names import USUAL_UMASK
from ..system.file_changes import stamp_of
from ..system.paths import local_path

T = TypeVar("T")

_LOOKUPS_BEFORE_LISTING = 2000


class FileChecks:
    """The checks of one submission. Answers are cached, since a sweep's jobs share most paths."""

    def __init__(self) -> None:
        self.folder = _cached(_folder_problem)
        self.readable = _cached(_read_problem)
        self.file = _cached(_file_problem)
        self.has_crlf = _cached(_has_crlf_interpreter)
        self.kibibytes = _cached(_kibibytes)
        self.creatable = _cached(_create_problem)
        self.stamp = _cached(_stamp)
        self._real_folder = _Answers(_real_folder).__getitem__
        self._lookups: dict[str, int] = {}  # by folder
        self._listings: dict[str, set[str]] = {}
        self._links: dict[str, set[str]] = {}  # of the folders that have listings

    @cached_property
    def umask(self) -> int:
        return own_umask()

    def writable(self, path: str) -> str | None:
        folder, slash, name = path.rpartition("/")
        folder += slash
        listing = self._listings.get(folder) or self._listing(folder)
        if listing is not None and name not in listing:
            return self.creatable(folder)
        if not name:
            return os.strerror(errno.EISDIR)
        if not os.access(path, os.F_OK):
            return self.creatable(folder)
        if os.path.isdir(path):
            return os.strerror(errno.EISDIR)
        return None if os.access(path, os.W_OK) else os.strerror(errno.EACCES)

    def real(self, path: str) -> str:
        """As `os.path.realpath` for an absolute path, and much faster for many in one folder."""
        folder, slash, name = path.rpartition("/")
        folder += slash
        if name in ("", ".", "..") or (
            not self._is_known_absent(folder, name) and os.path.islink(path)
        ):
            return os.path.realpath(path)
        return f"{self._real_folder(folder)}/{name}"

    def is_folder(self, path: str) -> bool:
        folder, slash, name = path.rpartition("/")
        return not self._is_known_absent(folder + slash, name) and os.path.isdir(path)

    def links_in(self, folder: str) -> set[str] | None:
        """The symbolic links in a folder, which ends in a slash; None until it has been listed."""
        return self._links.get(folder)

    def _is_known_absent(self, folder: str, name: str) -> bool:
        listing = self._listings.get(folder) or self._listing(folder)
        return listing is not None and name not in listing

    def _listing(self, folder: str) -> set[str] | None:
        """The names in a folder, once it has been asked about so often that a listing is faster."""
        lookups = self._lookups[folder] = self._lookups.get(folder, 0) + 1
        if lookups == _LOOKUPS_BEFORE_LISTING:
            with contextlib.suppress(OSError, ValueError):
                entries = list(os.scandir(folder)) if os.path.exists(folder) else []
                self._links[folder] = {entry.name for entry in entries if entry.is_symlink()}
                self._listings[folder] = {"", ".", "..", *(entry.name for entry in entries)}
        return self._listings.get(folder)


def own_umask() -> int:
    """This process's umask. `os.umask` would change it for a moment, for every thread."""
    with contextlib.suppress(FileNotFoundError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"Umask:"):
                return int(line[6:], 8)
    return USUAL_UMASK  # not Linux


class _Answers(dict[str, T]):
    """A function's results. `functools.cache` takes longer to set up than a small submit saves."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function

    def __missing__(self, path: str) -> T:
        answer = self[path] = self._function(path)
        return answer


def _cached(check: Callable[[str], T]) -> Callable[[str], T]:
    return _Answers(lambda path: check(local_path(on_first_node(path)))).__getitem__


def _real_folder(folder: str) -> str:
    return os.path.realpath(folder).rstrip("/")


def _access_problem(path: str, mode: int) -> str | None:
    try:
        os.stat(path)
    except OSError as error:
        return error.strerror
    return None if os.access(path, mode) else os.strerror(errno.EACCES)


def _folder_problem(path: str) -> str | None:
    return _access_problem(os.path.join(path, ""), os.X_OK)


def _create_problem(folder: str) -> str | None:
    """Why no file can be created in the folder, or in the nearest parent that exists."""
    while len(folder) > 1 and not os.path.lexists(folder.rstrip("/")):
        folder = os.path.join(os.path.dirname(folder.rstrip("/")), "")
    problem = _access_problem(folder, os.W_OK | os.X_OK)
    return problem and f"{folder}: {problem}"


def _read_problem(path: str) -> str | None:
    return _access_problem(path, os.R_OK)


def _file_problem(path: str) -> str | None:
    return os.strerror(errno.EISDIR) if os.path.isdir(path) else _read_problem(path)


def _has_crlf_interpreter(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as stream:
        line = stream.readline(4096)
    return line.startswith(b"#!") and line.endswith(b"\r\n")


def _stamp(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return stamp_of(path, status.st_size, status.st_mtime_ns)


def _kibibytes(path: str, follow: bool = True) -> int:
    """The size of a file or of all in a folder; nothing for what cannot be seen."""
    try:
        status = os.stat(path, follow_symlinks=follow)
    except OSError:
        return 0
    if not stat.S_ISDIR(status.st_mode):
        return -(-status.st_size // 1024)
    files = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
    return sum(_kibibytes(file, follow=False) for file in files)
