"""The renames for an attempt's landed outputs, chosen so that no other result is lost."""

import posixpath
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple
from urllib.parse import quote

from ...shared.agent.types import FileInfo
from ...shared.classad import ClassAd
from ...shared.job import gangs
from ...shared.job.ids import JobId
from ...shared.job.outcomes import ORIGINAL_CLUSTER, ORIGINAL_PROC
from ...shared.job.output_names import earlier_copy, own_tag, stopped_copy, with_tag
from ...shared.protocol.reports import Ended
from ...shared.protocol.shadow import Rename
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer import job_files
from ...shared.transfer.access import Files, patiently
from ...shared.transfer.earlier_results import (
    gives_way,
    has_succeeded,
    is_cut_short,
    settle_streams,
    stopped_notice,
)
from ...shared.transfer.errors import TransferError
from .claims import Claims
from .journal import Journal, Place
from .placing import temporary_in
from .streams import adds_to_earlier_run

_MOST_NAMED = 10


class Landed(NamedTuple):
    """An output that lies whole under its temporary name."""

    file: OutputFile
    place: Place

    @property
    def is_stream(self) -> bool:
        return self.file.kind in ("stdout", "stderr")


class Filing:
    """Decides where one attempt's outputs go, and keeps what an unsuccessful run would replace."""

    def __init__(self, job: ClassAd, files: Files, journal: Journal, claims: Claims) -> None:
        self._job = job
        self._files = files
        self._journal = journal
        self._claims = claims
        self._needless: list[str] = []  # once the outputs are in place

    async def renames(self, outputs: Sequence[Landed], report: Ended) -> tuple[list[Rename], str]:
        """With them comes a notice for the owner, if any file does not get its own name."""
        folders = [each for each in outputs if each.file.kind == "folder"]
        files = [each for each in outputs if each.file.kind != "folder"]
        streamed = self._journal.written_in_place()
        logs = await self._logs_among([each.place.final for each in files])
        # One step for all, or two jobs could each get half of a data file and its index.
        taken = logs | self._others_among([each.place.final for each in files])
        named = choose_names(files, taken.union(streamed), own_tag(self._job))
        notices = [await settle_streams(self._files.agent, self._job, streamed, report)]
        renames, stopped = {}, []
        for final, output in named.items():
            if not output.is_stream:
                renames[final] = output.place.temporary
            elif not await self._leaves_alone(final, output, report):
                renames[final] = await self._joined(final, output)
            elif output.file.size:
                stopped.append(final)
        # What a joined file replaces is the job's own, and lives on in it.
        replaced = [
            path for path, source in renames.items() if source == named[path].place.temporary
        ]
        if not has_succeeded(self._job, report):
            await self._keep_earlier(replaced)
        moved = [(named[path].place.wanted or named[path].place.final, path) for path in renames]
        notices += [stopped_notice(self._job, stopped), _notice([m for m in moved if m[0] != m[1]])]
        renames |= {stopped_copy(path, self._job): named[path].place.temporary for path in stopped}
        self._needless = [*{each.place.temporary for each in files}.difference(renames.values())]
        self._needless += self._left_by_earlier_runs(named, report)
        return (
            [(each.place.temporary, each.place.final) for each in folders]
            + [(temporary, final) for final, temporary in renames.items()],
            ". ".join(filter(None, notices)),
        )

    async def tidy_up(self) -> None:
        """Call once the outputs are in place."""
        if self._needless:
            with suppress(OSError):
                await patiently(lambda: self._files.agent.discard(self._needless))

    def _left_by_earlier_runs(self, named: dict[str, Landed], report: Ended) -> list[str]:
        job = self._job
        if "LastRemoteHost" not in job or is_cut_short(report):
            return []
        copies = [earlier_copy(path, job) for path in named] if has_succeeded(job, report) else []
        return copies + [stopped_copy(path, job) for path in named if named[path].is_stream]

    def _others_among(self, paths: list[str]) -> set[str]:
        job = self._job
        if ORIGINAL_CLUSTER in job:  # a rerun stands in for the job that it repeats
            first = JobId(job.integer(ORIGINAL_CLUSTER), job.integer(ORIGINAL_PROC))
        elif max(job.integer("TotalSubmitProcs"), job.integer(gangs.NODES)) > 1:
            first = JobId(job.integer("ClusterId"), job.integer("ProcId"))
        else:
            return set()
        claimant = first.proc % 2**32 << 32 | job.integer(gangs.NODE) % 2**32
        # An owner can edit a job's ad, and must not reach the claims of another's cluster by that.
        cluster = f"{first.cluster}-{quote(self._journal.owner, safe='')}"
        try:
            return self._claims.claim(cluster, claimant, paths)
        except OSError as error:
            raise TransferError.reading(error.filename or "in SPOOL", error) from error

    async def _logs_among(self, paths: list[str]) -> set[str]:
        found = set()
        for attribute in ("UserLog", "DAGManNodesLog"):
            if name := self._job.string(attribute):
                log = job_files.in_iwd(self._job, name)
                end = log[log.rindex("/") :]
                for path in (path for path in paths if path.endswith(end)):
                    if path == log or await self._are_one(path, log):
                        found.add(path)
        return found

    async def _are_one(self, first: str, second: str) -> bool:
        try:
            return await self._files.real_path(first) == await self._files.real_path(second)
        except OSError as error:
            raise TransferError.writing(first, error) from error

    async def _leaves_alone(self, final: str, stream: Landed, report: Ended) -> bool:
        """Whether the file at `final` stays as it is, because the run was stopped."""
        if not is_cut_short(report) or (stream.file.size and not gives_way(self._job, report)):
            return False
        present = await self._find(final)
        return present is not None and present.size > 0

    async def _find(self, final: str) -> FileInfo | None:
        try:
            return await self._files.find(final)
        except OSError as error:
            raise TransferError.writing(final, error) from error

    async def _joined(self, final: str, output: Landed) -> str:
        """The temporary file with this run's text, after that of the job's earlier runs."""
        temporary = output.place.temporary
        present = await self._find(final) if adds_to_earlier_run(self._job) else None
        # If no earlier run got to return the file, it is not this job's.
        if present is None or present.mtime_ns < self._job.integer("QDate") * 10**9:
            return temporary
        key = f"joined {output.file.kind}"
        try:
            if key not in self._journal.places:
                self._journal.add({key: Place(temporary_in(posixpath.dirname(final)), final)})
            joined = self._journal.places[key].temporary
            await patiently(partial(self._files.agent.concatenate, [final, temporary], joined))
        except OSError as error:
            raise TransferError.writing(final, error) from error
        return joined

    async def _keep_earlier(self, paths: list[str]) -> None:
        if pairs := [(path, earlier_copy(path, self._job)) for path in paths]:
            try:
                await patiently(lambda: self._files.agent.keep_earlier(pairs))
            except OSError as error:
                raise TransferError.writing(error.filename or paths[0], error) from error


def choose_names(outputs: Sequence[Landed], taken: Collection[str], tag: str) -> dict[str, Landed]:
    """By final path. An output is left out only if another of the attempt's has all its bytes."""
    named: dict[str, Landed] = {}
    firsts: dict[str, OutputFile] = {}
    displaced = []
    for output in sorted(outputs, key=lambda each: (not each.file.size, not each.is_stream)):
        file, final = output.file, output.place.final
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
        names = (with_tag(output.place.final, each) for each in tags)
        named[next(name for name in names if name not in named)] = output
    return named


def _notice(moved: Sequence[tuple[str, str]]) -> str:
    told = [
        f"{wanted} is kept as {got.removeprefix(posixpath.dirname(wanted) + '/')}"
        for wanted, got in moved[:_MOST_NAMED]
    ]
    if len(moved) > _MOST_NAMED:
        told.append(f"and {len(moved) - _MOST_NAMED} more likewise")
    return f"The name of an output was taken: this job's {'; '.join(told)}" if told else ""
