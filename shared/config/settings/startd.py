"""Settings of the startd: slots, cron scripts, GPUs and custom resources."""

import re
from typing import NamedTuple

from ...job.arguments import parse_delimited, parse_quoted
from ...quoting import QuotingError, split_plain, split_quoted
from ..setting import (
    Setting,
    at_least,
    boolean,
    duration,
    integer,
    one_of,
    optional,
    path,
    real_duration,
    text,
    words,
)

MAX_DEVICES = 256
_VARIABLE = re.compile(r"\s*([A-Za-z_]\w*)(?:=/([^/]*)/([^/]*)/)?[\s,]*", re.ASCII)


def arguments(value: str) -> list[str]:
    """In either notation of a submit description."""
    try:
        return split_quoted(_unquoted(value)) if value.startswith('"') else split_plain(value)
    except QuotingError as error:
        raise ValueError(str(error)) from None


def environment(value: str) -> dict[str, str]:
    try:
        return parse_quoted(_unquoted(value)) if value.startswith('"') else parse_delimited(value)
    except QuotingError as error:
        raise ValueError(str(error)) from None


def _unquoted(value: str) -> str:
    if not re.fullmatch(r'"(?:[^"]|"")*+"', value):
        raise ValueError("expected a closing double quote at the end, and any other doubled")
    return value[1:-1].replace('""', '"')


def name(value: str) -> str:
    if not re.fullmatch(r"([A-Za-z_]\w*)?", value, re.ASCII):
        raise ValueError("expected letters, digits and underscores")
    return value


def names(value: str) -> list[str]:
    return list(map(name, words(value)))


def numbers(value: str) -> list[int]:
    return list(map(integer, words(value)))


class DeviceVariable(NamedTuple):
    """A variable that lists a job's devices, with `pattern` replaced in each id."""

    name: str
    pattern: str = ""
    replacement: str = ""


def count_or_ids(value: str) -> int | list[str]:
    """A count, or the ids of devices."""
    try:
        count = integer(value)
    except ValueError:
        ids = words(value.strip('"'))
        if not all(re.fullmatch(r"[\w./:@-]{1,100}", each, re.ASCII) for each in ids):
            raise ValueError("expected a count, or ids such as `GPU-1a2b, GPU-3c4d`") from None
        if len(ids) > MAX_DEVICES:
            raise ValueError(f"expected at most {MAX_DEVICES} ids") from None
        return ids
    if count < 0:
        raise ValueError("expected a count of at least 0")
    return count


def variables(value: str) -> list[DeviceVariable]:
    if _VARIABLE.sub("", value):
        raise ValueError("expected names, each perhaps followed by `=/pattern/replacement/`")
    found = [DeviceVariable(*groups) for groups in _VARIABLE.findall(value)]
    for variable in found:
        try:
            re.sub(variable.pattern, variable.replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"expected a regular expression ({error})") from None
    return found


## Machines and slots
NUM_CPUS = Setting("NUM_CPUS", at_least(1, integer), "$(DETECTED_CPUS)")
"""The cores that this machine offers."""
MEMORY = Setting("MEMORY", at_least(1, integer), "$(DETECTED_MEMORY)")
"""The MiB of memory that this machine offers."""
DISK = Setting("DISK", optional(at_least(1, integer)), "")
"""The KiB of disk that this machine offers. If empty, the free space in `EXECUTE`."""
RESERVED_MEMORY = Setting("RESERVED_MEMORY", at_least(0, integer), "0")
"""MiB of `MEMORY` that are kept from jobs."""
RESERVED_DISK = Setting("RESERVED_DISK", at_least(0, integer), "0")
"""MiB of `DISK` that are kept from jobs."""

NUM_SLOTS = Setting("NUM_SLOTS", optional(at_least(1, integer)), "")
"""Divides a machine that has no slot types into this many equal static slots."""
SLOT_TYPE = Setting("SLOT_TYPE_<N>", text, "")
"""The resources of a slot of this type, as in `cpus=2, memory=25%`."""
NUM_SLOTS_TYPE = Setting("NUM_SLOTS_TYPE_<N>", at_least(0, integer), "0")
"""How many slots of this type there are."""
SLOT_TYPE_PARTITIONABLE = Setting("SLOT_TYPE_<N>_PARTITIONABLE", boolean, "false")
"""Whether a slot of this type is divided among jobs. Otherwise one job takes all of it."""

BACKLOG_PER_SLOT = Setting("BACKLOG_PER_SLOT", at_least(0, integer), "32")
"""The most short jobs that wait on the machine for each slot. With 0 it keeps no backlog."""
BACKLOG_MAX_WAIT = Setting("BACKLOG_MAX_WAIT", at_least(0.0, real_duration), "1")
"""Seconds after which a job in the backlog is sent back to the schedd. Jobs that run for less than
a quarter of this count as short."""

STARTD_NOPOOL_SHUTDOWN = Setting("STARTD_NOPOOL_SHUTDOWN", at_least(0, duration), "0")
"""Seconds without its pool after which a startd exits, once no job has any lease left. With 0 it
waits for ever. On a borrowed worker it is 60."""

