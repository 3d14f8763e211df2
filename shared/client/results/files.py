"""Finds each job's own result file, and keeps another job's from being taken for it."""

import math
import os
import re
import stat
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby

from ...errors import KunturError
from ...job.accounting import FILE_CLOCK_TICK
from ...job.ids import JobId
from ...job.job_files import beneath
from ...job.output_names import job_tag, with_tag
from ...macros import Definition, MacroError, MacroTable, masking
from ...protocol.client.results import (
    FILES_PER_REQUEST,
    MAX_RESULT_BYTES,
    ListClustersInFolder,
    ReadResultFiles,
    ResultFile,
)
from .. import Schedd
from ..text import join_names
from .runs import LatestRun

# Reads the files at some jobs' paths, in order.
FileReader = Callable[[Sequence[tuple[JobId, str]]], Iterable[ResultFile]]

_IDS = ("cluster", "clusterid", "process", "procid", "jobid")
_NODE_NAMES = ("JOB", "NODE_NAME")
_PLAIN_REFERENCE = re.compile(r"\$\((\w+)\)")
_CLOCK_SLACK_SECONDS = 60  # a file server stamps files by its own clock
# Opening a pipe must not wait, and Windows would translate line ends.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def result_files(
    schedd: Schedd, runs: Sequence[LatestRun], pattern: str, read: FileReader, *, anyway: bool
) -> Iterator[tuple[JobId, str, ResultFile]]:
    """Yield the name and the file of each job that has exited.

    Unless it is wanted `anyway`, a file that seems to be another job's comes with an error.
    """
    name_of = FilePattern(pattern, runs).name_of
    exited = [run for run in runs if run.outcome in ("succeeded", "failed")]
    names = {run.job: _among_outputs(run, name_of(run)) for run in exited}
    # An output whose name a sibling had taken came back with the job's id in its name.
    renamed = [run for run in exited if run.has_renamed_outputs]
    tagged = [with_tag(names[run.job], job_tag(*run.job)) for run in renamed]
    found = read([_located(run, name) for run, name in zip(renamed, tagged, strict=True)])
    for run, name, file in zip(renamed, tagged, found, strict=True):
        if not file.error:
            names[run.job] = name
    files = [_located(run, names[run.job]) for run in exited]
    sharing = Counter(path for _, path in files)
    shared = [(p, run) for run, (_, p) in zip(exited, files, strict=True) if sharing[p] > 1]
    unrivalled = sole_writers(shared)

    neighbours = cache(lambda: schedd.call(ListClustersInFolder(runs[0].job.cluster)))
    for run, (_, path), file in zip(exited, files, read(files), strict=True):
        if not (file.error or anyway):
            if sharing[path] > 1 and not (run.job in unrivalled and _is_during(run, file.modified)):
                file = ResultFile(error=f"may be another job's: {sharing[path]} have this path")
            elif doubt := doubt_about(run, file.modified, neighbours):
                file = ResultFile(error=doubt)
        yield run.job, names[run.job], file


def sole_writers(claims: Iterable[tuple[str, LatestRun]]) -> set[JobId]:
    """The successful jobs during whose time in the queue no other that succeeded had their path.

    Jobs that fail often write nothing, and a DAG's nodes may take turns.
    """
    successes = [(path, run) for path, run in claims if run.outcome == "succeeded"]
    successes.sort(key=lambda claim: (claim[0], claim[1].submitted))
    sole: set[JobId] = set()
    for _, alike in groupby(successes, lambda claim: claim[0]):
        runs, last_end = [run for _, run in alike], -math.inf
        for run, next_start in zip(runs, [*(r.submitted for r in runs[1:]), math.inf], strict=True):
            if last_end < run.submitted and run.ended <= next_start:
                sole.add(run.job)
            last_end = max(last_end, run.ended)
    return sole


def _is_during(run: LatestRun, moment: float) -> bool:
    return run.submitted - FILE_CLOCK_TICK <= moment <= run.ended


def _among_outputs(run: LatestRun, name: str) -> str:
    """A name starts from the job's output_directory, unless it leads there already."""
    if not (within := run.output_directory):
        return name
    is_inside = beneath(run.folder, name).startswith(f"{beneath(run.folder, within)}/")
    return name if is_inside else os.path.join(within, name)


