"""Chooses outputs' final names, so that no other result is lost, and renames them into place."""

import asyncio
import os
import posixpath
import struct
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import structlog

from ....shared.agent.types import FileInfo
from ....shared.classad import ClassAd
from ....shared.job import gangs, job_files
from ....shared.job.ids import JobId
from ....shared.job.output_names import earlier_copy, own_tag, stopped_copy, with_tag
from ....shared.job.submission import ORIGINAL_CLUSTER, ORIGINAL_PROC
from ....shared.protocol.reports import Ended
from ....shared.protocol.shadow import Rename
from ....shared.protocol.transfer import OutputFile
from ....shared.transfer.earlier_results import (
    finish_streamed_outputs,
    has_succeeded,
    is_cut_short,
    keeps_earlier_output,
    stopped_notice,
)
from ....shared.transfer.errors import TransferError
from ....shared.transfer.user_files import UserFiles, with_retries
from ..owners import OwnerFiles
from .destinations import temporary_in
from .journal import OutputJournal, OutputPaths
from .receiver import adds_to_earlier_run

_RECORD = struct.Struct("<QQ")
_CLUSTERS_IN_MEMORY = 128
_DAY_SECONDS = 86400
_KEPT_SECONDS = 90 * _DAY_SECONDS
_MAX_NAMED = 10  # in a notice

log = structlog.get_logger()