STARTD_ATTRS = Setting("STARTD_ATTRS", words, "")
"""Settings that are copied into the slots' ads."""
STARTD_EXPRS = Setting("STARTD_EXPRS", words, "")
"""The old name of `STARTD_ATTRS`."""
SLOT_STARTD_ATTRS = Setting("SLOT<N>_STARTD_ATTRS", words, "")
"""More `STARTD_ATTRS` for one slot."""
SLOT_TYPE_STARTD_ATTRS = Setting("SLOT_TYPE_<N>_STARTD_ATTRS", words, "")
"""More `STARTD_ATTRS` for the slots of one type."""

## Machines in an allocation
ALLOCATION_END_TIME = Setting("ALLOCATION_END_TIME", optional(at_least(1, integer)), "")
"""When a batch system will take this machine away, in seconds since 1970. `kuntur workers add
slurm` sets this and the next two for its workers, whose jobs end with the startd."""
ALLOCATION_VACATE_TIME = Setting("ALLOCATION_VACATE_TIME", at_least(0, duration), "300")
"""Seconds before `ALLOCATION_END_TIME` at which the machine evicts its jobs."""
ALLOCATION_IDLE_TIME = Setting("ALLOCATION_IDLE_TIME", at_least(0, duration), "300")
"""Seconds without a job after which a machine with an `ALLOCATION_END_TIME` stops."""

## Startd cron
CRON_JOBLIST = Setting("STARTD_CRON_JOBLIST", names, "")
"""The names of the scripts that add attributes to the machine's ad."""
CRON_EXECUTABLE = Setting("STARTD_CRON_<NAME>_EXECUTABLE", optional(path), "")
"""The script's program."""
CRON_ARGS = Setting("STARTD_CRON_<NAME>_ARGS", arguments, "")
"""The script's arguments."""
CRON_ENV = Setting("STARTD_CRON_<NAME>_ENV", environment, "")
"""Variables that the script gets, besides the startd's own."""
CRON_CWD = Setting("STARTD_CRON_<NAME>_CWD", optional(path), "")
"""The script's working folder."""
CRON_MODE = Setting(
    "STARTD_CRON_<NAME>_MODE", one_of("Periodic", "WaitForExit", "OneShot", "OnDemand"), "Periodic"
)
"""When the script runs: every period (`Periodic`), a period after it exits (`WaitForExit`), once
(`OneShot`) or, as in HTCondor, never (`OnDemand`)."""
CRON_PERIOD = Setting("STARTD_CRON_<NAME>_PERIOD", at_least(0, duration), "0")
"""The script's period, such as `30s`, `5m` or `1h`."""
CRON_PREFIX = Setting("STARTD_CRON_<NAME>_PREFIX", name, "")
"""Text to put before each attribute name that the script prints."""
CRON_SLOTS = Setting("STARTD_CRON_<NAME>_SLOTS", numbers, "")
"""The slots that get the script's attributes. If empty, all do."""
CRON_KILL = Setting("STARTD_CRON_<NAME>_KILL", boolean, "false")
"""Whether to kill the script if it is still running when it is next due."""
CRON_RECONFIG = Setting("STARTD_CRON_<NAME>_RECONFIG", boolean, "false")
"""Whether the script gets SIGHUP on `condor_reconfig`."""
CRON_RECONFIG_RERUN = Setting("STARTD_CRON_<NAME>_RECONFIG_RERUN", boolean, "false")
"""Whether the script runs again on `condor_reconfig`."""

## GPUs and custom resources
MACHINE_RESOURCE = Setting("MACHINE_RESOURCE_<NAME>", count_or_ids, "")
"""How many of a resource the machine has, or a list of their ids."""
RESOURCE_INVENTORY = Setting("MACHINE_RESOURCE_INVENTORY_<NAME>", arguments, "")
"""A command that prints what the machine has of a resource."""
RESOURCE_NAMES = Setting("MACHINE_RESOURCE_NAMES", names, "")
"""If set, only these resources are offered."""
OFFLINE_RESOURCE = Setting("OFFLINE_MACHINE_RESOURCE_<NAME>", words, "")
"""Ids of a resource that no new job is given."""
DETECT_GPUS = Setting("STARTD_DETECT_GPUS", text, "-properties $(GPU_DISCOVERY_EXTRA)")
"""Options for finding GPUs through NVML, when none are declared. If it is empty or `false`, the
startd does not look for GPUs."""
GPU_DISCOVERY_EXTRA = Setting("GPU_DISCOVERY_EXTRA", text, "")
"""`-repeat N` or `-divide N` lets N jobs share each GPU."""
DEVICE_VARIABLES = Setting("ENVIRONMENT_FOR_Assigned<NAME>", variables, "")
"""More environment variables that list the devices of a job."""
UNASSIGNED_VALUE = Setting("ENVIRONMENT_VALUE_FOR_UnAssigned<NAME>", text, "")
"""The value of those variables for a job that has no such device."""
WORKERS_ON_HOST = Setting("WORKERS_ON_HOST", optional(at_least(1, integer)), "")
"""Set by `kuntur up --workers`, so that the workers divide the host's devices among them."""
