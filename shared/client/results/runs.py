"""Fetches the latest run of each job of a cluster, quickly enough for 100,000 jobs."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from ...classad import ClassAd
from ...classad.ad import load
from ...job import queue_variables, reuse, submission
from ...job.accounting import RUN_END_TIME, SUBMIT_TIME
from ...job.ids import JobId
from ...job.job_files import OUTPUT_DIRECTORY
from ...job.output_names import NOTICE
from ...job.status import JobStatus
from ...protocol.client.results import ListJobColumns
from ...protocol.client.web import JobState, state_of
from .. import Schedd

Text = str | None  # an attribute's expression, if the job has it

_OUTCOME = ("JobStatus", "LastJobStatus", "ExitCode", "ExitBySignal", "JobSuccessExitCode")
_NAMES = (
    *(queue_variables.NAMES, queue_variables.VALUES, "Iwd", NOTICE),
    *("LastRemoteWallClockTime", "ResidentSetSize", "RemoteHost", "LastRemoteHost"),
    *("QDate", SUBMIT_TIME, RUN_END_TIME),
    *(submission.RERUN_OF_CLUSTER, submission.RERUN_OF_PROC),
    *(submission.ORIGINAL_CLUSTER, submission.ORIGINAL_PROC),
    *(OUTPUT_DIRECTORY, reuse.REUSED_FROM, reuse.INPUT_TIME, "DAGNodeName"),
    *_OUTCOME,
)


class LatestRun(NamedTuple):
    """A job of the cluster, or the copy that `kuntur rerun` last made of it."""

    job: JobId
    original: JobId  # what $(Cluster) and $(Process) stood for
    variables: dict[str, str]
    outcome: JobState
    exit_code: int | None
    seconds: int | None
    memory_mb: int | None
    machine: str
    folder: str
    has_renamed_outputs: bool
    submitted: float  # for a skipped job, the time after which its outputs were made
    ended: float  # infinite if no run has
    output_directory: str = ""
    reused: str = ""  # for a job that did not run: the one that did, or "up to date"
    node: str = ""  # of a DAG


def latest_runs(schedd: Schedd, cluster: int) -> list[LatestRun]:
    """A run for each of the cluster's jobs in their order, or for those of a DAG's nodes."""
    by_place: dict[int, LatestRun] = {}
    places: dict[tuple[int, int], int] = {}  # of the copies
    of_nodes: dict[JobId, LatestRun] = {}
    for run, (source, proc) in _runs(schedd, cluster):
        if run.job.cluster == cluster:
            by_place[run.job.proc] = run
        elif (place := proc if source == cluster else places.get((source, proc))) is not None:
            places[run.job] = place
            if run.job >= by_place.get(place, run).job:
                by_place[place] = run
        elif run.node:
            of_nodes[run.job] = run
    return _last_tries(of_nodes) or [by_place[place] for place in sorted(by_place)]


def _last_tries(runs: dict[JobId, LatestRun]) -> list[LatestRun]:
    """Each node's jobs of its last try, in the order in which the nodes were first submitted."""
    tries: dict[str, list[LatestRun]] = {}
    for _, jobs in groupby(sorted(runs), lambda job: job.cluster):
        one_try = [runs[job] for job in jobs]
        tries[one_try[0].node] = one_try
    return [run for one_try in tries.values() for run in one_try]


def variables_by_job(schedd: Schedd, cluster: int) -> dict[JobId, dict[str, str]]:
    """The queue variables of the cluster's own jobs, or of those of a DAG's nodes."""
    names_of = cache(queue_variables.decode)
    found = list(_texts(schedd, cluster, (*_NAMES[:2], "DAGNodeName")))
    last_tries = {node: job.cluster for job, (_, _, node) in sorted(found, key=itemgetter(0))}
    return {
        job: dict(zip(names_of(names), queue_variables.decode(values), strict=False))
        for job, (names, values, node) in found
        if job.cluster == (last_tries[node] if node else cluster)
    }


def _runs(schedd: Schedd, cluster: int) -> Iterator[tuple[LatestRun, tuple[int, int]]]:
    """Yield each job of the cluster, its reruns and its nodes, with the job that it copies."""
    # Jobs have most texts in common, so each is evaluated once.
    number, string, outcome = cache(_number), cache(_string), cache(_outcome)
    names_of = cache(queue_variables.decode)
    whole = cache(lambda text: int(_number(text) or 0))
    machine = cache(lambda host: _string(host).rpartition("@")[2])

    for job, texts in _texts(schedd, cluster, _NAMES):
        names, values, folder, notice, seconds, kib, host, last_host = texts[:8]
        date, exact_date, end, source, source_proc, first, first_proc = texts[8:15]
        directory, reused, input_time, node = texts[15:19]
        state, exit_code = outcome(*texts[19:])
        is_over = state not in ("running", "suspended")
        run = LatestRun(
            job,
            JobId(whole(first), whole(first_proc)) if first else job,
            dict(zip(names_of(names), queue_variables.decode(values), strict=False)),
            state,
            exit_code,
            whole(seconds) if seconds and is_over else None,
            math.ceil(whole(kib) / 1024) or None,
            machine(host or last_host),
            string(folder),
            notice is not None,
            number(input_time or exact_date or date) or 0,
            _number(end) or math.inf,
            string(directory) if directory else "",
            "up to date" if input_time else (reused or "").strip('"'),
            string(node) if node else "",
        )
        yield run, (whole(source), whole(source_proc))


def _texts(
    schedd: Schedd, cluster: int, names: Sequence[str]
) -> Iterator[tuple[JobId, list[Text]]]:
    for part in schedd.stream(ListJobColumns(cluster, names)):
        inherited = [(place, text) for place, text in enumerate(part.shared) if text]
        for proc, texts in zip(part.procs, msgspec.json.decode(part.own), strict=True):
            for place, text in inherited:
                if texts[place] is None:
                    texts[place] = text
            yield JobId(part.cluster, proc), texts


def _number(text: Text) -> float | None:
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _string(text: Text) -> str:
    return value if isinstance(value := load(text or '""').evaluate(), str) else ""


def _outcome(*texts: Text) -> tuple[JobState, int | None]:
    job = ClassAd({name: text for name, text in zip(_OUTCOME, texts, strict=True) if text})
    # A job that leave_in_queue has kept is removed after its end.
    if job.integer("LastJobStatus") == JobStatus.COMPLETED:
        job.set("JobStatus", JobStatus.COMPLETED.value)
    has_code = job.integer("JobStatus") == JobStatus.COMPLETED and not job.boolean("ExitBySignal")
    return state_of(job), job.integer("ExitCode") if has_code and "ExitCode" in job else None
