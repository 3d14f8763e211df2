"""condor_status's views of slots, each a table and then its totals."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.job.sweeps import EVERYONE, set_asides
from ..output.table import Column, duration, table

Slots = Sequence[ClassAd]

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


class Report(NamedTuple):
    table: list[str]
    totals: list[str]

    def lines(self, totals_only: bool = False) -> list[str]:
        heading, *rows = self.table
        return ["", *self.totals] if totals_only else [heading, "", *rows, "", *self.totals]


def natural_order(ad: ClassAd) -> list[list[tuple[str, int, str]]]:
    """By machine and then by name, with slot2 before slot10, and slot1 before slot1_1."""
    return [
        [
            (letters, len(digits), digits)
            for letters, digits in re.findall(r"([^0-9]*)0*([0-9]*)", text.replace("@", " "))
        ]
        for text in (ad.string("Machine"), ad.string("Name"))
    ]


def grouped(ads: Iterable[ClassAd], key: Callable[[ClassAd], str]) -> dict[str, list[ClassAd]]:
    groups: dict[str, list[ClassAd]] = {}
    for ad in ads:
        groups.setdefault(key(ad), []).append(ad)
    return groups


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


def default_report(slots: Slots, now: int, wide: bool = False) -> Report:
    columns = [
        Column("Name", 34 if wide else 18),
        *(Column("OpSys", 10), Column("Arch", 6), Column("State", 9), Column("Activity")),
        *(Column("LoadAv", align=">"), Column("Mem", 4, ">")),
        Column("ActivityTime" if wide else " ActvtyTime", align=">"),
    ]
    rows = [
        [
            *map(slot.string, ("Name", "OpSys", "Arch", "State", "Activity")),
            *(load(slot), str(slot.integer("Memory"))),
            since(slot, "EnteredCurrentActivity", now),
        ]
        for slot in slots
    ]
    return Report(list(table(columns, rows)), state_totals(slots, platform, 0 if wide else 14))


def set_aside_lines(slots: Slots) -> list[str]:
    machines = {slot.string("Machine"): slot for slot in slots}
    return [
        f"{machine} is set aside for {'everyone' if user == EVERYONE else user} "
        f"until {time.strftime('%m/%d %H:%M:%S', time.localtime(until))}: {reason}"
        for machine, slot in machines.items()
        for user, until, reason in set_asides(slot)
    ]


def claimed_report(slots: Slots) -> Report:
    columns = [
        *(Column("Name", 15), Column("OpSys", 11), Column("Arch", 6), Column("LoadAv", align=">")),
        *(Column("RemoteUser", 20), Column("ClientMachine", 16)),
    ]
    rows = [
        [
            *map(slot.string, ("Name", "OpSys", "Arch")),
            load(slot),
            *map(slot.string, ("RemoteUser", "ClientMachine")),
        ]
        for slot in slots
    ]

    def cells(group: Slots) -> list[object]:
        mean = sum(slot.real("LoadAvg") for slot in group) / len(group)
        return [len(group), _sum(group, "Mips"), _sum(group, "KFlops"), f"  {mean:<10.3f}"]

    headings = ["Machines", "        MIPS", "      KFLOPS", "  AvgLoadAvg"]
    totals = [line.rstrip() for line in _totals_table(slots, platform, headings, cells)]
    return Report(list(table(columns, rows, ragged=False)), totals)


def state_report(slots: Slots, now: int) -> Report:
    columns = [
        *(Column("Name", 12), Column("Cpu", align=">"), Column(" Mem", 5, ">")),
        *(Column("LoadAv", align=">"), Column(" KbdIdle", 11, ">"), Column("State", 9)),
        *(Column("  StateTime", 12, ">"), Column("Activ"), Column("  ActvtyTime", align=">")),
    ]
    rows = [
        [
            *(slot.string("Name"), str(slot.integer("Cpus")), str(slot.integer("Memory"))),
            *(load(slot), duration(slot.integer("KeyboardIdle"))),
            *(slot.string("State"), since(slot, "EnteredCurrentState", now)),
            *(slot.string("Activity"), since(slot, "EnteredCurrentActivity", now)),
        ]
        for slot in slots
    ]
    totals = state_totals(slots, lambda slot: slot.string("Activity"), 14, _STATE_VIEW_ORDER)
    return Report(list(table(columns, rows)), totals)


def server_report(slots: Slots) -> Report:
    numbers = {"Memory": 8, "Disk": 9, "Mips": 7, "KFlops": 9}
    columns = [
        *(Column("Name", 13), Column("OpSys", 11), Column("Arch", 6), Column("LoadAv", align=">")),
        *(Column(name, width, ">") for name, width in numbers.items()),
    ]
    rows = [
        [
            *map(slot.string, ("Name", "OpSys", "Arch")),
            load(slot),
            *(str(slot.integer(name)) for name in numbers),
        ]
        for slot in slots
    ]

    def cells(group: Slots) -> list[object]:
        in_service = sum(slot.string("State") in ("Claimed", "Unclaimed") for slot in group)
        return [len(group), in_service, *(_sum(group, name) for name in numbers)]

    headings = [
        "Machines",
        "Avail",
        *(name.rjust(11) for name in ("Memory", "Disk", "MIPS", "KFLOPS")),
    ]
    return Report(list(table(columns, rows)), _totals_table(slots, platform, headings, cells))


def compact_report(slots: Slots) -> Report:
    numbers = ("Slots", "Cpus", "Gpus", " TotalGb", "FreCpu", " FreeGb ", "CpuLoad")
    columns = [
        *(Column("Machine", 12), Column("Platform", 12)),
        *(Column(heading, align=">") for heading in numbers),
        *(Column("ST"), Column("Jobs/Min", align=">"), Column("MaxSlotGb", align=">")),
    ]
    machines = grouped(slots, lambda slot: slot.string("Machine"))
    rows = [[name, *_machine_cells(group)] for name, group in machines.items()]
    return Report(list(table(columns, rows)), state_totals(slots, _short_platform, 14))


def _machine_cells(slots: Slots) -> list[str]:
    first = slots[0]
    roots = [slot for slot in slots if not slot.boolean("DynamicSlot")] or [first]
    leaves = [slot for slot in slots if not slot.boolean("PartitionableSlot")]
    free = [slot for slot in slots if slot.string("State") in ("Unclaimed", "Owner")]
    # A partitionable slot with nothing left to give says nothing about the machine's state.
    states = {state_letters(slot) for slot in slots if slot.integer("Cpus")}
    starts = f"{_sum(roots, 'RecentJobStarts') / _RECENT_MINUTES:.2f}"
    return [
        _short_platform(first),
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


def state_totals(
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


def platform(slot: ClassAd) -> str:
    return f"{slot.string('Arch')}/{slot.string('OpSys')}"


def _short_platform(slot: ClassAd) -> str:
    system = slot.string("OpSysAndVer") or slot.string("OpSys")
    return f"{slot.string('Arch').replace('X86_64', 'x64')}/{system}"


def load(slot: ClassAd) -> str:
    return f"{slot.real('CondorLoadAvg', slot.real('LoadAvg')):.3f}"


def since(slot: ClassAd, name: str, now: int) -> str:
    return duration(now - slot.integer(name, now))


def _sum(slots: Slots, name: str) -> int:
    return sum(slot.integer(name) for slot in slots)
