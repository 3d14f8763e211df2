"""The attributes that all of a machine's slots share, and those that its owner adds."""

import re
import time

from ...shared.classad import Attributes, literal
from ...shared.config import Config
from ...shared.config.config import ConfigError
from ...shared.config.setting import Setting, expression
from ...shared.config.settings import pool
from ...shared.config.settings import startd as settings
from ...shared.matching.fit import Resources
from ...shared.version import CONDOR_VERSION, VERSION
from ..probes.gauges import Gauges
from .layout import Slot

_CONSTANT = {
    "MyType": "Machine",
    "TargetType": "Job",
    "KunturVersion": VERSION,
    "CondorVersion": CONDOR_VERSION,
    "HasFileTransfer": True,
    "HasFileTransferPluginMethods": "file,http,https",
    "HasJobDeferral": True,
    "HasReconnect": True,
    "MachineResources": "Cpus Memory Disk",
    "CondorLoadAvg": 0.0,
    "CurrentRank": 0.0,
}
# The startd keeps its accounts in these, so no setting may stand in for them.
_RESERVED = re.compile(
    r"(?i)Name|Machine|MyType|State|Activity|Cpus|Memory|Disk|Requirements"
    r"|PartitionableSlot|DynamicSlot|SlotID"
)


def literals(values: dict[str, object]) -> Attributes:
    return {name: literal(value) for name, value in values.items()}


def described(name: str, config: Config, probed: dict[str, object]) -> Attributes:
    """What stays the same until the configuration changes."""
    arch = config[pool.ARCH]
    return literals(
        {
            **_CONSTANT,
            **probed,
            "Machine": name,
            "MyAddress": f"<{name}>",
            "StartdIpAddr": f"<{name}>",
            "Arch": arch,
            "OpSys": config[pool.OPSYS],
            "OpSysLegacy": config[pool.OPSYS],
            "CondorPlatform": f"$CondorPlatform: {arch}-{probed['OpSysAndVer']} $",
            "UidDomain": config[pool.UID_DOMAIN],
            "FileSystemDomain": config[pool.FILESYSTEM_DOMAIN],
            "COLLECTOR_HOST_STRING": config[pool.COLLECTOR_HOST],
            "DetectedCpus": config[pool.DETECTED_CPUS],
            "DetectedMemory": config[pool.DETECTED_MEMORY],
        }
    )


def measured(totals: Resources, gauges: Gauges, job_load: float, slots: int) -> Attributes:
    """What is brought up to date at intervals. `job_load` is the cores that jobs keep busy."""
    clock = time.localtime()
    return literals(
        {
            "TotalCpus": float(totals["Cpus"]),
            "TotalMemory": totals["Memory"],
            "TotalDisk": totals["Disk"],
            "TotalSlots": slots,
            "TotalVirtualMemory": gauges.virtual_memory_kib,
            "VirtualMemory": gauges.virtual_memory_kib,
            "TotalLoadAvg": round(gauges.load, 2),
            "TotalCondorLoadAvg": round(job_load, 2),
            "LoadAvg": round(max(0.0, gauges.load - job_load), 2),
            "ClockDay": (clock.tm_wday + 1) % 7,
            "ClockMin": clock.tm_hour * 60 + clock.tm_min,
        }
    )


def owners_attributes(config: Config) -> Attributes:
    """The machine's policy, and STARTD_ATTRS."""
    return {
        "Requirements": "START",
        "Start": config[settings.START],
        "Rank": config[settings.RANK],
        "MachineMaxVacateTime": config[settings.MACHINE_MAX_VACATE_TIME],
        "MaxJobRetirementTime": config[settings.MAX_JOB_RETIREMENT_TIME],
        "SlotWeight": "Cpus",
        **_copied(config, _listed(config), [""]),
    }


def slot_attributes(config: Config, slot: Slot) -> Attributes:
    """What the configuration says of one slot or its type, over `owners_attributes`."""
    prefixes = [f"SLOT{slot.id}_", f"SLOT_TYPE_{slot.type}_"]
    own = [
        *config[settings.SLOT_STARTD_ATTRS.member(slot.id)],
        *config[settings.SLOT_TYPE_STARTD_ATTRS.member(slot.type)],
    ]
    return {
        **_copied(config, ["Start", *_listed(config)], prefixes),
        **_copied(config, own, [*prefixes, ""]),
    }


def _listed(config: Config) -> list[str]:
    return [*config[settings.STARTD_ATTRS], *config[settings.STARTD_EXPRS]]


def _copied(config: Config, names: list[str], prefixes: list[str]) -> Attributes:
    """Each name's value under the first prefix that has one."""
    copied = {}
    for name in names:
        if _RESERVED.fullmatch(name) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            where = config.source(settings.STARTD_ATTRS.name)
            raise ConfigError(f"STARTD_ATTRS cannot set an attribute named `{name}`", where)
        if defined := [prefix + name for prefix in prefixes if config.lookup(prefix + name)]:
            copied[name] = config[Setting(defined[0], expression, "", "")]
    return copied
