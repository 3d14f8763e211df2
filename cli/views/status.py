"""condor_status's views of slots, GPUs, Java, schedds and submitters."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeVar

from ...shared.classad import ClassAd
from ...shared.classad.table import AdTable
from ...shared.client.slot_ads import grouped
from ...shared.job.sweeps import SET_ASIDE
from ..output.table import Column, duration, table

Fact = TypeVar("Fact")
_Field = tuple[Column, Callable[[AdTable], Iterable[str]]]  # a column, and its cells

# The attributes that all views read, and those that each reads besides.
_COMMON = f"OpSys Arch State Activity Memory LoadAvg CondorLoadAvg {SET_ASIDE}"
_PROJECTIONS = {
    "": "EnteredCurrentActivity",
    **dict.fromkeys(("-claimed", "-run"), "RemoteUser ClientMachine Mips KFlops"),
    "-state": "Cpus KeyboardIdle EnteredCurrentState EnteredCurrentActivity",
    "-server": "Disk Mips KFlops",
    "-java": "JavaVendor JavaVersion EnteredCurrentActivity",
    "-gpus": "RemoteUser GPUs GPUs_GlobalMemoryMb GPUs_DeviceName AvailableGPUs",
    "-compact": "OpSysAndVer DynamicSlot PartitionableSlot Cpus RecentJobStarts "
    "TotalCpus TotalGPUs TotalMemory TotalLoadAvg",
}
_STATES = {
    "Owner": "Owner",
    "Claimed": "Claimed",
    "Unclaimed": "Unclaimed",
    "Matched": "Matched",
    "Preempting": "Preempting",
    "Drained": " Drain",
    "Backfill": "Backfill",
}
_STATE_VIEW_ORDER = (
    "Owner",
    "Unclaimed",
    "Claimed",
    "Preempting",
    "Matched",
    "Drained",
    "Backfill",
)
_ACTIVITY_LETTERS = {"Benchmarking": "e"}  # the others go by their first letter
_RECENT_MINUTES = 20  # the span of RecentJobStarts
_COUNTS = ("RunningJobs", "IdleJobs", "HeldJobs")


class StatusReport(NamedTuple):
    """One view of condor_status: the lines of its table, and those of its totals."""

    table: Iterable[str]  # made only if it is read
    totals: list[str]

    def lines(self, totals_only: bool = False) -> list[str]:
        if totals_only:
            return ["", *self.totals]
        heading, *rows = self.table
        return [heading, "", *rows, "", *self.totals]


def projection(view: str) -> list[str]:
    """The attributes that the view with this option reads of slots, besides their names."""
    return f"{_COMMON} {_PROJECTIONS.get(view, '')}".split()


def _by_label(labels: Iterable[str], facts: Iterable[Fact]) -> dict[str, list[Fact]]:
    groups: dict[str, list[Fact]] = {}
    for label, fact in zip(labels, facts, strict=True):
        groups.setdefault(label, []).append(fact)
    return groups


def _totals_table(
    labels: Iterable[str],
    facts: Iterable[Fact],
    headings: Sequence[str],
    cells: Callable[[list[Fact]], Iterable[object]],
    label_width: int = 14,
) -> list[str]:
    """A row for each label, and one for all. Each slot has a label, and a fact for `cells`."""
    every = list(facts)
    groups = [*sorted(_by_label(labels, every).items()), ("Total", every)]
    columns = [Column(heading, align=">") for heading in headings]
    rows = [[label, *map(str, cells(group))] for label, group in groups]
    heading, *lines, last = table([Column("", label_width, ">"), *columns], rows)
    return [heading, "", *lines, "", last]


def _slot_table(slots: AdTable, fields: Sequence[_Field], ragged: bool = True) -> Iterator[str]:
    rows = list(zip(*(cells(slots) for _, cells in fields), strict=True))
    yield from table([column for column, _ in fields], rows, ragged)


def _field(column: Column, show: Callable[[ClassAd], str], *reads: str) -> _Field:
    return column, lambda slots: slots.map(show, *reads)


def _text(name: str, width: int = 0, heading: str = "") -> _Field:
    return Column(heading or name, width), lambda slots: slots.strings(name)


def _number(name: str, width: int = 0, heading: str = "") -> _Field:
    return _field(Column(heading or name, width, ">"), lambda slot: str(slot.integer(name)), name)


def _age(name: str, now: int, heading: str, width: int = 0) -> _Field:
    column = Column(heading, width, ">")
    return _field(column, lambda slot: duration(now - slot.integer(name, now)), name)


def _integers(slots: AdTable, name: str) -> Iterator[int]:
    return slots.map(lambda slot: slot.integer(name), name)


_LOAD = _field(
    Column("LoadAv", align=">"),
    lambda slot: f"{slot.real('CondorLoadAvg', slot.real('LoadAvg')):.3f}",
    *("CondorLoadAvg", "LoadAvg"),
)


def _activity_fields(now: int, time_heading: str = " ActvtyTime") -> list[_Field]:
    state = [_text("State", 9), _text("Activity"), _LOAD, _number("Memory", 4, "Mem")]
    return [*state, _age("EnteredCurrentActivity", now, time_heading)]


def default_report(slots: AdTable, now: int, wide: bool = False) -> StatusReport:
    fields = [_text("Name", 34 if wide else 18), _text("OpSys", 10), _text("Arch", 6)]
    fields += _activity_fields(now, "ActivityTime" if wide else " ActvtyTime")
    totals = _state_totals(slots, _platforms(slots), 0 if wide else 14)
    return StatusReport(_slot_table(slots, fields), totals)


def claimed_report(slots: AdTable) -> StatusReport:
    fields = [_text("Name", 15), _text("OpSys", 11), _text("Arch", 6), _LOAD]
    fields += [_text("RemoteUser", 20), _text("ClientMachine", 16)]

    def cells(group: list[tuple[int, int, float]]) -> list[object]:
        mips, kflops, load = map(sum, zip(*group, strict=True))
        return [len(group), mips, kflops, f"  {load / len(group):<10.3f}"]

    loads = slots.map(lambda slot: slot.real("LoadAvg"), "LoadAvg")
    facts = zip(_integers(slots, "Mips"), _integers(slots, "KFlops"), loads, strict=True)
    headings = ["Machines", "        MIPS", "      KFLOPS", "  AvgLoadAvg"]
    totals = [line.rstrip() for line in _totals_table(_platforms(slots), facts, headings, cells)]
    return StatusReport(_slot_table(slots, fields, ragged=False), totals)


def state_report(slots: AdTable, now: int) -> StatusReport:
    keyboard = Column(" KbdIdle", 11, ">")
    fields = [
        *(_text("Name", 12), _number("Cpus", 0, "Cpu"), _number("Memory", 5, " Mem"), _LOAD),
        _field(keyboard, lambda slot: duration(slot.integer("KeyboardIdle")), "KeyboardIdle"),
        *(_text("State", 9), _age("EnteredCurrentState", now, "  StateTime", 12)),
        *(_text("Activity", 0, "Activ"), _age("EnteredCurrentActivity", now, "  ActvtyTime")),
    ]
    totals = _state_totals(slots, slots.strings("Activity"), 14, _STATE_VIEW_ORDER)
    return StatusReport(_slot_table(slots, fields), totals)


def server_report(slots: AdTable) -> StatusReport:
    numbers = {"Memory": 8, "Disk": 9, "Mips": 7, "KFlops": 9}
    fields = [_text("Name", 13), _text("OpSys", 11), _text("Arch", 6), _LOAD]
    fields += [_number(name, width) for name, width in numbers.items()]

    def cells(group: list[tuple[int, ...]]) -> list[object]:
        return [len(group), *map(sum, zip(*group, strict=True))]

    in_service = (int(state in ("Claimed", "Unclaimed")) for state in slots.strings("State"))
    facts = zip(in_service, *(_integers(slots, name) for name in numbers), strict=True)
    sums = [name.rjust(11) for name in ("Memory", "Disk", "MIPS", "KFLOPS")]
    totals = _totals_table(_platforms(slots), facts, ["Machines", "Avail", *sums], cells)
    return StatusReport(_slot_table(slots, fields), totals)


class _SlotPart(NamedTuple):
    """What one slot adds to its machine's line."""

    is_dynamic: bool
    is_partitionable: bool
    is_free: bool
    letters: str
    cores: int
    memory: int
    exact_memory: float
    starts: int | None


