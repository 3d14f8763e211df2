"""condor_status's views of slots, GPUs, Java, schedds and submitters."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.client.slot_ads import grouped
from ..output.table import Column, duration, table

Slots = Sequence[ClassAd]
_Field = tuple[Column, Callable[[ClassAd], str]]  # a column, and what it shows of a slot

_LOAD: _Field = (
    Column("LoadAv", align=">"),
    lambda slot: f"{slot.real('CondorLoadAvg', slot.real('LoadAvg')):.3f}",
)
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

    table: list[str]
    totals: list[str]

    def lines(self, totals_only: bool = False) -> list[str]:
        heading, *rows = self.table
        return ["", *self.totals] if totals_only else [heading, "", *rows, "", *self.totals]


def _totals_table(
    ads: Slots,
    key: Callable[[ClassAd], str],
    headings: Sequence[str],
    cells: Callable[[Slots], Iterable[object]],
    label_width: int = 14,
) -> list[str]:
    """A row for each value of `key`, and one for all the ads."""
    groups = [*sorted(grouped(ads, key).items()), ("Total", ads)]
    columns = [Column(heading, align=">") for heading in headings]
    rows = [[label, *map(str, cells(group))] for label, group in groups]
    heading, *lines, last = table([Column("", label_width, ">"), *columns], rows)
    return [heading, "", *lines, "", last]


def _slot_table(slots: Slots, fields: Sequence[_Field], ragged: bool = True) -> list[str]:
    rows = [[cell(slot) for _, cell in fields] for slot in slots]
    return list(table([column for column, _ in fields], rows, ragged))


def _text(name: str, width: int = 0, heading: str = "") -> _Field:
    return Column(heading or name, width), lambda slot: slot.string(name)


def _number(name: str, width: int = 0, heading: str = "") -> _Field:
    return Column(heading or name, width, ">"), lambda slot: str(slot.integer(name))


def _age(name: str, now: int, heading: str, width: int = 0) -> _Field:
    return Column(heading, width, ">"), lambda slot: duration(now - slot.integer(name, now))


def _activity_fields(now: int, time_heading: str = " ActvtyTime") -> list[_Field]:
    state = [_text("State", 9), _text("Activity"), _LOAD, _number("Memory", 4, "Mem")]
    return [*state, _age("EnteredCurrentActivity", now, time_heading)]


def default_report(slots: Slots, now: int, wide: bool = False) -> StatusReport:
    fields = [_text("Name", 34 if wide else 18), _text("OpSys", 10), _text("Arch", 6)]
    fields += _activity_fields(now, "ActivityTime" if wide else " ActvtyTime")
    return StatusReport(
        _slot_table(slots, fields), _state_totals(slots, _platform, 0 if wide else 14)
    )


def claimed_report(slots: Slots) -> StatusReport:
    fields = [_text("Name", 15), _text("OpSys", 11), _text("Arch", 6), _LOAD]
    fields += [_text("RemoteUser", 20), _text("ClientMachine", 16)]

    def cells(group: Slots) -> list[object]:
        mean = sum(slot.real("LoadAvg") for slot in group) / len(group)
        return [len(group), _sum(group, "Mips"), _sum(group, "KFlops"), f"  {mean:<10.3f}"]

    headings = ["Machines", "        MIPS", "      KFLOPS", "  AvgLoadAvg"]
    totals = [line.rstrip() for line in _totals_table(slots, _platform, headings, cells)]
    return StatusReport(_slot_table(slots, fields, ragged=False), totals)


def state_report(slots: Slots, now: int) -> StatusReport:
    fields = [
        *(_text("Name", 12), _number("Cpus", 0, "Cpu"), _number("Memory", 5, " Mem"), _LOAD),
        (Column(" KbdIdle", 11, ">"), lambda slot: duration(slot.integer("KeyboardIdle"))),
        *(_text("State", 9), _age("EnteredCurrentState", now, "  StateTime", 12)),
        *(_text("Activity", 0, "Activ"), _age("EnteredCurrentActivity", now, "  ActvtyTime")),
    ]
    totals = _state_totals(slots, lambda slot: slot.string("Activity"), 14, _STATE_VIEW_ORDER)
    return StatusReport(_slot_table(slots, fields), totals)


def server_report(slots: Slots) -> StatusReport:
    numbers = {"Memory": 8, "Disk": 9, "Mips": 7, "KFlops": 9}
    fields = [_text("Name", 13), _text("OpSys", 11), _text("Arch", 6), _LOAD]
    fields += [_number(name, width) for name, width in numbers.items()]

    def cells(group: Slots) -> list[object]:
        in_service = sum(slot.string("State") in ("Claimed", "Unclaimed") for slot in group)
        return [len(group), in_service, *(_sum(group, name) for name in numbers)]

    sums = [name.rjust(11) for name in ("Memory", "Disk", "MIPS", "KFLOPS")]
    headings = ["Machines", "Avail", *sums]
    return StatusReport(
        _slot_table(slots, fields), _totals_table(slots, _platform, headings, cells)
    )


def compact_report(slots: Slots) -> StatusReport:
    numbers = ("Slots", "Cpus", "Gpus", " TotalGb", "FreCpu", " FreeGb ", "CpuLoad")
    columns = [
        *(Column("Machine", 12), Column("Platform", 12)),
        *(Column(heading, align=">") for heading in numbers),
        *(Column("ST"), Column("Jobs/Min", align=">"), Column("MaxSlotGb", align=">")),
    ]
    machines = grouped(slots, lambda slot: slot.string("Machine"))
    rows = [[name, *_machine_cells(group)] for name, group in machines.items()]
    return StatusReport(list(table(columns, rows)), _state_totals(slots, short_platform, 14))


def _machine_cells(slots: Slots) -> list[str]:
    first = slots[0]
    roots = [slot for slot in slots if not slot.boolean("DynamicSlot")] or [first]
    leaves = [slot for slot in slots if not slot.boolean("PartitionableSlot")]
    free = [slot for slot in slots if slot.string("State") in ("Unclaimed", "Owner")]
    # A partitionable slot with nothing left to give says nothing about the machine's state.
    states = {state_letters(slot) for slot in slots if slot.integer("Cpus")}
    starts = f"{_sum(roots, 'RecentJobStarts') / _RECENT_MINUTES:.2f}"
    return [
        short_platform(first),
        f"{len(leaves)} ",
        *(str(first.integer("TotalCpus")), str(first.integer("TotalGPUs"))),
        f"{first.real('TotalMemory') / 1024:.2f}",
        *(str(_sum(free, "Cpus")), f"{_sum(free, 'Memory') / 1024:.2f}"),
        f"{first.real('TotalLoadAvg') / (first.real('TotalCpus') or 1):.2f}",
        states.pop() if len(states) == 1 else "**",
        starts if "RecentJobStarts" in roots[0] else "_       ",
        f"{max(slot.real('Memory') for slot in leaves) / 1024:.2f}" if leaves else "*",
    ]


def state_letters(slot: ClassAd) -> str:
    activity = slot.string("Activity")
    return slot.string("State")[:1] + _ACTIVITY_LETTERS.get(activity, activity[:1].lower())


def _state_totals(
    slots: Slots,
    key: Callable[[ClassAd], str],
    label_width: int,
    order: Sequence[str] = tuple(_STATES),
) -> list[str]:
    def cells(group: Slots) -> list[object]:
        states = [slot.string("State") for slot in group]
        spare = sum(state_letters(slot) == "Bi" for slot in group)
        return [len(group), *map(states.count, order), spare]

    headings = ["Total", *(_STATES[state] for state in order), "BkIdle"]
    return _totals_table(slots, key, headings, cells, label_width)


def _platform(slot: ClassAd) -> str:
    return f"{slot.string('Arch')}/{slot.string('OpSys')}"


def short_platform(slot: ClassAd) -> str:
    system = slot.string("OpSysAndVer") or slot.string("OpSys")
    return f"{slot.string('Arch').replace('X86_64', 'x64')}/{system}"


def _sum(slots: Slots, name: str) -> int:
    return sum(slot.integer(name) for slot in slots)


def java_report(slots: Slots, now: int) -> StatusReport:
    fields = [_text("Name", 18), _text("JavaVendor", 11), _text("JavaVersion", 6, "Ver")]
    fields += _activity_fields(now)
    return StatusReport(_slot_table(slots, fields), _state_totals(slots, _platform, 14))


def gpu_report(slots: Slots) -> StatusReport:
    fields = [
        *(_text("Name"), (Column("ST"), state_letters)),
        *((Column("User"), lambda slot: slot.string("RemoteUser", "_")), _number("GPUs")),
        *((Column("GPU-Memory", align=">"), _gpu_memory), (Column("GPU-Name"), _gpu_names)),
    ]
    return StatusReport(_slot_table(slots, fields), _state_totals(slots, _platform, 14))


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
