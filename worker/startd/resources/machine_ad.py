"""The attributes that all of a machine's slots share, and those that its owner adds."""

import re
import time

from ....shared.classad import Attributes, ClassAd, literal, parse
from ....shared.collector.host_address import host_address
from ....shared.config import Config
from ....shared.config.config import ConfigError
from ....shared.config.setting import Setting, expression
from ....shared.config.settings import policy, pool, transfer
from ....shared.config.settings import startd as settings
from ....shared.config.settings.shell import STARTER_ENABLE_SSH_TO_JOB
from ....shared.job.urls import PLUGIN_LIFETIME
from ....shared.matching.fit import Resources
from ....shared.version import CONDOR_VERSION, VERSION
from ...cron import read_scripts
from ...probes.pythons import probe_pythons
from ...probes.system import FreeResources
from ...probes.transfer_plugins import built_in_schemes

_CONSTANT = {
    "MyType": "Machine",
    "TargetType": "Job",
    "KunturVersion": VERSION,
    "CondorVersion": CONDOR_VERSION,
    "HasFileTransfer": True,
    "HasJobTransferPlugins": True,
    "HasJobStorage": True,
    "HasJobDeferral": True,
    "HasReconnect": True,
    "HasSelfCheckpointTransfers": True,
    "CondorLoadAvg": 0.0,
    "CurrentRank": 0.0,
    "CpuIsBusy": False,
    "CpuBusyTime": 0,
}
# The startd keeps its own state in these, so no setting may stand in for them.
_RESERVED = re.compile(
    r"(?i)Name|Machine|MyType|State|Activity|Cpus|Memory|Disk|Requirements"
    r"|PartitionableSlot|DynamicSlot|SlotID|MachineResources|(Assigned|Available)?GPUs"
)
_POLICY = {name.lower() for name in policy.EXPRESSIONS}
# While these are false and START is constant, there is nothing to watch for.
_TRIGGERS = ("IS_OWNER", "WANT_SUSPEND", "PREEMPT", "KILL")


def literals(values: dict[str, object]) -> Attributes:
    return {name: literal(value) for name, value in values.items()}


def static_attributes(name: str, config: Config, probed: dict[str, object]) -> Attributes:
    """What stays the same until the configuration changes."""
    arch = config[pool.ARCH]
    return literals(
        {
            **_CONSTANT,
            **probed,
            "Machine": name,
            "MyAddress": host_address(name),
            "StartdIpAddr": host_address(name),
            "Arch": arch,
            "OpSys": config[pool.OPSYS],
            "OpSysLegacy": config[pool.OPSYS],
            "CondorPlatform": f"$CondorPlatform: {arch}-{probed['OpSysAndVer']} $",
            "UidDomain": config[pool.UID_DOMAIN],
            "FileSystemDomain": config[pool.FILESYSTEM_DOMAIN],
            "COLLECTOR_HOST_STRING": config[pool.COLLECTOR_HOST],
            "PeriodicCheckpointInterval": config[transfer.PERIODIC_CHECKPOINT_INTERVAL],
            **probe_pythons(config),
            "HasFileTransferPluginMethods": ",".join(built_in_schemes()),
            PLUGIN_LIFETIME: config[transfer.MAX_FILE_TRANSFER_PLUGIN_LIFETIME],
            "HasSshd": config[STARTER_ENABLE_SSH_TO_JOB],
            "DetectedCpus": config[pool.DETECTED_CPUS],
            "DetectedMemory": config[pool.DETECTED_MEMORY],
        }
    )


def measured_attributes(totals: Resources, free: FreeResources, slots: int) -> Attributes:
    """What is brought up to date at intervals."""
    clock = time.localtime()
    return literals(
        {
            "TotalCpus": float(totals["Cpus"]),
            "TotalMemory": totals["Memory"],
            "TotalDisk": totals["Disk"],
            "TotalSlots": slots,
            "TotalVirtualMemory": free.virtual_memory_kib,
            "VirtualMemory": free.virtual_memory_kib,
            "ClockDay": (clock.tm_wday + 1) % 7,
            "ClockMin": clock.tm_hour * 60 + clock.tm_min,
        }
    )


def owners_attributes(config: Config) -> Attributes:
    """The machine's policy, and STARTD_ATTRS."""
    return {
        "Requirements": "START",
        **{name: config[setting] for name, setting in policy.EXPRESSIONS.items()},
        "SlotWeight": "Cpus",
        **_copied(config, ["CpuBusy", *_listed(config)], [""]),
    }


def slot_attributes(config: Config, slot: int, slot_type: int) -> Attributes:
    """What the configuration says of one slot or its type, over `owners_attributes`."""
    prefixes = [f"SLOT{slot}_", f"SLOT_TYPE_{slot_type}_"]
    own = [
        *config[settings.SLOT_STARTD_ATTRS.member(slot)],
        *config[settings.SLOT_TYPE_STARTD_ATTRS.member(slot_type)],
    ]
    return {
        **_disconnected(config, slot),
        **_copied(config, [*policy.EXPRESSIONS, *_listed(config)], prefixes),
        **_copied(config, own, [*prefixes, ""]),
    }


def has_policy(attributes: Attributes) -> bool:
    """Whether these attributes of the owner's can ever move a slot to another state."""
    ad = ClassAd(attributes)
    start, *triggers = (parse(ad.text(name) or "false") for name in ("Start", *_TRIGGERS))
    return start.constant is None or any(each.constant is not False for each in triggers)


def may_be_added(name: str) -> bool:
    """Whether a script or a job may give the ads an attribute of this name."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    return bool(is_plain) and not _RESERVED.fullmatch(name) and name.lower() not in _POLICY


def _disconnected(config: Config, slot: int) -> Attributes:
    idle = f"time() - DaemonStartTime + {config[policy.DISCONNECTED_KEYBOARD_IDLE_BOOST]}"
    connected = {
        "KeyboardIdle": config[policy.SLOTS_CONNECTED_TO_KEYBOARD],
        "ConsoleIdle": config[policy.SLOTS_CONNECTED_TO_CONSOLE],
    }
    return {name: idle for name, last in connected.items() if last is not None and slot > last}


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
            copied[name] = config[Setting(defined[0], expression, f"$({defined[0]})")]
    return copied


def check_policy(config: Config) -> None:
    """Raise ConfigError for a policy or a cron job that a startd would refuse."""
    owners_attributes(config)
    read_scripts(config)