def _slot_part(slot: ClassAd) -> _SlotPart:
    return _SlotPart(
        slot.boolean("DynamicSlot"),
        slot.boolean("PartitionableSlot"),
        slot.string("State") in ("Unclaimed", "Owner"),
        state_letters(slot),
        slot.integer("Cpus"),
        slot.integer("Memory"),
        slot.real("Memory"),
        slot.integer("RecentJobStarts") if "RecentJobStarts" in slot else None,
    )


def compact_report(slots: AdTable) -> StatusReport:
    platforms = slots.map(short_platform, "Arch", "OpSys", "OpSysAndVer")
    return StatusReport(_machine_table(slots), _state_totals(slots, platforms, 14))


def _machine_table(slots: AdTable) -> Iterator[str]:
    numbers = ("Slots", "Cpus", "Gpus", " TotalGb", "FreCpu", " FreeGb ", "CpuLoad")
    columns = [
        *(Column("Machine", 12), Column("Platform", 12)),
        *(Column(heading, align=">") for heading in numbers),
        *(Column("ST"), Column("Jobs/Min", align=">"), Column("MaxSlotGb", align=">")),
    ]
    reads = "DynamicSlot PartitionableSlot State Activity Cpus Memory RecentJobStarts"
    parts = list(slots.map(_slot_part, *reads.split()))
    machines = _by_label(slots.strings("Machine"), range(len(slots)))
    firsts = slots.rows([numbers[0] for numbers in machines.values()]).ads()
    rows = [
        [name, *_machine_cells(first, [parts[number] for number in numbers])]
        for (name, numbers), first in zip(machines.items(), firsts, strict=True)
    ]
    yield from table(columns, rows)


