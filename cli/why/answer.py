"""What `kuntur why` finds. Any text in it may be a user's or a machine's: escape it to show it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

from ...shared.errors import KunturError
from ...shared.job.consumption import Consumption
from ...shared.job.ids import JobId

# In the order in which groups are listed: what needs a person comes first.
State = Literal["failed", "held", "idle", "running", "removed", "done"]
Fact = str | int | float | Sequence[str] | None

_LABELS = {
    "paced": "not queued yet",
    "suspended": "suspended",
    "suspended-by-machine": "suspended",
    "removed-by-policy": "removed by policy",
}


class Remedy(NamedTuple):
    purpose: str  # such as "Ask for less"
    command: str  # for a POSIX shell, quoted


class Finding(NamedTuple):
    state: State
    cause: str  # a word for programs, such as "too-big" or "exit"; see docs/troubleshooting.md
    summary: str  # a sentence that suits one job or many
    details: Sequence[str] = ()  # further sentences
    remedies: Sequence[Remedy] = ()
    facts: Mapping[str, Fact] = {}  # what the sentences say, as values
    variant: str = ""  # tells groups of one cause apart, as "3" does in "exit-3"

    @property
    def name(self) -> str:
        return f"{self.cause}-{self.variant}" if self.variant else self.cause

    @property
    def label(self) -> str:
        """The word by which its jobs are counted, so that the counts agree with the queue's."""
        return _LABELS.get(self.cause, self.state)


class Stderr(NamedTuple):
    job: JobId
    path: str
    lines: Sequence[str]  # its last


class Group(NamedTuple):
    """Jobs that share a cause. The finding's particulars are those of one, which it names."""

    finding: Finding
    jobs: Sequence[JobId]  # in order; none for the nodes of a DAG that have no job
    stderr: Stderr | None = None  # only for a caller who may read it
    nodes: Sequence[str] = ()  # of a DAG, their names

    @property
    def size(self) -> int:
        return len(self.jobs) or len(self.nodes)


class Answer(NamedTuple):
    kind: Literal["job", "cluster", "dag"]
    subject: str  # "12.3" or "12"
    headline: str
    groups: Sequence[Group]  # a job has exactly one
    consumption: Consumption | None = None  # of a finished cluster

    def only(self, name: str) -> Self:
        if not (groups := [group for group in self.groups if group.finding.name == name]):
            raise no_such_group(name, [group.finding.name for group in self.groups], "jobs")
        return self._replace(groups=groups, consumption=None)


def no_such_group(name: str, names: Sequence[str], of_what: str) -> KunturError:
    others = f"Choose from: {', '.join(names)}" if names else "There are no such jobs."
    return KunturError(f"There is no group of {of_what} named {name} just now. {others}")
