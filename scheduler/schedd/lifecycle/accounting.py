"""Records a run's times, usage and exit in the job's ad, and gives the details for its log."""

import math

from ....shared.classad import UNDEFINED
from ....shared.job import execution
from ....shared.job.accounting import RUN_END_TIME, runs_of, to_earlier_runs
from ....shared.job.execution import QUIET_SECONDS
from ....shared.matching.fit import RESOURCES
from ....shared.protocol.reports import Exit, Start, Usage
from .events import JobChange

_MAX_CHARACTERS = 4096  # of a text that a machine chooses
_MEMORY_USAGE = "((ResidentSetSize + 1023) / 1024)"


def open_run(change: JobChange, slot: str, began: int) -> None:
    if "JobStartDate" in change.ad:
        change.set(JobLastStartDate=change.ad.integer("JobCurrentStartDate"))
        change.set(EarlierRuns=to_earlier_runs(runs_of(change.ad, change.now)))
    else:
        change.set(JobStartDate=began)
    change.set(RemoteHost=slot, ShadowBday=began, JobCurrentStartDate=began)
    change.add("JobRunCount", 1)
    change.add("NumShadowStarts", 1)
    change.forget("JobCurrentStartExecutingDate")


def note_start(change: JobChange, start: Start, began: int) -> None:
    change.set(RemoteHost=start.slot, JobCurrentStartExecutingDate=began)
    change.set(**{f"{name}Provisioned": start.provisioned.get(name, 0) for name in RESOURCES})
    _note_further_resources(change, start)
    _note_machine_attrs(change, start)
    change.add("NumJobStarts", 1)
    change.forget("NumStartFailures")


def _note_further_resources(change: JobChange, start: Start) -> None:
    """Record custom resources: only requested ones, as machines may not name attributes."""
    further = [n for n in start.provisioned if n not in RESOURCES and f"Request{n}" in change.ad]
    if not further and "ProvisionedResources" not in change.ad:
        return
    change.set(ProvisionedResources=",".join([*RESOURCES, *further]))
    for name in further:
        change.set(**{f"{name}Provisioned": start.provisioned[name]})
        if ids := start.assigned.get(name):
            change.set(**{f"Assigned{name}": ",".join(ids)[:_MAX_CHARACTERS]})
        else:
            change.forget(f"Assigned{name}")


def _note_machine_attrs(change: JobChange, start: Start) -> None:
    """Record `job_machine_attrs`: MachineAttrX0 is of this run, X1 of the one before."""
    for name in execution.machine_attr_names(change.ad):
        length = min(
            change.ad.integer("JobMachineAttrsHistoryLength", 1),
            execution.MAX_MACHINE_ATTRS_HISTORY,
        )
        stem = f"MachineAttr{name}"
        for index in reversed(range(1, length)):
            if (text := change.ad.text(f"{stem}{index - 1}")) is not None:
                change.ad.set_text(f"{stem}{index}", text)
        if length > 0:
            value = start.recorded.get(name, UNDEFINED)
            change.ad.set(f"{stem}0", value[:_MAX_CHARACTERS] if isinstance(value, str) else value)


def note_usage(change: JobChange, usage: Usage) -> bool:
    """Record the usage so far, and say whether the job's memory has grown."""
    change.set(RemoteUserCpu=round(usage.user_cpu, 3), RemoteSysCpu=round(usage.system_cpu, 3))
    if usage.seconds >= 1:
        change.set(CpusUsage=round((usage.user_cpu + usage.system_cpu) / usage.seconds, 3))
    if usage.disk_kib:
        change.set(DiskUsage=usage.disk_kib)
    before = change.ad.integer("ResidentSetSize", -1)
    if usage.peak_memory_kib <= before:
        return False
    change.set(ResidentSetSize=usage.peak_memory_kib)
    change.ad.set_text("MemoryUsage", _MEMORY_USAGE)
    if usage.peak_memory_kib > change.ad.integer("ImageSize"):
        change.set(ImageSize=usage.peak_memory_kib)
    return usage.peak_memory_kib > 0