def _machine_cells(first: ClassAd, slots: list[_SlotPart]) -> list[str]:
    roots = [slot for slot in slots if not slot.is_dynamic] or slots[:1]
    leaves = [slot for slot in slots if not slot.is_partitionable]
    free = [slot for slot in slots if slot.is_free]
    # A partitionable slot with nothing left to give says nothing about the machine's state.
    states = {slot.letters for slot in slots if slot.cores}
    starts = f"{sum(slot.starts or 0 for slot in roots) / _RECENT_MINUTES:.2f}"
    return [
        short_platform(first),
        f"{len(leaves)} ",
        *(str(first.integer("TotalCpus")), str(first.integer("TotalGPUs"))),
        f"{first.real('TotalMemory') / 1024:.2f}",
        str(sum(slot.cores for slot in free)),
        f"{sum(slot.memory for slot in free) / 1024:.2f}",
        f"{first.real('TotalLoadAvg') / (first.real('TotalCpus') or 1):.2f}",
        states.pop() if len(states) == 1 else "**",
        "_       " if roots[0].starts is None else starts,
        f"{max(slot.exact_memory for slot in leaves) / 1024:.2f}" if leaves else "*",
    ]


def state_letters(slot: ClassAd) -> str:
    activity = slot.string("Activity")
    return slot.string("State")[:1] + _ACTIVITY_LETTERS.get(activity, activity[:1].lower())