class ReturnedPaths:
    """Records which job of a cluster was the first to return each path.

    There is one file for each cluster, of fixed records: a hash of the path, and the job that has
    it. A file outlasts its cluster, since a rerun of one job must not replace another job's result
    either.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._of_cluster = lru_cache(_CLUSTERS_IN_MEMORY)(self._load)

    def claim(self, cluster: str, job: int, paths: Iterable[str]) -> set[str]:
        """Give the job the paths that are free, all in one step. Returns those of other jobs."""
        owners, taken, records = self._of_cluster(cluster), set(), []
        for path in paths:
            digest = blake2b(os.fsencode(os.path.normpath(path)), digest_size=8).digest()
            if (key := int.from_bytes(digest)) not in owners:
                owners[key] = job
                records.append(_RECORD.pack(key, job))
            elif owners[key] != job:
                taken.add(path)
        if records:
            self._store(cluster, b"".join(records))
        return taken

    def claim_for(self, job: ClassAd, owner: str, paths: list[str]) -> set[str]:
        """Claim the paths for the job, and return those that others of its cluster have."""
        if ORIGINAL_CLUSTER in job:  # a rerun stands in for the job that it repeats
            first = JobId(job.integer(ORIGINAL_CLUSTER), job.integer(ORIGINAL_PROC))
        elif max(job.integer("TotalSubmitProcs"), job.integer(gangs.NODES)) > 1:
            first = JobId(job.integer("ClusterId"), job.integer("ProcId"))
        else:
            return set()
        claimant = first.proc % 2**32 << 32 | job.integer(gangs.NODE) % 2**32
        # An owner can edit a job's ad, and must not reach the records of another's cluster by that.
        cluster = f"{first.cluster}-{quote(owner, safe='')}"
        try:
            return self.claim(cluster, claimant, paths)
        except OSError as error:
            raise TransferError.reading(error.filename or "in SPOOL", error) from error

    async def expire(self) -> None:
        while True:
            await asyncio.to_thread(self._remove_older, time.time() - _KEPT_SECONDS)
            await asyncio.sleep(_DAY_SECONDS)

    def _load(self, cluster: str) -> dict[int, int]:
        try:
            content = (self._folder / cluster).read_bytes()
        except FileNotFoundError:
            return {}
        return dict(_RECORD.iter_unpack(content[: len(content) - len(content) % _RECORD.size]))

    def _store(self, cluster: str, records: bytes) -> None:
        try:
            descriptor = os.open(f"{self._folder}/{cluster}", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                end = os.lseek(descriptor, 0, os.SEEK_END)
                os.pwrite(descriptor, records, end - end % _RECORD.size)  # over a torn record
            finally:
                os.close(descriptor)
        except OSError as error:  # they still count while this shadow remembers them
            log.warning("claims_not_stored", cluster=cluster, error=str(error))

    def _remove_older(self, limit: float) -> None:
        for path in self._folder.glob("[0-9]*"):
            with suppress(OSError):
                if path.stat().st_mtime < limit:
                    path.unlink()


class ReceivedOutput(NamedTuple):
    """An output that lies whole under its temporary name."""

    file: OutputFile
    paths: OutputPaths

    @property
    def is_stream(self) -> bool:
        return self.file.kind in ("stdout", "stderr")


@dataclass(eq=False)
class OutputNamer:
    """Decides where one attempt's outputs go, and keeps what an unsuccessful run would replace."""

    _job: ClassAd
    _files: UserFiles
    _journal: OutputJournal
    _returned: ReturnedPaths
    _leftovers: list[str] = field(default_factory=list)  # once the outputs are in place

    async def renames(
        self, outputs: Sequence[ReceivedOutput], report: Ended
    ) -> tuple[list[Rename], str]:
        """Return the renames, and a notice for the owner if a file does not get its own name."""
        folders = [each for each in outputs if each.file.kind == "folder"]
        files = [each for each in outputs if each.file.kind != "folder"]
        streamed = self._journal.written_in_place()
        logs = await self.event_logs_among([each.paths.final for each in files])
        # One step for all, or two jobs could each get half of a data file and its index.
        taken = logs | self.claim_paths([each.paths.final for each in files])
        named = choose_names(files, taken.union(streamed), own_tag(self._job))
        notices = [await finish_streamed_outputs(self._files.agent, self._job, streamed, report)]
        renames, stopped = {}, []
        for final, output in named.items():
            if not output.is_stream:
                renames[final] = output.paths.temporary
            elif not await self._keeps_present_file(final, output, report):
                renames[final] = await self._joined(final, output)
            elif output.file.size:
                stopped.append(final)
        # What a joined file replaces is the job's own, and lives on in it.
        replaced = [
            path for path, source in renames.items() if source == named[path].paths.temporary
        ]
        if not has_succeeded(self._job, report):
            await self._keep_earlier(replaced)
        moved = [(named[path].paths.wanted or named[path].paths.final, path) for path in renames]
        put = self._journal.put_files()
        moved += [(paths.wanted, paths.final) for paths in put if paths.wanted]
        notices += [stopped_notice(self._job, stopped), _notice([m for m in moved if m[0] != m[1]])]
        renames |= {stopped_copy(path, self._job): named[path].paths.temporary for path in stopped}
        self._leftovers = [*{each.paths.temporary for each in files}.difference(renames.values())]
        self._leftovers += self._left_by_earlier_runs(named, report)
        if put and has_succeeded(self._job, report):
            self._leftovers += [earlier_copy(paths.final, self._job) for paths in put]
        return (
            [(each.paths.temporary, each.paths.final) for each in folders]
            + [(temporary, final) for final, temporary in renames.items()],
            ". ".join(filter(None, notices)),
        )

    async def name_to_put(self, path: str) -> str:
        """The path for a file that the job puts while it runs: `path`, unless that is taken."""
        names = map(self._job.string, ("Out", "Err"))
        streams = (job_files.in_output_folder(self._job, name) for name in names)
        is_stream = path in [await self._files.real_path(stream) for stream in streams]
        if is_stream or await self.event_logs_among([path]) or self.claim_paths([path]):
            return with_tag(path, own_tag(self._job))
        return path

    async def remove_leftovers(self) -> None:
        """Remove unused temporaries and earlier copies. Call it once the outputs are committed."""
        if self._leftovers:
            with suppress(OSError):
                await with_retries(lambda: self._files.agent.discard(self._leftovers))

    def _left_by_earlier_runs(self, named: dict[str, ReceivedOutput], report: Ended) -> list[str]:
        job = self._job
        if "LastRemoteHost" not in job or is_cut_short(report):
            return []
        copies = [earlier_copy(path, job) for path in named] if has_succeeded(job, report) else []
        return copies + [stopped_copy(path, job) for path in named if named[path].is_stream]

    def claim_paths(self, paths: list[str]) -> set[str]:
        return self._returned.claim_for(self._job, self._journal.owner, paths)

    async def event_logs_among(self, paths: list[str]) -> set[str]:
        found = set()
        for attribute in ("UserLog", "DAGManNodesLog"):
            if name := self._job.string(attribute):
                log = job_files.in_iwd(self._job, name)
                end = log[log.rindex("/") :]
                for path in (path for path in paths if path.endswith(end)):
                    if path == log or await self._are_same(path, log):
                        found.add(path)
        return found

    async def _are_same(self, first: str, second: str) -> bool:
        try:
            return await self._files.real_path(first) == await self._files.real_path(second)
        except OSError as error:
            raise TransferError.writing(first, error) from error

    async def _keeps_present_file(self, final: str, stream: ReceivedOutput, report: Ended) -> bool:
        """Whether the file at `final` stays as it is, because the run was stopped."""
        keeps = keeps_earlier_output(self._job, report) if stream.file.size else True
        if not (is_cut_short(report) and keeps):
            return False
        present = await self._find(final)
        return present is not None and present.size > 0

    async def _find(self, final: str) -> FileInfo | None:
        try:
            return await self._files.find(final)
        except OSError as error:
            raise TransferError.writing(final, error) from error

    async def _joined(self, final: str, output: ReceivedOutput) -> str:
        """The temporary file with this run's text, after that of the job's earlier runs."""
        temporary = output.paths.temporary
        present = await self._find(final) if adds_to_earlier_run(self._job) else None
        # If no earlier run got to return the file, it is not this job's.
        if present is None or present.mtime_ns < self._job.integer("QDate") * 10**9:
            return temporary
        key = f"joined {output.file.kind}"
        try:
            if key not in self._journal.outputs:
                self._journal.add({key: OutputPaths(temporary_in(posixpath.dirname(final)), final)})
            joined = self._journal.outputs[key].temporary
            await with_retries(partial(self._files.agent.concatenate, [final, temporary], joined))
        except OSError as error:
            raise TransferError.writing(final, error) from error
        return joined

    async def _keep_earlier(self, paths: list[str]) -> None:
        if pairs := [(path, earlier_copy(path, self._job)) for path in paths]:
            try:
                await with_retries(lambda: self._files.agent.back_up_outputs(pairs))
            except OSError as error:
                raise TransferError.writing(error.filename or paths[0], error) from error


