"""From slots to a line for each machine."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.job.sweeps import EVERYONE, set_asides
from ..views.slots import grouped, natural_order, set_aside_lines

STATES = {
    "busy": "Busy",
    "partly": "Partly busy",
    "free": "Free",
    "owner": "With its owner",
    "draining": "Draining",
    "aside": "Set aside",
}


class Machine(NamedTuple):
    name: str
    state: str
    platform: str
    jobs: int
    cores: int
    busy_cores: int
    memory: int  # in bytes
    busy_memory: int
    gpus: int
    load: float
    notes: list[str]


class Capacity(NamedTuple):
    machines: Sequence[Machine]

    @property
    def states(self) -> dict[str, int]:
        counts = Counter(machine.state for machine in self.machines)
        return {state: counts[state] for state in STATES}

    @property
    def cores(self) -> int:
        return sum(machine.cores for machine in self.machines)

    @property
    def busy_cores(self) -> int:
        return sum(machine.busy_cores for machine in self.machines)


def capacity(slots: Iterable[ClassAd]) -> Capacity:
    groups = grouped(slots, lambda slot: slot.string("Machine")).values()
    return Capacity([_machine(each) for each in sorted(groups, key=lambda g: natural_order(g[0]))])


def _machine(slots: Sequence[ClassAd]) -> Machine:
    first = slots[0]
    busy = [slot for slot in slots if slot.string("State") in ("Claimed", "Preempting")]
    cores, busy_cores = _sum(slots, "Cpus"), _sum(busy, "Cpus")
    states = {slot.string("State") for slot in slots}
    if any(spell.user == EVERYONE for spell in set_asides(first)):
        state = "aside"
    elif "Drained" in states or first.boolean("Draining"):
        state = "draining"
    elif busy:
        state = "busy" if busy_cores >= cores else "partly"
    else:
        state = "owner" if "Owner" in states else "free"
    return Machine(
        name=first.string("Machine"),
        state=state,
        platform=f"{first.string('OpSysAndVer')} {first.string('Arch')}",
        jobs=len(busy),
        cores=cores,
        busy_cores=busy_cores,
        memory=_sum(slots, "Memory") * 2**20,
        busy_memory=_sum(busy, "Memory") * 2**20,
        gpus=_sum(slots, "GPUs"),
        load=first.real("TotalLoadAvg"),
        notes=set_aside_lines([first]),
    )


def _sum(slots: Iterable[ClassAd], name: str) -> int:
    return sum(slot.integer(name) for slot in slots)
