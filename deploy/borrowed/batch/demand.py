"""Measures how the waiting jobs fit the free slots, and an allocation that is yet to come."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from ....shared.classad import Attributes, ClassAd, literal
from ....shared.collector.machines import AdvertisedMachine
from ....shared.collector.schedds import Demand
from ....shared.job.accounting import parse_limits
from ....shared.matching.allocations import IS_FORECAST, MAX_ALLOCATIONS, REQUIREMENTS, TIME_TO_LIVE
from ....shared.matching.fit import GPUS, fit, is_available
from ....shared.matching.objections import emptied_slot, objections, room_for
from .planner import IdleJobs
from .system import BatchOptions

_ANY_DISK_KIB = 2**40
_MAX_AUTOCLUSTERS = 500  # of those that fit an allocation; the others' turn comes as these start


class DemandMeter:
    """Keeps `slot`, the ad that a new allocation's worker is expected to have."""

    def __init__(self, options: BatchOptions, title: str, file_system_domain: str) -> None:
        name = literal(f"a new {title} allocation")
        self._of_new_worker = {
            "Name": name,
            "Machine": name,
            "Requirements": REQUIREMENTS,
            TIME_TO_LIVE: str(options.job_time),
            MAX_ALLOCATIONS: str(options.max_allocations),
        }
        forecast = {
            IS_FORECAST: True,
            "PartitionableSlot": True,
            "Cpus": options.cpus,
            "Memory": options.memory,
            "Disk": _ANY_DISK_KIB,
            GPUS: options.gpus,
            "OpSys": "LINUX",
            "FileSystemDomain": file_system_domain,
            "Start": True,
        }
        self._expect({name: literal(value) for name, value in forecast.items()})

    def learn(self, worker: AdvertisedMachine) -> None:
        """Expect the next allocation to be like this one, which shows what the nodes have."""
        for slot in islice(_configured_slots(worker), 1):
            self._expect(emptied_slot(slot).attributes())

    def measure(
        self,
        demand: Mapping[str, Demand],
        machines: Sequence[AdvertisedMachine],
        limit_size: Callable[[str], float],
    ) -> dict[str, IdleJobs]:
        """`limit_size` gives the size of a concurrency limit."""
        limits = _LimitUse(machines, limit_size)
        slots = [slot for each in machines for slot in _configured_slots(each)]
        free = {slot.string("Name"): slot for slot in slots if is_available(slot)}
        measured = {}
        for name, waiting in sorted(demand.items(), key=lambda each: each[1].first):
            job = ClassAd(waiting.ad)
            if not objections(job, self._slot) and (jobs := limits.admit(job, waiting.waiting)):
                room = {at: max(1, room_for(job, ad)) for at, ad in free.items() if fit(job, ad)}
                nodes = sum(count for _, count in waiting.parts) or 1
                measured[name] = IdleJobs(jobs, room_for(job, self._slot), room, nodes)
            if len(measured) == _MAX_AUTOCLUSTERS:
                break
        return measured

    def _expect(self, attributes: Attributes) -> None:
        self._slot = ClassAd(self._of_new_worker, ClassAd(attributes))
        self.slot = self._slot.attributes()


class _LimitUse:
    """Counts the concurrency limits that jobs hold, or would hold once they had a slot."""

    def __init__(self, machines: Iterable[AdvertisedMachine], size: Callable[[str], float]) -> None:
        self._size = size
        self._used: defaultdict[str, float] = defaultdict(float)
        for slot in (slot for each in machines for slot in each.heartbeat.slots):
            for name, count in _limits_of(ClassAd(slot)).items():
                self._used[name] += count

    def admit(self, job: ClassAd, waiting: int) -> int:
        """Return how many of these jobs their limits let start, and count those."""
        needs = _limits_of(job)
        room = ((self._size(name) - self._used[name]) / count for name, count in needs.items())
        jobs = math.floor(max(0, min([waiting, *room])))
        for name, count in needs.items():
            self._used[name] += jobs * count
        return jobs


def _limits_of(ad: ClassAd) -> Mapping[str, float]:
    return parse_limits(ad.short_string("ConcurrencyLimits"))


def _configured_slots(machine: AdvertisedMachine) -> Iterator[ClassAd]:
    shared = ClassAd(machine.ad)
    return (ClassAd(own, shared) for own in machine.heartbeat.slots if "DynamicSlot" not in own)
