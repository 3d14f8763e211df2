"""What changes while the machine runs."""

import shutil
from pathlib import Path
from typing import NamedTuple


class Gauges(NamedTuple):
    free_disk_kib: int
    virtual_memory_kib: int  # memory and free swap


def probe_gauges(execute: Path) -> Gauges:
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    memory = {name: int(value) for name, value, *_ in lines}
    return Gauges(
        free_disk_kib=shutil.disk_usage(execute).free // 1024,
        virtual_memory_kib=memory["MemTotal:"] + memory["SwapFree:"],
    )
