"""Checks a job's attributes: their types, their cost to evaluate, and mail addresses.

Only constants can be refused for their type. A formula can still give a bad value later, which the
ad's typed accessors then bound.
"""

import math
import re
from collections.abc import Iterable

from ..classad import UNDEFINED, ClassAd, Value, parse, references
from ..classad.ad import MAX_SHORT_STRING, load
from ..classad.limits import MAX_STEPS, meter
from ..classad.values import MAX_INTEGER
from . import dependencies
from .signals import signal_number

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

# The cost allowed to expressions that a daemon evaluates often, or for many jobs at once.
MAX_ROUTINE_STEPS = 10_000

MAX_RECIPIENTS = 10

# Narrower than the standard: a `mail` program takes other forms for options, files or commands.
_ADDRESS = re.compile(r"\w[\w.+=-]{0,63}(@[A-Za-z0-9][A-Za-z0-9.-]{0,252})?", re.ASCII)


def _check_number(value: Value) -> str | None:
    is_fine = isinstance(value, int | float) and math.isfinite(value) and abs(value) <= MAX_INTEGER
    return None if is_fine else "a finite number that fits in 64 bits"


def _check_signal(value: Value) -> str | None:
    is_fine = isinstance(value, int | str) and signal_number(str(value))
    return None if is_fine else "a signal's name or number"


def _check_short_string(value: Value) -> str | None:
    is_fine = isinstance(value, str) and len(value) <= MAX_SHORT_STRING
    return None if is_fine else f"a string of at most {MAX_SHORT_STRING} characters"


def _check_clusters(text: str) -> str | None:
    is_fine = text == "undefined" or dependencies.is_cluster_list(text)
    return None if is_fine else "a list of clusters, such as {12, 13}"


_CLUSTER_LISTS = (dependencies.AFTER_CLUSTERS.lower(), dependencies.IGNORED.lower())
_CHECKS = {
    **dict.fromkeys(_NUMBERS.lower().split(), _check_number),
    **dict.fromkeys(_SIGNALS.lower().split(), _check_signal),
    **dict.fromkeys(_SHORT_STRINGS.lower().split(), _check_short_string),
}


def _check_constant(name: str, text: str) -> str | None:
    if (check := _CHECKS.get(name.lower())) is None:
        return None
    expression = parse(text)
    if expression.constant is None and any(references(ClassAd(), [text])):
        return None
    value = expression.evaluate()
    return None if value is UNDEFINED else check(value)


def has_type(name: str) -> bool:
    """Whether the attribute must be of some type."""
    return name.lower() in _CHECKS or name.lower() in _CLUSTER_LISTS


def type_error(name: str, text: str) -> str | None:
    """Why the attribute cannot have this valid expression; None if it can."""
    is_list = name.lower() in _CLUSTER_LISTS
    if (expected := _check_clusters(text) if is_list else _check_constant(name, text)) is None:
        return None
    shown = text[:_MAX_SHOWN_CHARACTERS] + "..." * (len(text) > _MAX_SHOWN_CHARACTERS)
    return f"{name} must be {expected}, not {shown}"


def costly_attribute(
    job: ClassAd,
    slot: ClassAd | None = None,
    max_steps: int = MAX_STEPS,
    names: Iterable[str] | None = None,
) -> str | None:
    """The costliest of the job's attributes, or of `names`, if together they pass `max_steps`.

    The slot's own formulas are left out, so that no machine can have a job blamed for them.
    """
    if slot is not None:
        texts = slot.attributes().items()
        slot = ClassAd({name: text for name, text in texts if load(text).constant is not None})
    began, highest, costliest = meter.steps, 0, None
    # Requirements come last, as they refer to others that may be the cause.
    suspects = job.attributes() if names is None else names
    for name in sorted(suspects, key=lambda name: name.lower() == "requirements"):
        before = meter.steps
        job.evaluate(name, slot)
        if meter.steps - before > highest:
            highest, costliest = meter.steps - before, name
        if meter.steps - began > max_steps:
            return costliest
    return None


def too_costly_reason(attribute: str) -> str:
    """What the owner of a job with such an attribute is told."""
    return (
        f"The job's expression {attribute[:256]} is too costly to evaluate. Simplify it, and any "
        "regular expression in it."
    )


def recipients(text: str) -> list[str]:
    """The addresses in a job's `notify_user`."""
    return list(dict.fromkeys(text.strip('"').replace(",", " ").split()))


def is_address(text: str) -> bool:
    """Whether the text is a mail address, or a user's name."""
    return _ADDRESS.fullmatch(text) is not None
