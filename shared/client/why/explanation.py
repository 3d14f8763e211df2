"""The result of `kuntur why`, as values, as lines for a terminal, and as JSON.

Any text in it may be a user's or a machine's, so it must be escaped to be shown.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from ...classad import Attributes
from ...classad.formats import to_old_syntax
from ...errors import KunturError
from ...job.ids import JobId
from ...job.usage import ClusterUsage
from ..text import job_ranges, join_names

# In the order in which groups are listed: what needs a person comes first.
State = Literal["failed", "held", "idle", "running", "removed", "done"]
Fact = str | int | float | Sequence[str] | None

_LABELS = {
    "paced": "not queued yet",
    "suspended": "suspended",
    "suspended-by-machine": "suspended",
    "removed-by-policy": "removed by policy",
}
_MAX_IDS = 6
MAX_GROUPS = 20


class Suggestion(NamedTuple):
    """A command that the user could run next, and what it is for."""

    purpose: str  # such as "Ask for less"
    command: str  # for a POSIX shell, quoted


class Diagnosis(NamedTuple):
    """Why some jobs are in their state, and what to do about it."""

    state: State
    cause: str  # a word for programs, such as "too-big"; see docs/users/troubleshooting.md
    summary: str  # a sentence that suits one job or many
    details: Sequence[str] = ()  # further sentences
    suggestions: Sequence[Suggestion] = ()
    facts: Mapping[str, Fact] = {}  # what the sentences say, as values
    variant: str = ""  # tells groups of one cause apart, as "3" does in "exit-3"

    @property
    def name(self) -> str:
        return f"{self.cause}-{self.variant}" if self.variant else self.cause

    @property
    def label(self) -> str:
        """The word by which its jobs are counted, so that the counts agree with the queue's."""
        return _LABELS.get(self.cause, self.state)

    def with_details(self, *sentences: str) -> Self:
        return self._replace(details=[*self.details, *sentences])

    def suggesting(self, purpose: str, command: str) -> Self:
        return self._replace(suggestions=[Suggestion(purpose, command)])


class StderrTail(NamedTuple):
    """The last lines of one job's standard error."""

    job: JobId
    path: str
    lines: Sequence[str]  # its last


class JobGroup(NamedTuple):
    """Jobs that share a cause. The diagnosis has the details of one job, which it names."""

    diagnosis: Diagnosis
    jobs: Sequence[JobId]  # in order; none for the nodes of a DAG that have no job
    stderr: StderrTail | None = None  # only for a caller who may read it
    nodes: Sequence[str] = ()  # of a DAG, their names

    @property
    def size(self) -> int:
        return len(self.jobs) or len(self.nodes)


class Explanation(NamedTuple):
    """All that `kuntur why` says about a job, a cluster or a DAG."""

    kind: Literal["job", "cluster", "dag"]
    subject: str  # "12.3" or "12"
    headline: str
    groups: Sequence[JobGroup]  # a job has exactly one
    consumption: ClusterUsage | None = None  # of a finished cluster

    def only(self, name: str) -> Self:
        if not (groups := [group for group in self.groups if group.diagnosis.name == name]):
            raise no_such_group(name, [group.diagnosis.name for group in self.groups], "jobs")
        return self._replace(groups=groups, consumption=None)


def no_such_group(name: str, names: Sequence[str], of_what: str) -> KunturError:
    others = f"Choose from: {', '.join(names)}" if names else "There are no such jobs."
    return KunturError(f"There is no group of {of_what} named {name} just now. {others}")


class CommandLines(NamedTuple):
    """Writes the command lines of suggestions, so that they act on one group of jobs."""

    jobs: str = ""  # words that name them to a condor_ command
    group: str = ""  # and to `kuntur rerun`

    @classmethod
    def for_one(cls, subject: JobId | int) -> Self:
        """For a job, or a whole cluster."""
        return cls(str(subject), str(subject))

    @classmethod
    def for_group(cls, subject: int, name: str, jobs: Sequence[JobId], *, is_all: bool) -> Self:
        """For some jobs of a cluster. `is_all` if they are all that it has in the queue."""
        group = f"{subject} --group {name}"
        if is_all:
            return cls(str(subject), group)
        if len(jobs) <= _MAX_IDS:
            return cls(" ".join(map(str, jobs)), group)
        return cls(f"$(kuntur why {group} --ids)", group)

    @property
    def asks_again(self) -> bool:
        """Whether the jobs are found when the command runs, as they are too many to list."""
        return self.jobs.startswith("$(")

    def act(self, program: str) -> str:
        return f"{program} {self.jobs}"

    def edit(self, changes: Attributes) -> str:
        words = (word for name, text in changes.items() for word in (name, to_old_syntax(text)))
        return f"condor_qedit {self.jobs} {shlex.join(words)}"

    def rerun(self, **requests: object) -> str:
        return " ".join(["kuntur rerun", self.group, *(f"{k}={v}" for k, v in requests.items())])


def explanation_lines(explanation: Explanation) -> Iterator[str]:
    yield explanation.headline
    if explanation.kind == "job":
        yield from group_lines(explanation.groups[0])
        return
    for group in explanation.groups[:MAX_GROUPS]:
        who = join_names(group.nodes) if group.nodes else job_ranges(group.jobs)
        if group.nodes and group.jobs:
            who += f" ({job_ranges(group.jobs)})"
        number = f"{group.size:,} " if group.size else ""
        yield ""
        yield f"{number}{group.diagnosis.state} [{group.diagnosis.name}]" + (
            f": {who}" if who else ""
        )
        has_notice = any(fact.endswith("_notice") for fact in group.diagnosis.facts)
        if group.diagnosis.state != "done" or has_notice:
            yield from group_lines(group)
    if rest := explanation.groups[MAX_GROUPS:]:
        names = join_names(group.diagnosis.name for group in rest)
        yield from ("", f"And {names}; --group NAME or --json has them.")
    if explanation.consumption:
        yield from ("", *explanation.consumption.lines())


def group_lines(group: JobGroup) -> Iterator[str]:
    diagnosis = group.diagnosis
    yield from (f"  {line}" for line in (diagnosis.summary, *diagnosis.details))
    if stderr := group.stderr:
        yield f"  Its stderr, {stderr.path}, {'ends:' if stderr.lines else 'is empty.'}"
        yield from (f"  | {line}" for line in stderr.lines)
    for suggestion in diagnosis.suggestions:
        yield from (f"  {suggestion.purpose}:", f"    {suggestion.command}")


def to_json(explanation: Explanation) -> dict[str, Any]:
    """The data of `kuntur why --json` and `kuntur.why`, whose keys are public."""
    plain = {**explanation._asdict(), "groups": list(map(_plain_group, explanation.groups))}
    if used := explanation.consumption:
        plain["consumption"] = {"jobs": used.jobs, "uses": [use._asdict() for use in used.uses]}
    return plain


def _plain_group(group: JobGroup) -> dict[str, Any]:
    diagnosis, stderr = group.diagnosis, group.stderr
    return {
        "name": diagnosis.name,
        "state": diagnosis.state,
        "cause": diagnosis.cause,
        "summary": diagnosis.summary,
        "details": list(diagnosis.details),
        "facts": dict(diagnosis.facts),
        "stderr": stderr and {"job": str(stderr.job), "path": stderr.path, "lines": stderr.lines},
        "remedies": [suggestion._asdict() for suggestion in diagnosis.suggestions],
        "count": group.size,
        "jobs": list(map(str, group.jobs)),
        "nodes": list(group.nodes),
    }
