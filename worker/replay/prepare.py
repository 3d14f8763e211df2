"""A job that runs in its submit folder is given a copy of it, and its paths are led there."""

import contextlib
import math
import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterable, Iterator

from ...shared.errors import KunturError
from ...shared.job.arguments import job_arguments
from ...shared.transfer import job_files
from ...shared.transfer.job_files import NULL, OWN_PREFIX
from ..why.words import some
from .inputs import changed_at, warn_of_changes
from .original import Original, Warn

OWN_FOLDER = f"{OWN_PREFIX}replay"  # in the replay's folder, which it marks as one

_FILES_PER_MIB = 20
_LEAST_FILES = 100


class SharedFolder:
    def __init__(self, original: Original, folder: str, warn: Warn) -> None:
        self._original = original
        self._job = original.job
        self._iwd = self._path("")
        self._folder = folder
        self._warn = warn
        if self._iwd == "/":
            raise KunturError("The job runs in /, which cannot be copied for a replay.")
        spellings = "|".join(map(re.escape, {self._iwd, os.path.realpath(self._iwd)}))
        self._mention = re.compile(rf"(?<![^\s=:,;'\"<>])(?:{spellings})(?![^/\s:,;'\"])")

    def copy(self, limit_mib: int) -> None:
        """All that the job names, and as much of the rest as the limit allows, top down."""
        job, warn = self._job, self._warn
        declared = [job.string("Cmd"), job.string("In") or NULL]
        declared += [entry.source for entry in job_files.listed_inputs(job) + job_files.jars(job)]
        paths = [self._path(path) for path in declared if path not in ("", NULL)]
        if gone := [path for path in paths if not os.path.exists(path)]:
            warn(f"An input is gone, and is left out: {some(gone)}")
        named = [self._path(_value(word)) for word in job_arguments(job)]
        wanted = {*paths, *named}
        for path in wanted:
            if self._mention.match(path) and os.path.isfile(path):
                self._copy_file(path, self.inside(path))
        warn_of_changes([*paths, *filter(os.path.isfile, named)], self._original, warn)
        self._copy_rest(wanted, limit_mib)

    def _copy_rest(self, copied: set[str], limit_mib: int) -> None:
        room, files = limit_mib * 2**20, max(limit_mib * _FILES_PER_MIB, _LEAST_FILES)
        left_out, changes = [], {}
        for path, status in self._walk(copied):
            if (files := files - 1) < 0:
                left_out.append(f"all from {path} on")
                break
            if stat.S_ISDIR(status.st_mode):
                os.makedirs(self.inside(path), exist_ok=True)
            elif status.st_size > room:
                left_out.append(path)
            elif self._copy_file(path, self.inside(path)):
                room -= status.st_size
                changes[path] = status.st_ctime
        if left_out:
            self._warn(f"Left out, as --copy-limit is {limit_mib}: {some(left_out)}")
        # Which of these are inputs nobody has said, but a person's edits tend to come last.
        started = self._original.started or math.inf
        newer = sorted((p for p in changes if changes[p] > started), key=lambda p: -changes[p])
        if names := [os.path.relpath(path, self._iwd) for path in newer]:
            self._warn(f"Made or changed in the submit folder since the job began: {some(names)}")

    def inside(self, text: str) -> str:
        """With each path into the submit folder leading into the copy."""
        return self._mention.sub(lambda _: self._folder, text)

    def place(self, path: str) -> str:
        """Where the replay finds a file that it only reads."""
        return self.inside(self._path(path))

    def argument(self, word: str) -> str:
        """A file beyond the submit folder that the job may write is given a stand-in too."""
        value = _value(word)
        path = self._path(value)
        if not value.startswith(("/", "../")) or self._mention.match(path):
            return self.inside(word.removesuffix(value) + path if value.startswith("../") else word)
        if self._may_be_output(path):
            stand_in = f"{self._folder}/{OWN_FOLDER}/elsewhere{path}"
            os.makedirs(os.path.dirname(stand_in), exist_ok=True)
            if os.path.exists(path):
                self._copy_file(path, stand_in)
            return word.removesuffix(value) + stand_in
        if os.path.isdir(path) and os.access(path, os.W_OK):
            self._warn(f"The job's arguments name the real folder {path}, which it can write to.")
        return word if value.startswith("/") else word.removesuffix(value) + path

    def _path(self, name: str) -> str:
        """Without `..`, which would mean something else in the copy."""
        path = job_files.in_iwd(self._job, name)
        head, up, tail = f"{path}/".rpartition("/../")
        return job_files.beneath(os.path.realpath(head + up), tail) if up else path

    def _may_be_output(self, path: str) -> bool:
        if not os.path.exists(path):
            return os.path.dirname(path) != "/" and os.access(os.path.dirname(path), os.W_OK)
        is_recent = changed_at(path) >= self._job.integer("QDate")
        return is_recent and os.path.isfile(path) and os.access(path, os.W_OK)

    def _walk(self, copied: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Links are followed, since writing through one would reach the real file."""
        records = (self._job.string(name) for name in ("Out", "Err", "UserLog", "DAGManNodesLog"))
        skipped = {*copied, *map(self._path, filter(None, records))}
        waiting = deque[tuple[str, tuple[str, ...]]]([(self._iwd, (os.path.realpath(self._iwd),))])
        while waiting:
            folder, above = waiting.popleft()
            for path, status in _entries(folder):
                if stat.S_ISREG(status.st_mode) and path not in skipped:
                    yield path, status
                elif stat.S_ISDIR(status.st_mode) and not os.path.exists(f"{path}/{OWN_FOLDER}"):
                    real = os.path.realpath(path)
                    if not any(f"{each}/".startswith(f"{real}/") for each in above):
                        waiting.append((path, (*above, real)))
                        yield path, status

    def _copy_file(self, source: str, target: str) -> bool:
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy2(source, target)
        except (FileNotFoundError, PermissionError) as error:
            self._warn(f"A file is gone or unreadable, and is left out: {error}")
            return False
        return True


def _value(word: str) -> str:
    """Of `--option=value` or `name=value`; else the word itself."""
    return word if word.startswith(("/", "../")) else word.partition("=")[2] or word


def _entries(folder: str) -> list[tuple[str, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for name in sorted(os.listdir(folder)):
            with contextlib.suppress(OSError):
                found.append((path := os.path.join(folder, name), os.stat(path)))
    return found
