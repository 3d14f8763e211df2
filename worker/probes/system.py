"""Describes the machine: its operating system, its processor and speed, and what is free."""

import math
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...shared.system.os_release import this_release

_ADVERTISED_FLAGS = "ssse3 sse4_1 sse4_2 avx avx2 avx512f avx512dq avx512_vnni"
# What each x86-64 level adds to the one before, as /proc/cpuinfo spells it.
_LEVELS = (
    "lm cmov cx8 fpu fxsr mmx syscall sse sse2",
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
)
_BENCHMARK_SECONDS = 0.02
_LENGTH = 4096


def probe_system() -> dict[str, object]:
    uname = os.uname()
    return {
        **this_release(),
        **describe_processor(Path("/proc/cpuinfo").read_text()),
        "UtsnameSysname": uname.sysname,
        "UtsnameNodename": uname.nodename,
        "UtsnameRelease": uname.release,
        "UtsnameVersion": uname.version,
        "UtsnameMachine": uname.machine,
    }


def describe_processor(cpuinfo: str) -> dict[str, object]:
    """What /proc/cpuinfo says of the first core."""
    lines = (line.partition(":") for line in cpuinfo.partition("\n\n")[0].splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    flags = set(fields.get("flags", "").split())
    advertised = filter(flags.__contains__, _ADVERTISED_FLAGS.split())
    found: dict[str, object] = {f"has_{flag}": True for flag in advertised}
    numbers = {"CpuFamily": "cpu family", "CpuModelNumber": "model", "CpuCacheSize": "cache size"}
    for attribute, field in numbers.items():
        if number := re.match(r"\d+", fields.get(field, "")):
            found[attribute] = int(number[0])
    for level, needed in enumerate(_LEVELS, start=1):
        if not flags.issuperset(needed.split()):
            break
        found["Microarch"] = f"x86_64-v{level}"
    return found


def probe_speed() -> dict[str, object]:
    """Benchmark one core. The figures rank machines against each other, and mean nothing more."""
    # Both loops run inside C, so that they time the processor and not the interpreter.
    here, there = tuple(map(float, range(_LENGTH))), (0.5,) * _LENGTH
    data = bytes(range(256)) * _LENGTH
    flops = _best_rate(lambda: math.dist(here, there)) * 3 * _LENGTH  # subtract, square, add
    operations = _best_rate(lambda: zlib.adler32(data)) * 2 * len(data)  # two sums a byte
    return {
        "KFlops": math.ceil(flops / 1e3),
        "Mips": math.ceil(operations / 1e6),
        "LastBenchmark": int(time.time()),
    }


def _best_rate(work: Callable[[], object]) -> float:
    """Calls a second, by the quickest call: the one that other load disturbed least."""
    best = math.inf
    deadline = time.perf_counter() + _BENCHMARK_SECONDS
    while (began := time.perf_counter()) < deadline or best == math.inf:
        work()
        best = min(best, time.perf_counter() - began)
    return 1 / best


class FreeResources(NamedTuple):
    """The disk and memory that are free just now."""

    free_disk_kib: int
    virtual_memory_kib: int  # memory and free swap


def probe_free_resources(execute: Path) -> FreeResources:
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    memory = {name: int(value) for name, value, *_ in lines}
    return FreeResources(
        free_disk_kib=shutil.disk_usage(execute).free // 1024,
        virtual_memory_kib=memory["MemTotal:"] + memory["SwapFree:"],
    )
