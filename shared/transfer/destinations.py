"""Which outputs a job may return, and where its ad says that each belongs."""

import errno
import posixpath
from functools import cached_property
from typing import NamedTuple

from ..classad import ClassAd
from ..job import job_files
from ..job.job_files import (
    Stream,
    in_output_folder,
    is_own,
    is_plain_name,
    is_url,
    parents,
    parse_remaps,
)
from ..job.output_names import partial_folder, unsent_folder
from ..job.urls import OutputUrls, sends_outputs_to_urls
from ..protocol.transfer import OutputFile
from .errors import TransferError

_MAX_PATH = 4096


class Destination(NamedTuple):
    """Where the job's ad says that an output belongs."""

    path: str
    is_remapped: bool = False  # by its own name, so that it goes inside a folder at `path`
    is_folder: bool = False  # whether the job wrote `path` with a slash at its end
    within: str = ""  # if the machine chose the end of `path`: the folder that the job named


class Destinations:
    """Checks outputs and applies remaps. Only the stored job decides, never the machine."""

    def __init__(self, job: ClassAd) -> None:
        self._job = job
        self._transfers = job_files.transfer_mode(job) != "NO"
        self._remaps = parse_remaps(job.string("TransferOutputRemaps"))
        self._urls = OutputUrls(job) if sends_outputs_to_urls(job) else None
        listed = job_files.listed_outputs(job)
        self._listed = None if listed is None else {entry.name for entry in listed}
        self._remapped_outputs = job_files.remapped_outputs(job)
        self._above_listed = {above for name in self._listed or () for above in parents(name)}

    def of(self, file: OutputFile) -> Destination:
        if not self._transfers or not self.is_expected(file):
            reason = f"the machine returned {file.name[:200] or file.kind}, no output of this job"
            raise TransferError(errno.EACCES, reason)
        if file.kind not in ("file", "folder"):
            place = self._remaps.get(self._job.string(job_files.STREAM_SUFFIXES[file.kind]))
            if place and not is_url(place):
                return Destination(self._remapped(place, "").path)
            return Destination(self._streams[file.kind])
        if file.is_unsent:
            return self._beneath(unsent_folder(self._job), file.name)
        if file.is_partial:
            return self._beneath(partial_folder(self._job), file.name)
        if self._urls and self._urls.of(file.kind, file.name):
            reason = f"the machine returned {file.name[:200]}, which belongs at a URL; upgrade it"
            raise TransferError(errno.EPROTONOSUPPORT, reason)
        longest_first = [file.name, *reversed(parents(file.name))]
        for prefix in longest_first:
            if prefix in self._remaps:
                return self._remapped(self._remaps[prefix], file.name[len(prefix) + 1 :])
        for prefix in longest_first:
            if prefix in (self._listed or ()) or prefix in self._above_listed:
                return self._beneath(prefix, file.name[len(prefix) + 1 :])
        return self._beneath("", file.name)

    def _beneath(self, named: str, rest: str) -> Destination:
        folder = in_output_folder(self._job, named)
        if not rest:
            return Destination(folder)
        return Destination(posixpath.join(folder, rest), within=folder)

    @cached_property
    def _streams(self) -> dict[Stream, str]:
        return job_files.returned_streams(self._job)

    def is_expected(self, file: OutputFile) -> bool:
        name = file.name
        if file.kind not in ("file", "folder"):
            return not name and file.kind in self._streams
        if len(name) > _MAX_PATH or not is_plain_name(name) or is_own(name):
            return False
        if self._listed is None:
            is_named = file.kind == "file" and ("/" not in name or name in self._remapped_outputs)
            return is_named or any(map(self._remapped_outputs.get, [name, *parents(name)]))
        return (
            not self._listed.isdisjoint(["", name, *parents(name)])
            or (file.kind == "folder" and name in self._above_listed)
            or (file.kind == "file" and name == job_files.core_name(self._job))
        )

    def _remapped(self, place: str, rest: str) -> Destination:
        if "\0" in place:
            raise TransferError(errno.EINVAL, "a remap's path has a null character")
        if rest and place != job_files.NULL:
            return self._beneath(place, rest)
        return Destination(in_output_folder(self._job, place), True, place.endswith("/"))
