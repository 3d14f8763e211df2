"""Telling when jobs will go no further unless a person acts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...shared.client import Schedd, Selection
from ...shared.client.standing import Crowd
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus, Universe
from ..why.commands import Commands
from ..why.dag import is_dag
from ..why.survey import Survey
from ..why.unmatched import unmatched
from .progress import ENDED

_SCRIPTS = ("DAG_NodesPrerun", "DAG_NodesPostrun")
_MOST_ASKED = 500


class Outlook(NamedTuple):
    stuck: frozenset[int] = frozenset()  # clusters with jobs that are held, or suit no machine
    goes_on: bool = False  # some job may yet end by itself
    held_nodes: Mapping[int, int] = {}  # by DAG; DAGMan misses those that were submitted on hold

    @property
    def is_impasse(self) -> bool:
        return bool(self.stuck) and not self.goes_on


def outlook(schedd: Schedd, crowds: Sequence[Crowd]) -> Outlook:
    """Jobs that only wait for others, such as for canaries or for room, count as neither."""
    held: list[JobId] = []
    waiting: list[Crowd] = []
    inner: list[Outlook] = []
    goes_on = False
    for crowd in crowds:
        status, standing = crowd.ad.integer("JobStatus"), crowd.standing
        if status in ENDED or standing.place == "unborn":
            continue
        if status == JobStatus.HELD:
            held += crowd.jobs
        elif status == JobStatus.IDLE and standing.group:
            waiting.append(crowd)
        elif status == JobStatus.RUNNING and crowd.ad.integer("JobUniverse") == Universe.SCHEDULER:
            inner += _of_managers(schedd, crowd.jobs)
        elif status != JobStatus.IDLE or standing.slot or standing.is_mixed:
            goes_on = True
    unsuited = _unsuited(schedd, waiting)
    hopeless = [job for crowd in unsuited for job in crowd.jobs]
    goes_on = goes_on or len(unsuited) < len(waiting) or any(each.goes_on for each in inner)
    stuck = frozenset(job.cluster for job in [*held, *hopeless]).union(*(e.stuck for e in inner))
    held_nodes = {dag: number for each in inner for dag, number in each.held_nodes.items()}
    return Outlook(stuck, goes_on or (bool(held) and _awaits_release(schedd, held)), held_nodes)


def _unsuited(schedd: Schedd, waiting: list[Crowd]) -> list[Crowd]:
    """The schedd's quick test spares most watches the reading of every slot."""
    clusters = sorted({job.cluster for crowd in waiting for job in crowd.jobs})
    if not (clusters and schedd.unsuited(clusters)):
        return []
    survey = Survey(schedd)
    return [
        crowd
        for crowd in waiting
        if (opinions := survey.opinions(crowd.ad, crowd.standing.flocks_to))
        and unmatched(crowd.ad, opinions, Commands())
    ]


def _of_managers(schedd: Schedd, jobs: list[JobId]) -> list[Outlook]:
    """A DAG is stuck if its nodes are."""
    found = []
    names = ["ClusterId", "Cmd", "JobUniverse", "DAG_ExitCode", *_SCRIPTS]
    for ad in list(schedd.query(Selection(jobs=jobs), names)):
        number = ad.integer("ClusterId")
        crowds = schedd.census(Selection(), 0, dag=number) if is_dag(ad) else []
        # A job may say that it is a node of anything, but a real node is younger than its DAG.
        nodes = outlook(schedd, [crowd for crowd in crowds if crowd.jobs[0].cluster > number])
        goes_on = not nodes.is_impasse or any(map(ad.integer, _SCRIPTS))
        held = (crowd for crowd in crowds if crowd.ad.integer("JobStatus") == JobStatus.HELD)
        held_nodes = {number: len({job.cluster for crowd in held for job in crowd.jobs})}
        found.append(Outlook(nodes.stuck and nodes.stuck | {number}, goes_on, held_nodes))
    return found


def _awaits_release(schedd: Schedd, held: list[JobId]) -> bool:
    from ...scheduler.schedd.lifecycle.policy import releases_in_time  # slow to load
    from ...scheduler.schedd.options import system_rules

    rules = list(system_rules(schedd.config))
    conditions = [rule.condition for rule in rules if rule.action == "release"]
    wanted = ["PeriodicRelease", "HoldReasonCode", *conditions]
    some = Selection(jobs=held[:: len(held) // _MOST_ASKED + 1])
    return any(releases_in_time(job, rules) for job in list(schedd.query(some, wanted)))
