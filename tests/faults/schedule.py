"""Which faults there are, which of them a seed picks, and which may overlap."""

import random
import re
from collections.abc import Callable
from typing import NamedTuple

from . import injuries, moments
from .testbed import FAR_WORKER, WORKERS

_DAEMONS = ("schedd", "shadow", "negotiator", "redis", "rabbitmq")
_STARTDS = tuple(f"startd {worker}" for worker in WORKERS)
_AGENTS = ("agent shadow", *(f"agent {worker}" for worker in WORKERS))
_FAR_STARTD = f"startd {FAR_WORKER}"
_EVERYTHING = frozenset({*_DAEMONS, *WORKERS, "master", "agent shadow", "submit", "queue"})


class Fault(NamedTuple):
    injury: Callable
    victim: str
    moment: Callable = moments.at_any_time

    def __str__(self):
        when = "" if self.moment is moments.at_any_time else self.moment.__name__
        return f"{self.injury.__name__} {self.victim} {when}".replace("_", " ").strip()

    @property
    def worker(self):
        return next((worker for worker in WORKERS if worker in self.victim), None)

    @property
    def is_on_a_process(self):
        on_processes = (injuries.kill, injuries.kill_master, injuries.freeze, injuries.hang)
        return self.injury in (*on_processes, injuries.starve)

    @property
    def ends_jobs(self):
        """Whether it takes the processes of its worker's jobs with it; without a worker, of all."""
        kills_agent = self.injury is injuries.kill and self.victim == f"agent {self.worker}"
        return kills_agent or self.injury in (injuries.kill_worker, injuries.cut_power)

    @property
    def restarts_inputs(self):
        """An attempt that has no process yet ends with its startd."""
        return self.injury is injuries.kill and self.victim == _FAR_STARTD

    @property
    def needs(self):
        """What no other fault may touch meanwhile."""
        if self.injury in (injuries.kill_master, injuries.cut_power):
            return _EVERYTHING
        if self.injury is injuries.fill_home:
            return frozenset({"queue", "redis", "rabbitmq", "master"})
        needs = {self.worker or self.victim}
        if (
            self.moment is moments.during_a_transfer
            or self.injury is injuries.cut_off_past_the_lease
        ):
            needs |= {FAR_WORKER, "submit", "queue"}
        if self.moment is moments.during_a_commit:
            needs.add("agent shadow")
        return frozenset(needs)

    @property
    def weight(self):
        """Those that take long come seldom."""
        slow = (injuries.hang, injuries.kill_master, injuries.raise_alarm)
        if self.injury in (injuries.cut_power, injuries.fill_home, injuries.submit):
            return 6
        if self.injury in slow or (self.injury, self.victim) == (injuries.kill, "rabbitmq"):
            return 1
        return 8 if self.moment is moments.at_any_time else 3


# Every injury, victim and moment is here at least once. Each run begins with these.
ESSENTIAL = (
    Fault(injuries.submit, "odd jobs"),
    Fault(injuries.hang, "startd worker3"),
    Fault(injuries.kill, "rabbitmq", moments.during_a_transfer),
    Fault(injuries.kill, "schedd", moments.during_a_submit),
    Fault(injuries.kill, "shadow", moments.during_a_commit),
    Fault(injuries.kill, "redis", moments.during_a_submit),
    Fault(injuries.kill, "negotiator"),
    Fault(injuries.kill, "startd worker2"),
    Fault(injuries.kill, "agent worker3"),
    Fault(injuries.kill, "agent shadow", moments.during_a_commit),
    Fault(injuries.kill, "shadow", moments.during_a_transfer),
    Fault(injuries.freeze, "schedd", moments.during_a_commit),
    Fault(injuries.freeze, "shadow"),
    Fault(injuries.freeze, "negotiator"),
    Fault(injuries.freeze, "redis"),
    Fault(injuries.freeze, "rabbitmq"),
    Fault(injuries.freeze, "agent worker2"),
    Fault(injuries.freeze, "master"),
    Fault(injuries.cut_off, FAR_WORKER),
    Fault(injuries.cut_off_past_the_lease, FAR_WORKER),
    Fault(injuries.kill_worker, "worker2"),
    Fault(injuries.fill, "submit"),
    Fault(injuries.fill, "queue"),
    Fault(injuries.fill, "worker3"),
    Fault(injuries.fill_home, ""),
    Fault(injuries.raise_alarm, "rabbitmq"),
    Fault(injuries.starve, "shadow", moments.during_a_transfer),
    Fault(injuries.starve, "agent worker2"),
    Fault(injuries.remove_many, "jobs"),
    Fault(injuries.kill_master, "master"),
    Fault(injuries.cut_power, ""),
)


def _repeatable():
    for injury in (injuries.kill, injuries.freeze):
        yield from (Fault(injury, victim) for victim in (*_DAEMONS, *_STARTDS, *_AGENTS))
        for victim in (*_DAEMONS, _FAR_STARTD, "agent shadow"):
            yield Fault(injury, victim, moments.during_a_submit)
            yield Fault(injury, victim, moments.during_a_transfer)
            yield Fault(injury, victim, moments.during_a_commit)
    yield from (Fault(injuries.hang, victim) for victim in (*_DAEMONS, _STARTDS[1]))
    for victim in ("schedd", "shadow", "negotiator", "redis", _STARTDS[2], *_AGENTS[:2]):
        yield Fault(injuries.starve, victim)
    for victim in ("shadow", "agent shadow", _FAR_STARTD, f"agent {FAR_WORKER}"):
        yield Fault(injuries.starve, victim, moments.during_a_transfer)
    yield from (Fault(injuries.kill_worker, worker) for worker in WORKERS)
    yield from (Fault(injuries.fill, disk) for disk in ("submit", "queue", *WORKERS))
    yield Fault(injuries.cut_off, FAR_WORKER)
    yield Fault(injuries.cut_off, FAR_WORKER, moments.during_a_transfer)
    yield Fault(injuries.cut_off_past_the_lease, FAR_WORKER)
    yield Fault(injuries.raise_alarm, "rabbitmq")
    yield Fault(injuries.freeze, "master")
    yield Fault(injuries.kill_master, "master")
    yield Fault(injuries.cut_power, "")
    yield Fault(injuries.fill_home, "")
    yield Fault(injuries.submit, "odd jobs")


def choose(seed, count, pattern=""):
    essential, more = (
        [fault for fault in faults if re.search(pattern, str(fault))]
        for faults in (ESSENTIAL, _repeatable())
    )
    weights = [fault.weight for fault in more]
    extra = random.Random(seed).choices(more, weights, k=count) if more else []
    return [*essential, *extra][:count]


def next_to_start(waiting, under_way):
    """The index of the first that collides with none under way; nothing passes a master's end."""
    taken = frozenset().union(*(fault.needs for fault in under_way))
    for index, fault in enumerate(waiting):
        if fault.needs == _EVERYTHING:
            return None if under_way else index
        if taken.isdisjoint(fault.needs) and taken != _EVERYTHING:
            return index
    return None
