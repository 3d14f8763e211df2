"""Measures how the waiting jobs fit the free slots, and an allocation that is yet to come."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from ....shared.classad import Attributes, ClassAd, literal
from ....shared.collector.machines import AdvertisedMachine
from ....shared.collector.schedds import Demand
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
        self, demand: Mapping[str, Demand], machines: Iterable[AdvertisedMachine]
    ) -> dict[str, IdleJobs]:
        slots = [slot for each in machines for slot in _configured_slots(each)]
        free = {slot.string("Name"): slot for slot in slots if is_available(slot)}
        measured = {}
        for name, waiting in sorted(demand.items(), key=lambda each: each[1].first):
            job = ClassAd(waiting.ad)
            if not objections(job, self._slot):
                room = {at: max(1, room_for(job, ad)) for at, ad in free.items() if fit(job, ad)}
                nodes = sum(count for _, count in waiting.parts) or 1
                measured[name] = IdleJobs(waiting.waiting, room_for(job, self._slot), room, nodes)
            if len(measured) == _MAX_AUTOCLUSTERS:
                break
        return measured

    def _expect(self, attributes: Attributes) -> None:
        self._slot = ClassAd(self._of_new_worker, ClassAd(attributes))
        self.slot = self._slot.attributes()


def _configured_slots(machine: AdvertisedMachine) -> Iterator[ClassAd]:
    shared = ClassAd(machine.ad)
    return (ClassAd(own, shared) for own in machine.heartbeat.slots if "DynamicSlot" not in own)
