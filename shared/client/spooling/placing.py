"""Chooses where each spooled output goes on this computer, from the record made at submit.

The host gives only the name that a file had in the job's scratch folder. A name that the submit
file does not lead one to expect goes into a folder of the job's own, such as `job12.0`.
"""

import os
import posixpath
import sys
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from ...classad import ClassAd, literal
from ...job import job_files
from ...job.gangs import NODE_MARK, on_first_node
from ...job.ids import JobId
from ...job.output_names import is_success, job_tag, partial_folder, unsent_folder, with_tag
from ...job.spooling import log_paths
from ...job.status import JobStatus
from ...job.submission import original_proc
from ...protocol.client.spool import SpooledOutput
from ...protocol.transfer import OutputFile
from ...system.paths import is_plain_here, local_path, real_ad_path
from ...transfer.destinations import Destination, Destinations
from ...transfer.errors import TransferError
from ..job_ads import job_id
from .record import PathClaim, SubmitRecord

_COARSEST_TIME_NS = 2 * 10**9  # as FAT keeps it


class Placement(NamedTuple):
    """An output, and the path that it is to have here."""

    output: SpooledOutput
    path: str
    wanted: str  # differs from `path` if that name was taken
    claim: PathClaim  # as it was before this fetch


class OutputPlacer:
    """Places one job's outputs."""

    def __init__(self, job: ClassAd, record: SubmitRecord) -> None:
        """`job` is the host's ad, of which only numbers are believed."""
        self.id = job_id(job)
        self.is_completed = job.integer("JobStatus") == JobStatus.COMPLETED
        self.has_succeeded = self.is_completed and is_success(job, job.integer("ExitCode", -1))
        self._record = record
        self._proc = original_proc(job)
        self._tag = job_tag(*self.id)
        recorded = record.submitted_as(job)
        self.ad = recorded or _confined_ad(self.id)
        self.ad.update({"ClusterId": str(self.id.cluster), "ProcId": str(self.id.proc)})
        self.folder = local_path(self.ad.string("Iwd"))
        # By the path that names each log on the host, its path here.
        self.logs = {path: local_path(on_first_node(path)) for path in log_paths(self.ad)}
        if recorded is None:
            own = os.path.join(self.folder, f"cluster{self.id.cluster}.log")
            self.logs = dict.fromkeys(log_paths(job)[:1], own)
        self._destinations = Destinations(self.ad)

    def place(self, outputs: list[SpooledOutput]) -> Iterator[Placement]:
        """As on the submit host, a stream comes before a file, and anything before an empty one."""
        logs = {_key(path) for path in self.logs.values()}
        placed: set[bytes] = set()
        acceptable = filter(is_acceptable, outputs)
        for output in sorted(acceptable, key=lambda each: (not each.size, each.kind == "file")):
            if (destination := self._destination(output)) is None:
                continue
            wanted, path = local_path(destination.path), self._confined(destination)
            if output.kind == "folder":
                yield Placement(output, path, path, PathClaim("", self.id.cluster))
                continue
            if destination.is_remapped and (destination.is_folder or os.path.isdir(path)):
                wanted = path = posixpath.join(path, posixpath.basename(output.name))
                path = with_tag(path, self._tag) if os.path.islink(path) else path
            if output.size or _key(path) not in placed:
                final, claim = self._claim(output, path, logs)
                placed.add(_key(final))
                if final != os.path.realpath(os.devnull):
                    is_own_name = final == os.path.realpath(path) and path == wanted
                    yield Placement(output, final, final if is_own_name else wanted, claim)

    def note_fetched(self, placement: Placement) -> None:
        claim = PathClaim(placement.claim.output, self.id.cluster, version_of(placement.output))
        self._record.claim(_key(placement.path), claim)

    def _destination(self, output: SpooledOutput) -> Destination | None:
        """None for an output that is not wanted."""
        kind, name, top = output.kind, output.name, partial_folder(self.ad)
        is_stream = kind in ("stdout", "stderr")
        if kind == "log" or name == top:
            return None
        if name.partition("/")[0] == unsent_folder(self.ad):
            folder = job_files.in_output_folder(self.ad, "")
            return Destination(posixpath.join(folder, name), within=folder)
        own = "" if is_stream else name.removeprefix(f"{top}/")
        try:
            file = OutputFile(own, kind=kind, is_partial=not is_stream and own != name)
            found = self._destinations.of(file)
        except TransferError:
            found = None
        if found is None or _is_configuration(found):
            folder = job_files.in_output_folder(self.ad, "")
            leaf = f"{kind}.{name}" if is_stream else name
            return Destination(posixpath.join(folder, self._tag, leaf), within=folder)
        if found.path == job_files.NULL:
            return None
        return found._replace(path=found.path.replace(NODE_MARK, name if is_stream else "0"))

    def _confined(self, destination: Destination) -> str:
        """Its path, with a tag on each name that the host chose and that is a link outwards."""
        if not destination.within:
            return local_path(destination.path)
        path = local_path(destination.within)
        top = os.path.join(os.path.realpath(path), "")
        for name in destination.path[len(destination.within) :].lstrip("/").split("/"):
            path = posixpath.join(path, name)
            while os.path.islink(path) and not os.path.realpath(path).startswith(top):
                path = with_tag(path, self._tag)
        return path

    def _claim(self, output: SpooledOutput, path: str, logs: set[bytes]) -> tuple[str, PathClaim]:
        """The first name that no other output has, nor this one from a later run of the job."""
        own = PathClaim(claim_name(self._proc, output.kind, output.name), self.id.cluster)
        for number in count():
            tag = f"{self._tag}-{number}" if number > 1 else self._tag
            name = with_tag(path, tag) if number else path
            claim = self._record.claim_on(key := _key(name)) or own
            is_free = claim.output == own.output and claim.cluster <= own.cluster
            is_barred = os.path.islink(name) and (
                number or (_is_read_only(name) and not claim.version)
            )
            if is_free and key not in logs and not is_barred:
                break
        if (final := os.path.realpath(name)) != os.path.realpath(os.devnull):
            self._record.claim(key, claim)
        return final, claim


