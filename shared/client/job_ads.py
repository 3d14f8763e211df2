"""What the commands and the web pages work out from a job's ad."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from ..job.ids import JobId
from ..job.status import ON_A_MACHINE, JobStatus, Universe

if TYPE_CHECKING:  # condor_q's default view reads no ad, and starts sooner without the language
    from ..classad import ClassAd

ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)
_BY_A_PERSON = re.compile(r"\(by user [^()]*\)$|^removed with its DAG")
RUN_TIME_NEEDS = (
    *("JobStatus", "ShadowBday", "ServerTime"),
    *("RemoteWallClockTime", "LastRemoteWallClockTime"),
)


def run_seconds(job: ClassAd, cumulative: bool) -> int:
    """The length of the current run or else the last one; with `cumulative`, of all runs."""
    earlier = job.integer("RemoteWallClockTime") if cumulative else 0
    if job.integer("JobStatus") in ON_A_MACHINE and (start := job.integer("ShadowBday")):
        return earlier + job.integer("ServerTime") - start
    return earlier if cumulative else job.integer("LastRemoteWallClockTime")


def job_id(job: ClassAd) -> JobId:
    return JobId(job.integer("ClusterId"), job.integer("ProcId"))


def is_dag(job: ClassAd) -> bool:
    is_manager = os.path.basename(job.string("Cmd")) == "condor_dagman" or "DAG_ExitCode" in job
    return is_manager and job.integer("JobUniverse") == Universe.SCHEDULER


def was_removed_by_a_person(job: ClassAd) -> bool:
    return bool(_BY_A_PERSON.search(job.string("RemoveReason")))
