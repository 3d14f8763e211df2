"""The names under which an output is kept when its own name is taken, and a job's umask."""

import os
import posixpath
import re
from collections.abc import Iterable
from zlib import crc32

from ..classad import ClassAd
from .gangs import NODE

UMASK, USUAL_UMASK = "JobUmask", 0o022
# Set by submit for a job that would write another's listed outputs if it ran in place.
WANTS_SCRATCH = "WantScratchFolder"
# Set by the schedd: which of the job's outputs came back under other names.
NOTICE = "OutputNotice"
DELAY_REASON = "OutputDelayReason"  # while a finished job's outputs wait for room

_MAX_NAME_BYTES = 255
_EXTENSION = re.compile(r"(?<=.)\.[A-Za-z].*", re.DOTALL)


def umask_of(job: ClassAd) -> int:
    """The job's umask for group and others. Kuntur needs the owner's rights to handle the files."""
    return job.integer(UMASK, USUAL_UMASK) & 0o077


def is_device(path: str) -> bool:
    """Whether the path is one such as /dev/null, which any number of jobs can share."""
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")


def with_tag(path: str, tag: str) -> str:
    """`reads.bam.bai` becomes `reads.TAG.bam.bai`, so it keeps its type and its companions."""
    folder, name = posixpath.split(path)
    extension = found[0] if (found := _EXTENSION.search(name)) else ""
    return _fitted(folder, name, f"{name.removesuffix(extension)}.{tag}{extension}", tag)


def job_tag(cluster: int, proc: int) -> str:
    return f"job{cluster}.{proc}"


def own_tag(job: ClassAd) -> str:
    """The tag for an output of this job, or of this node of it, whose name is taken."""
    tag = job_tag(job.integer("ClusterId"), job.integer("ProcId"))
    return f"{tag}.node{node}" if (node := job.integer(NODE)) else tag


def partial_folder(job: ClassAd) -> str:
    """The folder among the outputs for the files of a job that was stopped at a limit."""
    return f"{job_tag(job.integer('ClusterId'), job.integer('ProcId'))}.partial"


def unsent_folder(job: ClassAd) -> str:
    """The folder among the outputs for those that did not go to their URLs."""
    return f"{own_tag(job)}.unsent"


def earlier_copy(path: str, job: ClassAd) -> str:
    """Where the file that was at `path` is kept until the job has succeeded."""
    return _hidden_beside(path, "before", job)


def stopped_copy(path: str, job: ClassAd) -> str:
    """Where a stopped run's stdout or stderr goes if an earlier file keeps `path`."""
    return _hidden_beside(path, "stopped", job)


def earlier_copies(paths: Iterable[str], job: ClassAd) -> list[tuple[str, str]]:
    return [(path, earlier_copy(path, job)) for path in paths]


def is_success(job: ClassAd, exit_code: int | None) -> bool:
    """Whether a run that ended by itself may replace earlier results for good."""
    return exit_code == job.integer("JobSuccessExitCode")


def _hidden_beside(path: str, word: str, job: ClassAd) -> str:
    """A name that matches neither `*` nor `*.out`, so that no script takes it for a result."""
    folder, name = posixpath.split(path)
    tag = f"{word}-{job.integer('ClusterId')}.{job.integer('ProcId')}"
    return _fitted(folder, f".{name}", f".{name}.{tag}", tag)


def _fitted(folder: str, name: str, wanted: str, tag: str) -> str:
    if len(os.fsencode(wanted)) > _MAX_NAME_BYTES:
        wanted = f"{name[:40]}-{crc32(os.fsencode(name)):08x}.{tag}"
    return posixpath.join(folder, wanted)