def _state_totals(
    slots: AdTable,
    labels: Iterable[str],
    label_width: int,
    order: Sequence[str] = tuple(_STATES),
) -> list[str]:
    def cells(group: list[tuple[str, str]]) -> list[object]:
        states, letters = (Counter(map(itemgetter(place), group)) for place in (0, 1))
        return [len(group), *(states[state] for state in order), letters["Bi"]]

    facts = slots.map(lambda slot: (slot.string("State"), state_letters(slot)), "State", "Activity")
    headings = ["Total", *(_STATES[state] for state in order), "BkIdle"]
    return _totals_table(labels, facts, headings, cells, label_width)


def _platforms(slots: AdTable) -> Iterator[str]:
    return slots.map(lambda slot: f"{slot.string('Arch')}/{slot.string('OpSys')}", "Arch", "OpSys")


def short_platform(slot: ClassAd) -> str:
    system = slot.string("OpSysAndVer") or slot.string("OpSys")
    return f"{slot.string('Arch').replace('X86_64', 'x64')}/{system}"


def java_report(slots: AdTable, now: int) -> StatusReport:
    fields = [_text("Name", 18), _text("JavaVendor", 11), _text("JavaVersion", 6, "Ver")]
    fields += _activity_fields(now)
    return StatusReport(_slot_table(slots, fields), _state_totals(slots, _platforms(slots), 14))


def gpu_report(slots: AdTable) -> StatusReport:
    fields = [
        _text("Name"),
        _field(Column("ST"), state_letters, "State", "Activity"),
        _field(Column("User"), lambda slot: slot.string("RemoteUser", "_"), "RemoteUser"),
        _number("GPUs"),
        _field(Column("GPU-Memory", align=">"), _gpu_memory, "GPUs_GlobalMemoryMb"),
        _field(Column("GPU-Name"), _gpu_names, "GPUs_DeviceName", "AvailableGPUs"),
    ]
    return StatusReport(_slot_table(slots, fields), _state_totals(slots, _platforms(slots), 14))


def _gpu_memory(slot: ClassAd) -> str:
    mebibytes = slot.real("GPUs_GlobalMemoryMb")
    return f"{mebibytes / 1024:.1f} GB" if mebibytes else "_"


def _gpu_names(slot: ClassAd) -> str:
    listed = slot.evaluate("AvailableGPUs")
    gpus = [gpu for gpu in listed if isinstance(gpu, ClassAd)] if isinstance(listed, list) else []
    names = filter(None, (gpu.string("DeviceName") for gpu in gpus))
    return slot.string("GPUs_DeviceName") or ",".join(names) or "*"


def schedd_report(schedds: Sequence[ClassAd]) -> StatusReport:
    names = [f"Total{name}" for name in _COUNTS]
    headings = "".join(f"{name:>19}" for name in names)
    sums = "".join(f"{sum(ad.integer(name) for ad in schedds):19}" for name in names)
    totals = [" " * 13 + headings, "", " " * 14, f"{'Total':>14}{sums[1:]}"]
    return StatusReport(_job_counts(schedds, names), totals)


def submitter_report(submitters: Sequence[ClassAd]) -> StatusReport:
    groups = [*sorted(grouped(submitters, lambda ad: ad.string("Name")).items())]
    groups.append(("Total", list(submitters)))
    width = max(len(label) for label, _ in groups)
    *rows, last = (
        label.rjust(width)
        + "".join(f"{sum(ad.integer(name) for ad in ads):11}" for name in _COUNTS)
        for label, ads in groups
    )
    totals = [" " * width + "".join(name.rjust(11) for name in _COUNTS), "", *rows, "", last]
    return StatusReport(_job_counts(submitters, _COUNTS), totals)


def _job_counts(ads: Sequence[ClassAd], names: Sequence[str]) -> list[str]:
    columns = [Column("Name", 15), Column("Machine", 12)]
    columns += [Column(name.rjust(10), align=">") for name in _COUNTS]
    rows = [
        [ad.string("Name"), ad.string("Machine"), *(str(ad.integer(name)) for name in names)]
        for ad in ads
    ]
    return list(table(columns, rows))
