"""Works out from an event log where jobs ran, for how long, and how much of that was of use."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..job.ids import JobId
from ..job.status import ON_A_MACHINE
from .events import STATUS_AFTER, Event, EventType


@dataclass
class HostAllocation:
    """One stay of a job on a machine. Times are in seconds."""

    job: JobId
    address: str  # the machine's, as the log has it
    start: int
    end: int = 0
    good: int = 0  # the time whose work was kept, by an exit or a checkpoint
    cpu: int = 0  # used in the good time
    was_evicted: bool = False

    @property
    def wall(self) -> int:
        return max(self.end - self.start, 0)


class AllocationTotals(NamedTuple):
    """The sums and means of some allocations."""

    wall: int
    good: int
    cpu: int
    mean_wall: int
    mean_lost: int  # among those that lost any time

    @classmethod
    def of(cls, stays: Sequence[HostAllocation]) -> Self:
        wall, good = sum(each.wall for each in stays), sum(each.good for each in stays)
        losses = sum(each.good < each.wall for each in stays)
        cpu = sum(each.cpu for each in stays)
        return cls(wall, good, cpu, wall // max(len(stays), 1), (wall - good) // max(losses, 1))


def allocations(events: Iterable[Event]) -> Iterator[HostAllocation]:
    """The allocations of one log that have ended, in the order in which they did."""
    running: dict[JobId, HostAllocation] = {}
    for event in events:
        job, now, details = JobId(event.cluster, event.proc), int(event.time), event.details
        stay = running.get(job)
        if event.type is EventType.EXECUTE:
            address = str(details.get("ExecuteHost", ""))
            # A job that restarts after its own checkpoint keeps its machine.
            if stay and stay.address == address:
                continue
            running[job] = HostAllocation(job, address, now)
            if stay:
                stay.end = max(now, stay.start + stay.good)
                yield stay
        elif stay:
            is_kept = event.type in (EventType.JOB_TERMINATED, EventType.CHECKPOINTED)
            if is_kept or details.get("Checkpointed") is True:
                stay.good, stay.cpu = max(now - stay.start, 0), _cpu_seconds(event)
            if event.type in STATUS_AFTER and STATUS_AFTER[event.type] not in ON_A_MACHINE:
                stay.end = max(now, stay.start + stay.good)
                stay.was_evicted = event.type is EventType.JOB_EVICTED
                yield running.pop(job)


def _cpu_seconds(event: Event) -> int:
    used = map(event.details.get, ("RemoteUserCpu", "RemoteSysCpu"))
    return sum(each for each in used if isinstance(each, int))