def note_quiet(change: JobChange, seconds: int) -> None:
    if seconds > 0:
        change.ad.set(QUIET_SECONDS, seconds)
    else:
        change.forget(QUIET_SECONDS)


def note_totals(change: JobChange, usage: Usage) -> None:
    note_usage(change, usage)
    change.add("CumulativeRemoteUserCpu", round(float(usage.user_cpu), 3))
    change.add("CumulativeRemoteSysCpu", round(float(usage.system_cpu), 3))
    change.add("BytesSent", float(usage.input_bytes))
    change.add("BytesRecvd", float(usage.output_bytes))


def note_exit(change: JobChange, exit: Exit) -> None:
    change.set(ExitBySignal=exit.signal is not None)
    if exit.signal is None:
        change.set(ExitCode=exit.code)
        change.forget("ExitSignal")
    else:
        change.set(ExitSignal=exit.signal, JobCoreDumped=exit.core_dumped)
        change.forget("ExitCode")


def close_suspension(change: JobChange) -> None:
    if since := change.ad.integer("LastSuspensionTime"):
        change.add("CumulativeSuspensionTime", max(0, change.now - since))
        change.set(LastSuspensionTime=0)


def close_run(change: JobChange) -> None:
    """End the attempt, and add its run time to the job's totals."""
    change.attempt = None
    if began := change.ad.integer("ShadowBday"):
        seconds = float(max(0, change.now - began))
        change.add("RemoteWallClockTime", seconds)
        change.add("CumulativeSlotTime", seconds * change.ad.integer("CpusProvisioned", 1))
        change.set(LastRemoteWallClockTime=seconds)
        change.ad.set(RUN_END_TIME, change.exact_now)
        close_suspension(change)
        change.retire("RemoteHost", "RemotePool")
        change.forget("ShadowBday", "TransferringInput", "TransferringOutput", QUIET_SECONDS)


def size_details(change: JobChange) -> dict[str, object]:
    names = {
        "Size": "ImageSize",
        "MemoryUsage": "MemoryUsage",
        "ResidentSetSize": "ResidentSetSize",
    }
    return {key: change.ad.integer(name) for key, name in names.items()}


def exit_details(exit: Exit) -> dict[str, object]:
    if exit.signal is None:
        return {"TerminatedNormally": True, "ReturnValue": exit.code or 0}
    return {"TerminatedNormally": False, "TerminatedBySignal": exit.signal}


def usage_details(change: JobChange, usage: Usage) -> dict[str, object]:
    ad = change.ad
    details: dict[str, object] = {
        "RemoteUserCpu": round(usage.user_cpu, 3),
        "RemoteSysCpu": round(usage.system_cpu, 3),
        "SentBytes": usage.output_bytes,
        "ReceivedBytes": usage.input_bytes,
        "TotalRemoteUserCpu": ad.real("CumulativeRemoteUserCpu"),
        "TotalRemoteSysCpu": ad.real("CumulativeRemoteSysCpu"),
        "TotalSentBytes": ad.integer("BytesRecvd"),
        "TotalReceivedBytes": ad.integer("BytesSent"),
        "CpusUsage": ad.real("CpusUsage"),
        "DiskUsage": usage.disk_kib,
        "MemoryUsage": math.ceil(usage.peak_memory_kib / 1024),
    }
    for name in ad.short_string("ProvisionedResources", ",".join(RESOURCES)).split(","):
        if assigned := ad.string(f"Assigned{name}"):
            details[f"Assigned{name}"] = assigned
        provisioned = details[name] = ad.integer(f"{name}Provisioned")
        # The default requests follow the usage just recorded, which may exceed what was asked for.
        details[f"Request{name}"] = min(ad.integer(f"Request{name}", provisioned), provisioned)
    return details
