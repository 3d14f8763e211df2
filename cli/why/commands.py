"""Command lines that act on one group of jobs."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

from ...shared.classad import Attributes
from ...shared.classad.formats import to_old_syntax
from ...shared.job.ids import JobId

_MOST_IDS = 6


class Commands(NamedTuple):
    jobs: str = ""  # words that name them to a condor_ command
    group: str = ""  # and to `kuntur rerun`

    @classmethod
    def for_one(cls, subject: JobId | int) -> Self:
        """For a job, or a whole cluster."""
        return cls(str(subject), str(subject))

    @classmethod
    def for_group(cls, subject: int, name: str, jobs: Sequence[JobId], *, is_all: bool) -> Self:
        """`is_all` if they are all that their cluster has in the queue."""
        group = f"{subject} --group {name}"
        if is_all:
            return cls(str(subject), group)
        if len(jobs) <= _MOST_IDS:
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
