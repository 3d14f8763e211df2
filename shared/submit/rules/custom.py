"""Rules for attributes that need no translating: `+Name`, direct keys, SUBMIT_ATTRS, counters."""

from typing import Any

from ...config.settings import submit as settings
from ...job.spooling import names_files
from .. import values
from ..draft import JobDraft, Rule
from ..keys import SubmitKey
from ..values import SubmitError

_POSITIONAL = ("clusterid", "procid")
_COUNTERS = {
    **dict.fromkeys(["NumJobStarts", "NumJobCompletions", "NumRestarts", "NumSystemHolds"], 0),
    **dict.fromkeys(["TotalSuspensions", "LastSuspensionTime", "CumulativeSuspensionTime"], 0),
    **dict.fromkeys(["CommittedTime", "CommittedSlotTime", "CommittedSuspensionTime"], 0),
    **dict.fromkeys(["CumulativeSlotTime", "CurrentHosts", "NumCkpts", "ExitStatus"], 0),
    **dict.fromkeys(["RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu"], 0.0),
    **dict.fromkeys(["CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu"], 0.0),
}


def forced(macro: str, attribute: str) -> Rule:
    """The rule for a `+Name` line, whose value no other rule may replace."""

    def rule(job: JobDraft) -> None:
        name = job.spelling(attribute)
        definition = job.table.definition(macro)
        if attribute.lower() in _POSITIONAL:
            location = definition.location if definition else None
            raise SubmitError(f"{attribute} is the queue's to set", location)
        value = job.macro(macro, values.expression)
        # Once a line may force an attribute, it owns it even for a job where it is empty.
        if value is not None or job.table.volatile:
            job.forced.add(name)
        if value is not None:
            job.written[name] = str(value)

    return rule


def direct(key: SubmitKey[Any]) -> Rule:
    """The rule for a key whose value is copied to its attribute."""
    return lambda job: job.set(key.attribute, job[key])


def counters(job: JobDraft) -> None:
    job.set("MyType", "Job")
    job.set("TargetType", "Machine")
    job.set("ExitBySignal", False)
    job.set("JobSubmitFile", job.table.lookup("SUBMIT_FILE"))
    for name, zero in _COUNTERS.items():
        job.set(name, zero)


def site_attributes(job: JobDraft) -> None:
    """Each of SUBMIT_ATTRS acts as a `+Name` line that the description's own can replace."""
    for entry in job.setting(settings.SUBMIT_ATTRS):
        name = entry.removeprefix("+")
        text = job.submission.config.lookup(name)
        if not text or f"my.{name.lower()}" in job.table.attributes:
            continue
        if (host := job.submission.config.host) and names_files(name):
            raise SubmitError(
                f"SUBMIT_ATTRS on {host} sets {name}, but only you may name your files"
            )
        try:
            job.set(name, values.expression(text))
        except SubmitError as error:
            raise SubmitError(
                f"SUBMIT_ATTRS: {name} = {text}: {error.problem}",
                job.submission.config.source(name),
            ) from None
        job.forced.add(job.spelling(name))
