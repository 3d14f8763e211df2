"""The entry point of `why`: explains a job, a cluster or a DAG."""

import shlex
from collections import Counter
from collections.abc import Sequence

from ...classad import ClassAd
from ...config.detected import user_name
from ...config.settings import tools as settings
from ...errors import KunturError
from ...job import changed_inputs, output_names
from ...job.ids import JobId
from ...job.status import JobStatus
from ...protocol.client.diagnosis import GetClusterUsage, SimilarJobs
from .. import Schedd, Selection
from ..job_ads import is_dag, job_id
from ..text import plural, rough_duration
from .dag import DagExplainer
from .explanation import Explanation, JobGroup, State, Suggestion
from .grouping import DiagnosedGroup, diagnose_groups, urgency, with_stderr
from .shared_values import with_shared_values

_MAX_WITH_STDERR = 12
_MAX_SCANNED = 1000
_NOTICES = {changed_inputs.NOTICE: "input_notice", output_names.NOTICE: "output_notice"}
_STATE_WORDS: dict[State, str] = {"failed": "failed", "removed": "was removed", "done": "is done"}


def explain(
    schedd: Schedd, subject: JobId | int, classes: Sequence[SimilarJobs] = ()
) -> Explanation:
    """Explain a job or a cluster, which may be a DAG. Raises KunturError if there is none.

    `classes` are its jobs, if the caller has asked the schedd for them already.
    """
    info, stalled_after = schedd.info(), schedd.config[settings.JOB_STALLED_AFTER]
    classes = classes or job_classes_of(schedd, subject, stalled_after)
    first = classes[0].ad
    is_own = first.string("Owner") == info.user
    host = schedd.other_host()
    may_read = (is_own or info.is_superuser) and not host  # a job's files stay on its host

    def finish(diagnosed: Sequence[DiagnosedGroup]) -> list[JobGroup]:
        groups = []
        for number, (group, example) in enumerate(diagnosed):
            if may_read and number < _MAX_WITH_STDERR:
                group = with_stderr(schedd, group, example.ad)
            elif host and group.diagnosis.state == "failed":
                more = Suggestion("To see its stderr too", f"kuntur why {example.jobs[0]}")
                suggestions = [more, *group.diagnosis.suggestions]
                group = group._replace(diagnosis=group.diagnosis._replace(suggestions=suggestions))
            may_act = is_own or (info.is_superuser and example.status.place != "history")
            groups.append(_with_usable_suggestions(group, may_act, host))
        return groups

    if is_dag(first):
        dag = DagExplainer(schedd, classes[0], stalled_after, may_read)
        groups = finish(nodes := dag.diagnosed())
        if may_read:
            examples = [example for _, example in nodes]
            groups = with_shared_values(schedd, dag.id, examples, groups)
        groups += [_with_usable_suggestions(each, is_own, host) for each in dag.groups()]
        return Explanation("dag", str(dag.id), dag.headline(), sorted(groups, key=urgency))
    groups = finish(diagnose_groups(schedd, subject, classes, stalled_after))
    if may_read:
        groups = _with_notices(schedd, subject, first, groups)
    if isinstance(subject, JobId):
        return Explanation(
            "job", str(subject), _job_headline(str(subject), first, groups[0]), groups
        )
    if may_read:
        groups = with_shared_values(schedd, subject, classes, groups)
    is_over = all(group.diagnosis.state in _STATE_WORDS for group in groups)
    used = schedd.call(GetClusterUsage(subject)) if is_over else None
    return Explanation(
        "cluster", str(subject), f"Cluster {subject} has {_tally(groups)}.", groups, used
    )


def job_classes_of(
    schedd: Schedd, subject: JobId | int, stalled_after: int = 0
) -> list[SimilarJobs]:
    if isinstance(subject, JobId):
        kind, selection = "job", Selection(jobs=[subject])
    else:
        kind, selection = "cluster", Selection(clusters=[subject])
    if not (classes := schedd.classify(selection, stalled_after)):
        raise KunturError(f"There is no {kind} {subject} in the queue or the history.")
    return classes


def _job_with(schedd: Schedd, cluster: int, notice: str, groups: list[JobGroup]) -> ClassAd | None:
    """One of the cluster's jobs that has this notice."""
    noted = Selection(clusters=[cluster], constraint=f"isString({notice})")
    found = []
    if any(each.diagnosis.state in _STATE_WORDS for each in groups):
        found = [*schedd.history(noted, limit=1, scan_limit=_MAX_SCANNED)]
    if not found:
        found = [*schedd.query(noted, ["ClusterId", "ProcId", notice], limit=1)]
    return next(iter(found), None)


def _with_notices(
    schedd: Schedd, subject: JobId | int, first: ClassAd, groups: list[JobGroup]
) -> list[JobGroup]:
    """Say which inputs have changed, and which outputs were renamed. One job's will do for all."""
    for attribute, fact in _NOTICES.items():
        job = first if isinstance(subject, JobId) else _job_with(schedd, subject, attribute, groups)
        notice = job.string(attribute) if job is not None else ""
        if attribute == changed_inputs.NOTICE and (coming := _changes_ahead(first)):
            job, notice = first, coming
        for index, group in enumerate(groups):
            if job is not None and notice and job_id(job) in group.jobs:
                details = [*group.diagnosis.details, f"Job {job_id(job)}: {notice}."]
                facts = {**group.diagnosis.facts, fact: notice}
                diagnosis = group.diagnosis._replace(details=details, facts=facts)
                groups[index] = group._replace(diagnosis=diagnosis)
    return groups


def _changes_ahead(job: ClassAd) -> str:
    """The notice that a waiting job would get if it started now. Only its owner's process looks."""
    is_waiting = job.integer("JobStatus") in (JobStatus.IDLE, JobStatus.HELD)
    if not is_waiting or job.string("Owner") != user_name():
        return ""
    changed = changed_inputs.at_submit(job).changed_files(changed_inputs.files_in_place(job))
    return changed_inputs.notice_of(job, changed)


def _with_usable_suggestions(group: JobGroup, may_act: bool, host: str) -> JobGroup:
    """Drop what the caller may not run, and commands whose control characters would not paste."""
    located = (_on_host(each, host) if host else each for each in group.diagnosis.suggestions)
    suggestions = [each for each in located if may_act and each.command.isprintable()]
    return group._replace(diagnosis=group.diagnosis._replace(suggestions=suggestions))


def _on_host(suggestion: Suggestion, host: str) -> Suggestion:
    """Pasted as it is, a command would act on this host's job of the same number."""
    command = shlex.join(["ssh", "--", host, suggestion.command])
    return Suggestion(f"{suggestion.purpose} (on {host})", command)


def _job_headline(name: str, job: ClassAd, group: JobGroup) -> str:
    if node := job.string("DAGNodeName"):
        name += f" (node {node} of DAG {job.integer('DAGManJobId')})"
    if words := _STATE_WORDS.get(group.diagnosis.state):
        return f"Job {name} {words}."
    state = (
        "suspended" if job.integer("JobStatus") == JobStatus.SUSPENDED else group.diagnosis.state
    )
    seconds = job.integer("ServerTime") - job.integer("EnteredCurrentStatus")
    return f"Job {name} has been {state} for {rough_duration(seconds)}."


def _tally(groups: Sequence[JobGroup]) -> str:
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.diagnosis.label] += len(group.jobs)
    parts = (f"{number:,} {label}" for label, number in counts.items())
    return f"{plural(counts.total(), 'job')}: {', '.join(parts)}"
