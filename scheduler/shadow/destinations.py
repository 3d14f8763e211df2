"""Which outputs a machine may return, and where each belongs. The stored job alone decides."""

import errno
import posixpath
import re
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from ...shared.classad import ClassAd
from ...shared.protocol.transfer import OutputFile, Stream
from ...shared.transfer import job_files
from ...shared.transfer.errors import TransferError
from ...shared.transfer.job_files import in_iwd, is_own, is_plain_name, is_url, parents

_MAX_PATH = 4096
_UP_TO_SEMICOLON = re.compile(r"(?:\\.?|[^;\\])+")
_AROUND_EQUALS = re.compile(r"((?:\\.|[^=\\])*)=(.*)")
_ESCAPE = re.compile(r"\\([;=\\])")


class Destination(NamedTuple):
    base: str  # from the job, so the owner's links in it are followed
    rest: str = ""  # from the machine: a path beneath `base`, which may follow no link
    remapped: bool = False
    is_folder: bool = False  # whether the job wrote `base` with a slash at its end

    @property
    def path(self) -> str:
        return posixpath.join(self.base, self.rest) if self.rest else self.base


def parse_remaps(text: str) -> dict[str, str]:
    """Read `name = place; name = place`, where a backslash escapes `;` and `=`."""
    remaps: dict[str, str] = {}
    for rule in _UP_TO_SEMICOLON.findall(text):
        if sides := _AROUND_EQUALS.fullmatch(rule):
            name, place = (_ESCAPE.sub(r"\1", side.strip()) for side in sides.groups())
            if name and place:
                remaps.setdefault(posixpath.normpath(name), place)
    return remaps


class Destinations:
    def __init__(self, job: ClassAd) -> None:
        self._job = job
        self._transfers = job_files.transfer_mode(job) != "NO"
        self._remaps = parse_remaps(job.string("TransferOutputRemaps"))
        listed = job_files.listed_outputs(job)
        self._listed = None if listed is None else {entry.name for entry in listed}
        self._above_listed = {above for name in self._listed or () for above in parents(name)}

    def of(self, file: OutputFile) -> Destination:
        if not self._transfers or not self._is_expected(file):
            reason = f"the machine returned {file.name[:200] or file.kind}, no output of this job"
            raise TransferError(errno.EACCES, reason)
        if file.kind not in ("file", "folder"):
            place = self._remaps.get(self._job.string(job_files.STREAM_SUFFIXES[file.kind]))
            return Destination(
                self._remapped(place, "").base if place else self._streams[file.kind]
            )
        longest_first = [file.name, *reversed(parents(file.name))]
        for prefix in longest_first:
            if prefix in self._remaps:
                return self._remapped(self._remaps[prefix], file.name[len(prefix) + 1 :])
        for prefix in longest_first:
            if prefix in (self._listed or ()) or prefix in self._above_listed:
                return Destination(in_iwd(self._job, prefix), file.name[len(prefix) + 1 :])
        return Destination(in_iwd(self._job, ""), file.name)

    @cached_property
    def _streams(self) -> dict[Stream, str]:
        return job_files.returned_streams(self._job)

    def _is_expected(self, file: OutputFile) -> bool:
        name = file.name
        if file.kind not in ("file", "folder"):
            return not name and file.kind in self._streams
        if len(name) > _MAX_PATH or not is_plain_name(name) or is_own(name):
            return False
        if self._listed is None:
            return file.kind == "file" and "/" not in name
        return (
            not self._listed.isdisjoint(["", name, *parents(name)])
            or (file.kind == "folder" and name in self._above_listed)
            or (file.kind == "file" and name == job_files.core_name(self._job))
        )

    def _remapped(self, place: str, rest: str) -> Destination:
        if place.startswith("file:///"):
            place = unquote(place.removeprefix("file://"))
        if is_url(place) or "\0" in place:
            scheme = place.partition(":")[0]
            raise TransferError(errno.EPROTONOSUPPORT, f"outputs cannot be sent to {scheme} URLs")
        return Destination(in_iwd(self._job, place), rest, True, place.endswith("/"))
