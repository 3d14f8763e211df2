"""Tells when watched jobs are stuck: none will go further unless a person acts."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...job.dependencies import FIRST_IN_LINE
from ...job.ids import JobId
from ...job.status import JobStatus, Universe
from ...protocol.client.diagnosis import SimilarJobs
from ...protocol.client.jobs import FindUnmatchable
from .. import Schedd, Selection
from ..job_ads import ENDED, is_dag
from ..why.explanation import CommandLines
from ..why.pool_view import PoolView
from ..why.unmatched import diagnose_unmatched

_SCRIPTS = ("DAG_NodesPrerun", "DAG_NodesPostrun")

# Whether policy will release any of these held jobs. The rules are the schedd's, which this
# library may not import, so the caller supplies the test.
ReleaseTest = Callable[[Schedd, list[JobId]], bool]


class Outlook(NamedTuple):
    """Which watched jobs are stuck, and whether any other can still go on."""

    stuck: frozenset[int] = frozenset()  # clusters with jobs that are held, or suit no machine
    goes_on: bool = False  # some job may yet end by itself
    held_nodes: Mapping[int, int] = {}  # by DAG; DAGMan misses those that were submitted on hold

    @property
    def is_stuck(self) -> bool:
        return bool(self.stuck) and not self.goes_on


def outlook(
    schedd: Schedd,
    classes: Sequence[SimilarJobs],
    awaits_release: ReleaseTest,
    *,
    looks_ahead: bool = True,
) -> Outlook:
    """Judge some jobs. Those that wait for their siblings, as for canaries or room, do not count.

    Those that wait for another cluster are stuck if the first in their line is.
    """
    held: list[JobId] = []
    waiting: list[SimilarJobs] = []
    inner: list[Outlook] = []
    behind: defaultdict[int, set[int]] = defaultdict(set)  # by the cluster that is first in line
    goes_on = False
    for job_class in classes:
        status, scheduling = job_class.ad.integer("JobStatus"), job_class.status
        if status in ENDED or scheduling.place == "unborn":
            continue
        if status == JobStatus.HELD:
            held += job_class.jobs
        elif head := job_class.ad.integer(FIRST_IN_LINE):
            behind[head].update(job.cluster for job in job_class.jobs)
        elif status == JobStatus.IDLE and scheduling.autocluster:
            waiting.append(job_class)
        elif (
            status == JobStatus.RUNNING
            and job_class.ad.integer("JobUniverse") == Universe.SCHEDULER
        ):
            inner += _dag_outlooks(schedd, job_class.jobs, awaits_release)
        elif status != JobStatus.IDLE or scheduling.slot or scheduling.is_mixed:
            goes_on = True
    for head, clusters in behind.items() if looks_ahead else ():
        ahead = schedd.classify(Selection(clusters=[head]), 0)
        is_stuck = outlook(schedd, ahead, awaits_release, looks_ahead=False).is_stuck
        inner.append(Outlook(frozenset(clusters if is_stuck else ()), goes_on=not is_stuck))
    unsuited = _unsuited(schedd, waiting)
    unmatchable = [job for job_class in unsuited for job in job_class.jobs]
    goes_on = goes_on or len(unsuited) < len(waiting) or any(each.goes_on for each in inner)
    stuck = frozenset(job.cluster for job in [*held, *unmatchable]).union(*(e.stuck for e in inner))
    held_nodes = {dag: number for each in inner for dag, number in each.held_nodes.items()}
    return Outlook(stuck, goes_on or (bool(held) and awaits_release(schedd, held)), held_nodes)


def _unsuited(schedd: Schedd, waiting: list[SimilarJobs]) -> list[SimilarJobs]:
    """The jobs that no machine could run. The schedd's quick test usually spares reading slots."""
    clusters = sorted({job.cluster for job_class in waiting for job in job_class.jobs})
    if not clusters or not schedd.call(FindUnmatchable(clusters)):
        return []
    view = PoolView(schedd)
    return [
        job_class
        for job_class in waiting
        if (by_slot := view.objections_to(job_class.ad, job_class.status.flocks_to))
        and diagnose_unmatched(job_class.ad, by_slot, CommandLines())
    ]


def _dag_outlooks(schedd: Schedd, jobs: list[JobId], awaits_release: ReleaseTest) -> list[Outlook]:
    """The outlook of each running scheduler-universe job. A DAG is stuck if its nodes are."""
    found = []
    names = ["ClusterId", "Cmd", "JobUniverse", "DAG_ExitCode", *_SCRIPTS]
    for ad in list(schedd.query(Selection(jobs=jobs), names)):
        number = ad.integer("ClusterId")
        classes = schedd.classify(Selection(), 0, dag=number) if is_dag(ad) else []
        # A job may say that it is a node of anything, but a real node is younger than its DAG.
        younger = [each for each in classes if each.jobs[0].cluster > number]
        nodes = outlook(schedd, younger, awaits_release)
        goes_on = not nodes.is_stuck or any(map(ad.integer, _SCRIPTS))
        held = (each for each in classes if each.ad.integer("JobStatus") == JobStatus.HELD)
        held_nodes = {number: len({job.cluster for job_class in held for job in job_class.jobs})}
        found.append(Outlook(nodes.stuck and nodes.stuck | {number}, goes_on, held_nodes))
    return found
