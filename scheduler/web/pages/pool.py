"""The overview of the pool with its charts, and the list of its machines."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.classad import ClassAd
from ....shared.client import RefusedError
from ....shared.client.slot_ads import grouped, natural_order, quarantine_lines
from ....shared.job.sweeps import EVERYONE, quarantine_notices
from ....shared.protocol.client.pool import GetWorkerSources
from ....shared.protocol.client.web import STATUS_OF, GetOverview, LoadSample
from ..page_request import PageRequest
from ..rendering import clock, percent

STATES = {
    "busy": "Busy",
    "partly": "Partly busy",
    "free": "Free",
    "owner": "With its owner",
    "draining": "Draining",
    "aside": "Set aside",
}
_DAY_SECONDS = 86400
_SHORT_SECONDS = 600
_SPANS = {"hour": 3600, "day": 86400, "week": 604800}
_MACHINES_AT_A_GLANCE = 8
_MACHINES_PER_PAGE = 100
_USERS_SHOWN = 12


class MachineRow(NamedTuple):
    """One machine in the list, summed from its slots."""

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


class PoolCapacity(NamedTuple):
    """A pool's machines, and their totals."""

    machines: Sequence[MachineRow]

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


def capacity(slots: Iterable[ClassAd]) -> PoolCapacity:
    groups = grouped(slots, lambda slot: slot.string("Machine")).values()
    return PoolCapacity(
        [_machine(each) for each in sorted(groups, key=lambda g: natural_order(g[0]))]
    )


def _machine(slots: Sequence[ClassAd]) -> MachineRow:
    first = slots[0]
    busy = [slot for slot in slots if slot.string("State") in ("Claimed", "Preempting")]
    cores, busy_cores = _sum(slots, "Cpus"), _sum(busy, "Cpus")
    states = {slot.string("State") for slot in slots}
    if any(notice.user == EVERYONE for notice in quarantine_notices(first)):
        state = "aside"
    elif "Drained" in states or first.boolean("Draining"):
        state = "draining"
    elif busy:
        state = "busy" if busy_cores >= cores else "partly"
    else:
        state = "owner" if "Owner" in states else "free"
    return MachineRow(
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
        notes=quarantine_lines([first]),
    )


def _sum(slots: Iterable[ClassAd], name: str) -> int:
    return sum(slot.integer(name) for slot in slots)


class ChartLine(NamedTuple):
    """One line of a chart, as SVG points in a picture that is 100 units wide and high."""

    field: str
    label: str
    points: str
    latest: int


class Chart(NamedTuple):
    """Some numbers over time, with the labels of its axes."""

    lines: list[ChartLine]
    top: int
    times: list[str]  # at its left end, middle and right end


def chart(samples: Sequence[LoadSample], labels: Mapping[str, str]) -> Chart | None:
    """A line for each field in `labels`; None until there are two samples."""
    if len(samples) < 2:
        return None
    begin, length = samples[0].time, samples[-1].time - samples[0].time
    top = _round_up(max(getattr(sample, field) for sample in samples for field in labels))
    lines = []
    for field, label in labels.items():
        points = (
            f"{percent(each.time - begin, length)},{100 - percent(getattr(each, field), top):.2f}"
            for each in samples
        )
        lines.append(ChartLine(field, label, " ".join(points), getattr(samples[-1], field)))
    style = "%a %H:%M" if length > _DAY_SECONDS / 2 else "%T" if length < _SHORT_SECONDS else "%R"
    return Chart(lines, top, [clock(begin + length * part, style) for part in (0, 0.5, 1)])


def _round_up(value: int) -> int:
    """Round up to a number whose half is round too."""
    scale: int = 10 ** (len(str(max(value, 1))) - 1)
    return next(step * scale for step in (2, 4, 6, 8, 10) if step * scale >= value)


def overview(request: PageRequest) -> Response:
    span = request.choice("span", _SPANS, "hour")
    facts = request.schedd.call(GetOverview(_SPANS[span]))
    by_status = sum(map(Counter, facts.counts.values()), Counter[int]())
    return request.show(
        "overview.html",
        pool=capacity(request.schedd.ads("slots")),
        labels=STATES,
        sources=request.schedd.call(GetWorkerSources()),
        shown=_MACHINES_AT_A_GLANCE,
        jobs={state: by_status[status] for state, status in STATUS_OF.items()},
        users=len(facts.counts),
        flocked=sorted(facts.flocked),
        spans=_SPANS,
        span=span,
        load=chart(facts.trend, {"busy": "In use", "cores": "In the pool"}),
        queue=chart(facts.trend, {"running": "Running", "idle": "Idle", "held": "Held"}),
    )


def machines(request: PageRequest) -> Response:
    name, state = request.text("pool"), request.choice("state", STATES)
    try:
        pool = _capacity_of(request, name)
    except RefusedError as error:
        raise HTTPException(502, str(error)) from None
    chosen = [machine for machine in pool.machines if state in ("", machine.state)]
    skip = request.number("skip")
    return request.show(
        "machines.html",
        name=name,
        pool=pool,
        labels=STATES,
        sources=[] if name else request.schedd.call(GetWorkerSources()),
        state=state,
        machines=chosen[skip:][:_MACHINES_PER_PAGE],
        paging=(skip, _MACHINES_PER_PAGE, len(chosen)),
    )


def shares(request: PageRequest) -> Response:
    users = [ad for ad in request.schedd.accounts() if not ad.boolean("IsAccountingGroup")]
    users.sort(key=lambda ad: (-ad.real("WeightedResourcesUsed"), -ad.real("AccumulatedUsage")))
    in_use = sum(ad.real("WeightedResourcesUsed") for ad in users)
    hidden = max(len(users) - _USERS_SHOWN, 0)
    return request.show(
        "parts/shares.html", users=users[:_USERS_SHOWN], hidden=hidden, in_use=in_use
    )


def flocked(request: PageRequest) -> Response:
    name = request.text("pool")
    jobs = request.schedd.call(GetOverview(0)).flocked.get(name, 0)
    try:
        pool, problem = _capacity_of(request, name), ""
    except RefusedError as error:
        pool, problem = PoolCapacity([]), str(error)
    return request.show("parts/flocked.html", name=name, jobs=jobs, pool=pool, problem=problem)


def _capacity_of(request: PageRequest, pool: str) -> PoolCapacity:
    with request.schedd.in_pool(pool) as schedd:
        return capacity(schedd.ads("slots"))
