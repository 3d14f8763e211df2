"""GPUs and other resources"""

import re
from typing import NamedTuple

from ..setting import Setting, at_least, integer, optional, text, words
from .cron import arguments, names

MAX_DEVICES = 256

_VARIABLE = re.compile(r"\s*([A-Za-z_]\w*)(?:=/([^/]*)/([^/]*)/)?[\s,]*", re.ASCII)


class Variable(NamedTuple):
    """A variable that lists a job's devices, with `pattern` replaced in each id."""

    name: str
    pattern: str = ""
    replacement: str = ""


def stock(value: str) -> int | list[str]:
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


def variables(value: str) -> list[Variable]:
    if _VARIABLE.sub("", value):
        raise ValueError("expected names, each perhaps followed by `=/pattern/replacement/`")
    found = [Variable(*groups) for groups in _VARIABLE.findall(value)]
    for variable in found:
        try:
            re.sub(variable.pattern, variable.replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"expected a regular expression ({error})") from None
    return found


MACHINE_RESOURCE = Setting(
    "MACHINE_RESOURCE_<NAME>", stock, "", "How many the machine has, or their ids."
)
INVENTORY = Setting(
    "MACHINE_RESOURCE_INVENTORY_<NAME>", arguments, "", "A command that prints what it has."
)
NAMES = Setting("MACHINE_RESOURCE_NAMES", names, "", "If set, only these resources are offered.")
OFFLINE = Setting("OFFLINE_MACHINE_RESOURCE_<NAME>", words, "", "Ids that no new job is given.")
DETECT_GPUS = Setting(
    "STARTD_DETECT_GPUS",
    text,
    "-properties $(GPU_DISCOVERY_EXTRA)",
    "Options for finding GPUs through NVML, when none are declared. Empty or `false`: do not look.",
)
GPU_DISCOVERY_EXTRA = Setting(
    "GPU_DISCOVERY_EXTRA", text, "", "`-repeat N` or `-divide N` lets N jobs share each GPU."
)
ENVIRONMENT = Setting(
    "ENVIRONMENT_FOR_Assigned<NAME>", variables, "", "More variables that list a job's devices."
)
UNASSIGNED = Setting(
    "ENVIRONMENT_VALUE_FOR_UnAssigned<NAME>", text, "", "Their value for a job that has none."
)
WORKERS_ON_HOST = Setting(
    "WORKERS_ON_HOST",
    optional(at_least(1, integer)),
    "",
    "Set by `kuntur up --workers`, so that the workers deal the host's devices among them.",
)
