"""From a job, a cluster or a DAG to the answer about it."""

from collections import Counter
from collections.abc import Sequence

from ...shared.classad import ClassAd
from ...shared.client import Schedd, Selection
from ...shared.client.standing import Crowd
from ...shared.config.settings import commands as settings
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.job.output_names import NOTICE
from ...shared.job.status import JobStatus
from .answer import Answer, Group, State
from .dag import Dag, is_dag
from .grouping import Gathered, gather, urgency
from .stderr import with_stderr
from .words import count, period

_MOST_WITH_STDERR = 12
_MOST_SCANNED = 1000
_STATE_WORDS: dict[State, str] = {"failed": "failed", "removed": "was removed", "done": "is done"}


def explain(schedd: Schedd, subject: JobId | int, crowds: Sequence[Crowd] = ()) -> Answer:
    """Of a job or a cluster, either of which may be a DAG. Raises KunturError if there is none.

    `crowds` is the subject's census, if the caller has taken it already.
    """
    info, stalled_after = schedd.info(), schedd.config[settings.JOB_STALLED_AFTER]
    crowds = crowds or crowds_of(schedd, subject, stalled_after)
    first = crowds[0].ad
    is_own = first.string("Owner") == info.user
    may_read = is_own or info.is_superuser

    def finish(gathered: Sequence[Gathered]) -> list[Group]:
        groups = []
        for number, (group, example) in enumerate(gathered):
            if may_read and number < _MOST_WITH_STDERR:
                group = with_stderr(schedd, group, example.ad)
            may_act = is_own or (info.is_superuser and example.standing.place != "history")
            groups.append(_pastable(group, may_act))
        return groups

    if is_dag(first):
        dag = Dag(schedd, crowds[0], stalled_after, may_read)
        groups = [*finish(dag.gathered()), *(_pastable(each, is_own) for each in dag.groups())]
        return Answer("dag", str(dag.id), dag.headline(), sorted(groups, key=urgency))
    groups = finish(gather(schedd, subject, crowds, stalled_after))
    if may_read:
        groups = _with_renamed_outputs(schedd, subject, first, groups)
    if isinstance(subject, JobId):
        return Answer("job", str(subject), _job_headline(str(subject), first, groups[0]), groups)
    is_over = all(group.finding.state in _STATE_WORDS for group in groups)
    used = schedd.consumption(subject) if is_over else None
    return Answer("cluster", str(subject), f"Cluster {subject} has {_tally(groups)}.", groups, used)


def crowds_of(schedd: Schedd, subject: JobId | int, stalled_after: int = 0) -> list[Crowd]:
    if isinstance(subject, JobId):
        kind, selection = "job", Selection(jobs=[subject])
    else:
        kind, selection = "cluster", Selection(clusters=[subject])
    if not (crowds := schedd.census(selection, stalled_after)):
        raise KunturError(f"There is no {kind} {subject} in the queue or the history.")
    return crowds


def _with_renamed_outputs(
    schedd: Schedd, subject: JobId | int, job: ClassAd, groups: list[Group]
) -> list[Group]:
    """Say where a job's outputs are if their names were taken. For a cluster, one job's will do."""
    if not isinstance(subject, JobId) and any(
        each.finding.state in _STATE_WORDS for each in groups
    ):
        renamed = Selection(clusters=[subject], constraint=f"isString({NOTICE})")
        job = next(iter([*schedd.history(renamed, limit=1, scan_limit=_MOST_SCANNED)]), job)
    if notice := job.string(NOTICE):
        job_id = JobId(job.integer("ClusterId"), job.integer("ProcId"))
        for index, group in enumerate(groups):
            if job_id in group.jobs:
                details = [*group.finding.details, f"Job {job_id}: {notice}."]
                facts = {**group.finding.facts, "output_notice": notice}
                finding = group.finding._replace(details=details, facts=facts)
                groups[index] = group._replace(finding=finding)
    return groups


def _pastable(group: Group, may_act: bool) -> Group:
    """A command with a control character in it would not arrive as it is shown."""
    remedies = [each for each in group.finding.remedies if may_act and each.command.isprintable()]
    return group._replace(finding=group.finding._replace(remedies=remedies))


def _job_headline(name: str, job: ClassAd, group: Group) -> str:
    if node := job.string("DAGNodeName"):
        name += f" (node {node} of DAG {job.integer('DAGManJobId')})"
    if words := _STATE_WORDS.get(group.finding.state):
        return f"Job {name} {words}."
    state = "suspended" if job.integer("JobStatus") == JobStatus.SUSPENDED else group.finding.state
    seconds = job.integer("ServerTime") - job.integer("EnteredCurrentStatus")
    return f"Job {name} has been {state} for {period(seconds)}."


def _tally(groups: Sequence[Group]) -> str:
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.finding.label] += len(group.jobs)
    parts = (f"{number:,} {label}" for label, number in counts.items())
    return f"{count(counts.total(), 'job')}: {', '.join(parts)}"
