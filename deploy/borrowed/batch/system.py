"""What Kuntur needs of a batch system, and what the user has asked it for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import msgspec

from ....shared.errors import KunturError

_MAX_VACATE_SECONDS = 300
_VACATE_SHARE = 0.2


class BatchOptions(msgspec.Struct):
    """A source's stored options. Times are in seconds, and sizes are those of one allocation."""

    cpus: int
    max_allocations: int
    time: int
    idle: int
    arguments: list[str]  # for the command that submits
    environment: dict[str, str]  # what led the user's shell to the batch system
    tag: str  # begins the names of its allocations, to tell them from another pool's
    memory: int = 0  # in MiB; the most that it may turn out to have
    gpus: int = 0

    @property
    def vacate_time(self) -> int:
        """How long before an allocation's end its jobs are evicted, so that they can save."""
        return min(_MAX_VACATE_SECONDS, int(self.time * _VACATE_SHARE))

    @property
    def job_time(self) -> int:
        """The time that a new worker is sure to have for a job, once it has started."""
        return self.time - self.vacate_time - self.vacate_time // 4


class Allocation(NamedTuple):
    """An allocation as the batch system lists it. Once it has ended, its processes are gone."""

    id: str
    state: Literal["pending", "running", "ended", "failed"]
    reason: str = ""  # why it waits or has failed, in the system's own words


class NoAnswerError(KunturError):
    """The batch system is down or hangs. What was asked of it may have been done, or not."""


class AllocationRefusedError(KunturError):
    """The batch system will not queue the allocation."""


class BatchSystem(Protocol):
    """A batch system's commands. They block, and may raise NoAnswerError."""

    title: str

    def submit(self, name: str, command: Sequence[str], output: Path) -> str:
        """Queue an allocation that runs `command`, and return its id.

        The command must find ALLOCATION_END_TIME and NUM_CPUS in its `_CONDOR_` variables, and see
        only the allocation's GPUs.
        """

    def find(self, names: Sequence[str]) -> dict[str, Allocation]:
        """The allocations with these names. One that ended long ago may be left out."""

    def cancel(self, ids: Sequence[str]) -> None: ...