def _located(run: LatestRun, name: str) -> tuple[JobId, str]:
    if name.startswith(("/", ".")) or "/." in name or run.folder.endswith("/"):
        return run.job, os.path.normpath(os.path.join(run.folder, name))
    return run.job, f"{run.folder}/{name}"


def doubt_about(run: LatestRun, modified: float, neighbours: Callable[[], list[float]]) -> str:
    """Why a file of this time is not the job's, given when its folder's clusters were submitted.

    People copy and edit results, so a time alone condemns only what a failed job did not replace.
    """
    if _is_during(run, modified):
        return ""
    before = neighbours()[: bisect_right(neighbours(), modified + FILE_CLOCK_TICK)]
    if modified < run.submitted:
        is_foreign = run.outcome == "failed" or bool(before)
        return "is older than this job, so it is an earlier job's" if is_foreign else ""
    is_late = modified > run.ended + _CLOCK_SLACK_SECONDS
    if len(before) > 1 and (is_late or before[-1] > run.ended):
        return "was written after this job ended, perhaps by another cluster in its folder"
    return ""


class FilePattern:
    """A path with a submit file's macros, which names a file for each job."""

    def __init__(self, pattern: str, runs: Sequence[LatestRun]) -> None:
        names = list(dict.fromkeys(name for run in runs for name in run.variables))
        names += _NODE_NAMES if any(run.node for run in runs) else ()
        self._pattern = pattern
        self._table = _JobMacros(names)
        for name in _PLAIN_REFERENCE.findall(pattern):
            self._table.definition(name)
        # Filling in a format is far quicker than expanding macros.
        escaped = pattern.replace("%", "%%")
        self._format = _PLAIN_REFERENCE.sub(lambda found: f"%({found[1].lower()})s", escaped)

    def name_of(self, run: LatestRun) -> str:
        cluster, proc = map(str, run.original)
        values = {"cluster": cluster, "clusterid": cluster, "process": proc, "procid": proc}
        values["jobid"] = f"{cluster}.{proc}"
        values |= self._table.blank
        if run.node:
            values["job"] = values["node_name"] = run.node
        for name, text in run.variables.items():
            values[name.lower()] = text
        if "$" not in self._format:
            return self._format % values
        self._table.variables = {name: masking.mask(text) for name, text in values.items()}
        try:
            return masking.unmask(self._table.expand(self._pattern))
        except MacroError as error:
            raise KunturError(f"{self._pattern}: {error}") from None


class _JobMacros(MacroTable):
    """Macros among which an unknown name is an error, since it would name the wrong file."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(environ={})
        self._names = names
        self.blank = dict.fromkeys(map(str.lower, names), "")

    def definition(self, name: str) -> Definition | None:
        if name.lower() not in (*self.blank, *_IDS, "dollar"):
            known = join_names([*self._names, "Process", "Cluster"])
            raise KunturError(f"These jobs have no variable $({name}). They have {known}.")
        return None


def read_here(files: Sequence[tuple[JobId, str]]) -> Iterator[ResultFile]:
    """Read files with this process's own rights."""
    for _, path in files:
        try:
            descriptor = os.open(path, _OPEN_FLAGS)
        except (OSError, ValueError) as error:
            yield ResultFile(error=getattr(error, "strerror", None) or str(error))
            continue
        try:
            yield _read(descriptor)
        except OSError as error:
            yield ResultFile(error=error.strerror or str(error))
        finally:
            os.close(descriptor)


def _read(descriptor: int) -> ResultFile:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return ResultFile(error="is not a file")
    if status.st_size > MAX_RESULT_BYTES:
        return ResultFile(error=f"is larger than the limit of {MAX_RESULT_BYTES >> 20} MiB")
    return ResultFile(os.read(descriptor, status.st_size), status.st_mtime)


def read_through(schedd: Schedd, files: Sequence[tuple[JobId, str]]) -> Iterator[ResultFile]:
    """Have the schedd read files, for a caller who cannot reach them."""
    for start in range(0, len(files), FILES_PER_REQUEST):
        yield from list(schedd.stream(ReadResultFiles(files[start : start + FILES_PER_REQUEST])))
