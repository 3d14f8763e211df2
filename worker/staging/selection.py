"""Which files of the scratch folder go back."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from ...shared.agent.types import MOUNT_POINT_MODE, FileInfo
from ...shared.classad import ClassAd
from ...shared.job.temporary import own_folder
from ...shared.protocol.reports import Exit
from ...shared.transfer import job_files
from ...shared.transfer.access import Files, patiently
from ...shared.transfer.errors import TransferError
from ...shared.transfer.job_files import Entry
from ...shared.transfer.limits import MAX_FILES, REPORT_BYTES
from ...shared.transfer.tree import Found, expand, may_be_file, too_many_files
from .layout import STREAM_FILES, STREAMED_STDIN

_ADS = (".job.ad", ".machine.ad")
_NEVER_RETURNED = frozenset({*_ADS, STREAMED_STDIN, *STREAM_FILES.values()})
_CORE = re.compile(r"core(\.\d+)?")


def fingerprint(name: str, size: int, mtime_ns: int) -> int:
    """Short enough to be kept for each input, to tell later whether the job has touched it."""
    digest = blake2b(b"%d %d %s" % (size, mtime_ns, os.fsencode(name)), digest_size=7)
    return int.from_bytes(digest.digest())


def new_or_changed(
    job: ClassAd, top_level: Iterable[FileInfo], inputs: Collection[int]
) -> list[FileInfo]:
    executable = job_files.executable(job)
    left_out = _NEVER_RETURNED | {executable.name} if executable else _NEVER_RETURNED
    return [
        info
        for info in top_level
        if info.name not in left_out
        and not job_files.is_own(info.name)
        and fingerprint(info.name, info.size, info.mtime_ns) not in inputs
    ]


def wants_outputs(job: ClassAd, ended: Exit | None) -> bool:
    if job.string("WhenToTransferOutput").upper() != "ON_SUCCESS":
        return True
    return ended is not None and ended.code == job.integer("JobSuccessExitCode")


def excuses_missing_outputs(job: ClassAd, ended: Exit | None) -> bool:
    """A failed run's fate is up to the job's exit policy or its DAG, so it is not held."""
    has_failed = ended is not None and ended.code != job.integer("JobSuccessExitCode")
    return has_failed and ("OnExitRemove" in job or "DAGManJobId" in job)


class Survey(NamedTuple):
    """One look at the scratch folder, which is all that most jobs' outputs need."""

    files: dict[str, FileInfo]  # regular ones, by name
    contents: dict[str, bytes]  # of some small ones, by path
    failure: TransferError | None = None


async def survey(
    files: Files, scratch: str, listed: Sequence[Entry] | None, unread: Sequence[str]
) -> Survey:
    """Of stdout, stderr and what is `listed`; with None, of all that lies at the top."""
    names = None
    if listed is not None:
        names = [*STREAM_FILES.values(), *(entry.source for entry in listed if may_be_file(entry))]
    try:
        found, contents = await patiently(
            lambda: files.agent.skim(scratch, names, [*_ADS, *unread], REPORT_BYTES)
        )
    except OSError as error:
        return Survey({}, {}, TransferError.reading(scratch, error))
    by_path = {job_files.beneath(scratch, name): data for name, data in contents.items()}
    return Survey({info.name: info for info in found}, by_path)


async def select_outputs(
    files: Files,
    job: ClassAd,
    scratch: str,
    seen: Survey,
    inputs: Collection[int],
    core_dumped: bool,
) -> tuple[list[Found], list[TransferError]]:
    """If the job lists no outputs, or has dumped core, `seen` must be of the whole top."""
    listed = job_files.listed_outputs(job)
    written = await _where_written(files, scratch, listed or ())
    found, failures = await expand(files, scratch, written, seen.files, are_outputs=True)
    if listed and inputs:
        found = _without_inputs_at_home(found, job, scratch, inputs)
    if listed is not None and not core_dumped:
        return found, failures
    if seen.failure:
        return found, [*failures, seen.failure]
    fresh = new_or_changed(job, seen.files.values(), inputs)
    if len(fresh) > MAX_FILES:
        return found, [*failures, too_many_files()]
    cores = [info for info in fresh if core_dumped and _CORE.fullmatch(info.name)]
    core = max(cores, key=lambda info: info.mtime_ns, default=None)
    for info in fresh:
        if info is core or listed is None:
            name = job_files.core_name(job) if info is core else info.name
            found.append(Found.of(name, f"{scratch}/{info.name}", info))
    return found, failures


async def _where_written(files: Files, scratch: str, listed: Sequence[Entry]) -> list[Entry]:
    """A job that has its own /tmp has written /tmp/result to a folder in its scratch folder."""
    modes: dict[str, int | None] = {}

    async def mode_of(path: str) -> int | None:
        if path not in modes:
            try:
                modes[path] = (await files.stat(path, follow_links=False)).mode & ~stat.S_ISGID
            except OSError:
                modes[path] = None
        return modes[path]

    async def written(entry: Entry) -> Entry:
        parts = entry.source.split("/") if entry.source.startswith("/") else []
        for depth in range(2, len(parts)):
            own = own_folder(scratch, "/".join(parts[:depth]))
            if await mode_of(own) and await mode_of(f"{own}/{parts[depth]}") != MOUNT_POINT_MODE:
                return entry._replace(source="/".join([own, *parts[depth:]]))
        return entry

    return [await written(entry) for entry in listed]


def _without_inputs_at_home(
    found: list[Found], job: ClassAd, scratch: str, inputs: Collection[int]
) -> list[Found]:
    """An unchanged input that would return to its source could only undo another job's change."""
    homes = {
        entry.name
        for entry in job_files.inputs(job)
        if job_files.in_iwd(job, entry.source) == job_files.in_iwd(job, entry.name)
    }
    remaps = job_files.parse_remaps(job.string("TransferOutputRemaps"))

    def is_at_home(item: Found) -> bool:
        names = ["", item.name, *job_files.parents(item.name)]
        return (
            item.path == f"{scratch}/{item.name}"
            and fingerprint(item.name, item.size, item.mtime_ns) in inputs
            and not homes.isdisjoint(names)
            and remaps.keys().isdisjoint(names)
        )

    return [item for item in found if not is_at_home(item)]
