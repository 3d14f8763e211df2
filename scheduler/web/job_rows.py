"""What the pages say about a job, from its ad."""

import os
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.client.job_ads import RUN_TIME_NEEDS, is_dag, job_id, run_seconds
from ...shared.client.text import plural
from ...shared.job.chirp import PROGRESS, progress_text
from ...shared.job.ids import JobId
from ...shared.protocol.client.web import JobState, state_of
from .rendering import size, span

ROW_NEEDS = (
    *("ClusterId", "ProcId", "Owner", "JobStatus", "ExitCode", "ExitBySignal", "ExitSignal"),
    *("JobSuccessExitCode", "JobBatchName", "DAGNodeName", "Cmd", "Args", "Arguments"),
    *("JobUniverse", "DAG_ExitCode", PROGRESS),
    *("QDate", "EnteredCurrentStatus", "RemoteHost", "RemotePool", "HoldReason", "RemoveReason"),
    *("LastRemoteHost", "LastRemotePool", "DAG_NodesTotal", "DAG_NodesDone", *RUN_TIME_NEEDS),
)


class JobRow(NamedTuple):
    """A job as the lists and the heading of its own page show it."""

    id: JobId
    ad: ClassAd
    state: JobState
    name: str
    command: str
    remark: str  # where it runs, or why it does not
    seconds: int
    is_dag: bool


def job_row(ad: ClassAd) -> JobRow:
    state = state_of(ad)
    words = (os.path.basename(ad.string("Cmd")), ad.string("Args") or ad.string("Arguments"))
    name = ad.string("DAGNodeName") or ad.string("JobBatchName")
    seconds = run_seconds(ad, cumulative=True)
    command = " ".join(filter(None, words))
    return JobRow(job_id(ad), ad, state, name, command, _remark(ad, state), seconds, is_dag(ad))


def facts(job: JobRow) -> dict[str, str]:
    """The facts on a job's page by heading, leaving out those that are not known."""
    ad = job.ad
    memory, disk = ad.integer("MemoryUsage"), ad.integer("DiskUsage")
    cpu = ad.integer("RemoteUserCpu") + ad.integer("RemoteSysCpu")
    starts = ad.integer("NumJobStarts")
    known = {
        "Owner": ad.string("Owner"),
        "Batch": ad.string("JobBatchName"),
        "Progress": progress_text(ad),
        "Machine": _place(ad, "Remote") or _place(ad, "LastRemote"),
        "Run time": f"{span(job.seconds)}, in {plural(starts, 'start')}" if starts else "",
        "Cores": f"{ad.integer('RequestCpus', 1)}{f', {span(cpu)} of CPU time' if cpu else ''}",
        "GPUs": str(ad.integer("RequestGPUs") or ""),
        "Memory": _use(memory * 2**20, ad.integer("RequestMemory") * 2**20),
        "Disk": _use(disk * 2**10 if starts else 0, ad.integer("RequestDisk") * 2**10),
        "Folder": ad.string("Iwd"),
    }
    return {heading: text for heading, text in known.items() if text}


def _use(used: int, requested: int) -> str:
    return f"{size(used)} used of {size(requested)}" if used else f"{size(requested)} requested"


def _place(ad: ClassAd, prefix: str) -> str:
    machine, pool = ad.string(f"{prefix}Host").rpartition("@")[2], ad.string(f"{prefix}Pool")
    return f"{machine}, in pool {pool}" if machine and pool else machine


def _remark(ad: ClassAd, state: JobState) -> str:
    if state in ("held", "removed"):
        return ad.string("HoldReason" if state == "held" else "RemoveReason")
    if "DAG_NodesTotal" in ad:
        return f"{ad.integer('DAG_NodesDone'):,} of {ad.integer('DAG_NodesTotal'):,} nodes done"
    if state == "failed" and ad.boolean("ExitBySignal"):
        return f"Signal {ad.integer('ExitSignal')}"
    if state == "failed":
        return f"Exit code {ad.integer('ExitCode')}"
    if state in ("running", "suspended") and (progress := progress_text(ad)):
        return f"Progress {progress}, on {_place(ad, 'Remote') or 'the submit host'}"
    return _place(ad, "Remote") if state != "succeeded" else _place(ad, "LastRemote")
