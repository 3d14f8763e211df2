"""Says when the jobs of a failed group have a queue variable's value in common."""

from collections.abc import Mapping, Sequence

from ...job import queue_variables
from ...job.ids import JobId
from ...protocol.client.diagnosis import SimilarJobs
from .. import Schedd
from ..text import plural, truncate
from .explanation import JobGroup
from .held import DELIBERATE

_MAX_VALUES = 3


def with_shared_values(
    schedd: Schedd, cluster: int, classes: Sequence[SimilarJobs], groups: list[JobGroup]
) -> list[JobGroup]:
    has_variables = any(queue_variables.NAMES in each.ad for each in classes)
    if not has_variables or not any(map(_has_failures, groups)):
        return groups
    from ..results.runs import variables_by_job  # most explanations do without it

    variables = variables_by_job(schedd, cluster)
    return [_noted(group, variables) if _has_failures(group) else group for group in groups]


def _has_failures(group: JobGroup) -> bool:
    state, cause = group.diagnosis.state, group.diagnosis.cause
    return state in ("failed", "held") and cause not in DELIBERATE and len(group.jobs) > 1


def _noted(group: JobGroup, variables: Mapping[JobId, Mapping[str, str]]) -> JobGroup:
    if not (shared := shared_values(group.jobs, variables)):
        return group
    sentences = [_sentence(len(group.jobs), *each) for each in shared]
    facts = {**group.diagnosis.facts, "shared": [f"{name} = {value}" for _, name, value in shared]}
    details = [*sentences, *group.diagnosis.details]
    return group._replace(diagnosis=group.diagnosis._replace(details=details, facts=facts))


def _sentence(count: int, others: int, name: str, value: str) -> str:
    rest = f"as {'does' if others == 1 else 'do'} {plural(others, 'other')}"
    fact = f"all {count:,} have {name} = {truncate(value) or '(empty)'}"
    return f"Of these jobs, {fact}, {rest if others else 'and no other does'}."


def shared_values(
    jobs: Sequence[JobId], variables: Mapping[JobId, Mapping[str, str]]
) -> list[tuple[int, str, str]]:
    """The values that all of `jobs` have where some other job has another, rarest first.

    Each comes with the number of other jobs that have it.
    """
    common = set(variables.get(jobs[0], {}).items())
    for job in jobs:
        common &= variables.get(job, {}).items()
    telling = []
    for name, value in common:
        values = [each[name] for each in variables.values() if name in each]
        if (having := values.count(value)) < len(values):
            telling.append((having - len(jobs), name, value))
    return sorted(telling)[:_MAX_VALUES]