def choose_names(
    outputs: Sequence[ReceivedOutput], taken: Collection[str], tag: str
) -> dict[str, ReceivedOutput]:
    """Map final paths to outputs. One is left out only if another has all its bytes."""
    named: dict[str, ReceivedOutput] = {}
    firsts: dict[str, OutputFile] = {}
    displaced = []
    for output in sorted(outputs, key=lambda each: (not each.file.size, not each.is_stream)):
        file, final = output.file, output.paths.final
        if (first := firsts.setdefault(final, file)) is not file and (
            not file.size or (file.size, file.checksum) == (first.size, first.checksum)
        ):
            continue
        if final in taken or final in named:
            displaced.append(output)
        else:
            named[final] = output
    for output in displaced:
        tags = (f"{tag}-{number}" if number > 1 else tag for number in count(1))
        names = (with_tag(output.paths.final, each) for each in tags)
        named[next(name for name in names if name not in named)] = output
    return named


def _notice(moved: Sequence[tuple[str, str]]) -> str:
    told = [
        f"{wanted} is kept as {got.removeprefix(posixpath.dirname(wanted) + '/')}"
        for wanted, got in moved[:_MAX_NAMED]
    ]
    if len(moved) > _MAX_NAMED:
        told.append(f"and {len(moved) - _MAX_NAMED} more likewise")
    return f"The name of an output was taken: this job's {'; '.join(told)}" if told else ""


# Each one means going through the list again, and they seldom come alone.
_MAX_FAILURES = 8


async def commit_outputs(
    owner: OwnerFiles, renames: Sequence[Rename], umask: int
) -> TransferError | None:
    """Rename the files, and return the first failure. It may be repeated after a crash anywhere."""
    files = owner.files
    failures = await _make_folders(files, renames, umask)
    waiting = [rename for rename in renames if not rename[1].endswith("/")]
    if waiting and await owner.rename(waiting):
        waiting = []
    while waiting:  # one that fails does not stop the rest
        try:
            await with_retries(partial(files.agent.rename_all, waiting))
            break
        except OSError as error:
            finals = [final for _, final in waiting]
            failures.append(TransferError.writing(error.filename or finals[0], error))
            if error.filename not in finals or len(failures) > _MAX_FAILURES:
                break
            del waiting[finals.index(error.filename)]
    return failures[0] if failures else None


async def _make_folders(
    files: UserFiles, renames: Sequence[Rename], umask: int
) -> list[TransferError]:
    made: set[str] = set()
    for temporary, final in renames:
        folder = posixpath.dirname(final)
        try:
            if final.endswith("/"):
                await _make_folder_like(files, temporary, folder)
            elif folder not in made and folder != posixpath.dirname(temporary):
                await with_retries(partial(files.agent.make_folders, folder, 0o777 & ~umask))
        except OSError as error:
            return [TransferError.writing(folder, error)]
        made.add(folder)
    return []


async def _make_folder_like(files: UserFiles, temporary: str, folder: str) -> None:
    # Not a rename, since other jobs may be returning files to a folder of the same name.
    if model := await files.find(temporary, follow_links=False):
        await with_retries(lambda: files.agent.make_folders(folder, model.mode))
        await with_retries(lambda: files.agent.remove_tree(temporary))
