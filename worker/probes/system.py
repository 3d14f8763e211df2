"""What the machine is: its operating system and its processor."""

import os
import re
from pathlib import Path

from ...shared.os_release import this_release

_ADVERTISED_FLAGS = (
    "ssse3",
    "sse4_1",
    "sse4_2",
    "avx",
    "avx2",
    "avx512f",
    "avx512dq",
    "avx512_vnni",
)
# What each x86-64 level adds to the one before, as /proc/cpuinfo spells it.
_LEVELS = (
    "lm cmov cx8 fpu fxsr mmx syscall sse sse2",
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
)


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
    found: dict[str, object] = {f"has_{flag}": True for flag in _ADVERTISED_FLAGS if flag in flags}
    numbers = {"CpuFamily": "cpu family", "CpuModelNumber": "model", "CpuCacheSize": "cache size"}
    for attribute, field in numbers.items():
        if number := re.match(r"\d+", fields.get(field, "")):
            found[attribute] = int(number[0])
    for level, needed in enumerate(_LEVELS, start=1):
        if not flags.issuperset(needed.split()):
            break
        found["Microarch"] = f"x86_64-v{level}"
    return found
