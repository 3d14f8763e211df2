"""Whether a file that a job names as its stdout or stderr still holds what that job wrote."""

import os
import time
from pathlib import Path

from ...shared.classad import ClassAd
from ...shared.job.output_names import NOTICE
from ...shared.job.runs import RUN_END_TIME

# A file server stamps files by its own clock.
_SERVER_SLACK_SECONDS = 2
_SERVED = (
    "nfs",
    "cifs",
    "smb",
    "lustre",
    "gpfs",
    "ceph",
    "beegfs",
    "wekafs",
    "panfs",
    "afs",
    "fuse",
    "9p",
    "virtiofs",
)
_TICK_SECONDS = 0.02  # by which the kernel's stamps lag behind its clock


def doubt_about(job: ClassAd, name: str, file: os.stat_result) -> str:
    """Why the file may be another job's; empty if it was written in this job's time."""
    if f"/{os.path.basename(name)} is kept as " in (notice := job.string(NOTICE)):
        return f"{notice}."
    first = job.integer("QDate") - _TICK_SECONDS
    last = job.real(RUN_END_TIME) or job.integer("EnteredCurrentStatus") + 1
    if "ShadowBday" in job:  # its run is not over
        last = float("inf")
    off = max(first - file.st_mtime, file.st_mtime - last)
    if off <= 0 or (off <= _SERVER_SLACK_SECONDS and _is_served(file.st_dev)):
        return ""
    if file.st_mtime < first:
        return f"{name} is older than this job, so it holds another job's output."
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(file.st_mtime, 2**35)))
    return (
        f"{name} is newer than this job: it was written at {when}, after the job's run had ended, "
        "as by a rerun."
    )


def _is_served(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    kinds = (line.partition(" - ")[2] for line in mounts if line.split()[2] == number)
    return next(kinds, "").startswith(_SERVED)
