"""The job attributes that must be numbers, signals or short strings, for refusing bad constants.

A formula can still give such a value later, which the ad's typed accessors then bound.
"""

import math

from ..classad import UNDEFINED, ClassAd, Value, parse, references
from ..classad.ad import MAX_SHORT_STRING
from ..classad.values import MAX_INTEGER
from .launch import signal_number

_NUMBERS = (
    "RequestCpus RequestMemory RequestDisk RequestGPUs MaxRequestMemory MaxRequestDisk "
    "CoreSize StackSize ImageSize DiskUsage ResidentSetSize JobPrio MaxHosts MinHosts "
    "JobLeaseDuration JobMaxVacateTime KillSigTimeout MaxJobRetirementTime "
    "AllowedExecuteDuration AllowedJobDuration DeferralWindow JobMaxRetries "
    "JobMaterializeLimit JobMaterializeMaxIdle JobMachineAttrsHistoryLength "
    "CumulativeRemoteUserCpu CumulativeRemoteSysCpu RemoteUserCpu RemoteSysCpu "
    "RemoteWallClockTime CumulativeSlotTime BytesSent BytesRecvd NumJobStarts NumJobCompletions "
    "DAG_NodesTotal DAG_NodesDone DAGManJobId"
)
_SIGNALS = "KillSig RemoveKillSig HoldKillSig"
_SHORT_STRINGS = "ConcurrencyLimits JobMachineAttrs"
_MAX_SHOWN_CHARACTERS = 60


def _as_number(value: Value) -> str | None:
    is_fine = isinstance(value, int | float) and math.isfinite(value) and abs(value) <= MAX_INTEGER
    return None if is_fine else "a finite number that fits in 64 bits"


def _as_signal(value: Value) -> str | None:
    is_fine = isinstance(value, int | str) and signal_number(str(value))
    return None if is_fine else "a signal's name or number"


def _as_short_string(value: Value) -> str | None:
    is_fine = isinstance(value, str) and len(value) <= MAX_SHORT_STRING
    return None if is_fine else f"a string of at most {MAX_SHORT_STRING} characters"


_CHECKS = {
    **dict.fromkeys(_NUMBERS.lower().split(), _as_number),
    **dict.fromkeys(_SIGNALS.lower().split(), _as_signal),
    **dict.fromkeys(_SHORT_STRINGS.lower().split(), _as_short_string),
}


def has_type(name: str) -> bool:
    return name.lower() in _CHECKS


def type_error(name: str, text: str) -> str | None:
    """Why the attribute cannot have this valid expression; None if it can."""
    if (check := _CHECKS.get(name.lower())) is None:
        return None
    expression = parse(text)
    if expression.constant is None and any(references(ClassAd(), [text])):
        return None
    value = expression.evaluate()
    if value is UNDEFINED or (expected := check(value)) is None:
        return None
    shown = text[:_MAX_SHOWN_CHARACTERS] + "..." * (len(text) > _MAX_SHOWN_CHARACTERS)
    return f"{name} must be {expected}, not {shown}"
