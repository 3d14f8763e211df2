"""condor_status's views of what machines have: GPUs and Java."""

from ...shared.classad import ClassAd
from ..output.table import Column, table
from .slots import Report, Slots, load, platform, since, state_letters, state_totals


def java_report(slots: Slots, now: int) -> Report:
    columns = [
        *(Column("Name", 18), Column("JavaVendor", 11), Column("Ver", 6), Column("State", 9)),
        *(Column("Activity"), Column("LoadAv", align=">"), Column("Mem", 4, ">")),
        Column(" ActvtyTime", align=">"),
    ]
    rows = [
        [
            *map(slot.string, ("Name", "JavaVendor", "JavaVersion", "State", "Activity")),
            *(load(slot), str(slot.integer("Memory"))),
            since(slot, "EnteredCurrentActivity", now),
        ]
        for slot in slots
    ]
    return Report(list(table(columns, rows)), state_totals(slots, platform, 14))


def gpu_report(slots: Slots) -> Report:
    columns = [
        *(Column("Name"), Column("ST"), Column("User"), Column("GPUs", align=">")),
        *(Column("GPU-Memory", align=">"), Column("GPU-Name")),
    ]
    rows = [
        [
            *(slot.string("Name"), state_letters(slot), slot.string("RemoteUser", "_")),
            *(str(slot.integer("GPUs")), _memory(slot), _names(slot)),
        ]
        for slot in slots
    ]
    return Report(list(table(columns, rows)), state_totals(slots, platform, 14))


def _memory(slot: ClassAd) -> str:
    mebibytes = slot.real("GPUs_GlobalMemoryMb")
    return f"{mebibytes / 1024:.1f} GB" if mebibytes else "_"


def _names(slot: ClassAd) -> str:
    listed = slot.evaluate("AvailableGPUs")
    gpus = [gpu for gpu in listed if isinstance(gpu, ClassAd)] if isinstance(listed, list) else []
    names = filter(None, (gpu.string("DeviceName") for gpu in gpus))
    return slot.string("GPUs_DeviceName") or ",".join(names) or "*"