def claim_name(proc: int, kind: str, name: str) -> str:
    return ascii(f"{proc} {kind} {name}")


def version_of(output: SpooledOutput) -> str:
    return f"{output.job}:{output.size}:{output.mtime_ns}"


def has_version(file: os.stat_result, version: str) -> bool:
    """Whether a file here is still the output of which `version_of` gave that text."""
    size, mtime_ns = map(int, version.split(":")[1:])
    return size == file.st_size and abs(mtime_ns - file.st_mtime_ns) < _COARSEST_TIME_NS


def _is_read_only(path: str) -> bool:
    """A link to such a file leads into a cache, as with DVC and git-annex."""
    return os.path.isfile(path) and not os.stat(path).st_mode & 0o222


def _confined_ad(job: JobId) -> ClassAd:
    """For a job of which there is no record: all goes into its own folder, in the current one."""
    tag = job_tag(*job)
    values = {"Iwd": real_ad_path("."), "ShouldTransferFiles": "YES", "TransferOutput": ""}
    values |= {"Out": f"{tag}/stdout", "Err": f"{tag}/stderr"}
    return ClassAd({name: literal(value) for name, value in values.items()})


def is_acceptable(output: SpooledOutput) -> bool:
    """Whether the host's name for an output can only lead downwards from a folder."""
    name = output.name
    if output.kind not in ("file", "folder"):
        return output.kind in ("stdout", "stderr") and name.isdecimal()
    return job_files.is_plain_name(name) and is_plain_here(name) and not job_files.is_own(name)


def _is_configuration(destination: Destination) -> bool:
    """Whether the host has chosen a name such as ~/.bashrc or .git/config, which runs programs."""
    if not destination.within:
        return False
    chosen = destination.path[len(destination.within) :].lstrip("/").lower()
    is_home = _key(local_path(destination.within)) == _key(os.path.expanduser("~"))
    return (is_home and chosen.startswith(".")) or (
        ".git" in chosen.split("/") and os.path.lexists(local_path(f"{destination.within}/.git"))
    )


def _key(path: str) -> bytes:
    """The same for all the names of one file. The disks of macOS and Windows ignore case."""
    real = os.path.realpath(path)
    return os.fsencode(real.casefold() if sys.platform in ("darwin", "win32") else real)
