"""Tells when a job runs with an executable or inputs that were changed after it was submitted.

Whoever opens a job's files anyway compares them with what the job's ad records of its submit. The
schedd then leaves out the changes that were to be expected.
"""

import posixpath
from collections.abc import Iterable

from ..classad import ClassAd
from ..system.file_changes import Baseline
from . import job_files, spooling
from .accounting import RUN_END_TIME, SUBMIT_TIME
from .dependencies import AFTER_CLUSTERS

LATE_INPUTS = "LateInputs"  # set by submit if it was told that the inputs need not exist yet
STAMPS = "InputStamps"  # set by submit: how the files that it names were then
NOTICE = "InputNotice"  # set by the schedd: which files of the latest run had changed
MAX_REPORTED = 10

ChangedFile = tuple[str, float]  # its name, and when it was modified

_MAX_NAMED = 3
_MAX_NAME_CHARACTERS = 200
_CLOCK_SLACK_SECONDS = 1


def at_submit(job: ClassAd) -> Baseline:
    """Empty if changes are not looked for: the job is spooled, or an earlier release queued it."""
    if spooling.is_spooled(job):
        return Baseline()
    return Baseline(job.real(SUBMIT_TIME), job.string(STAMPS))


def files_in_place(job: ClassAd) -> list[str]:
    """The executable and the inputs of a job that reads them where they are."""
    listed = [entry.source for entry in (*job_files.listed_inputs(job), *job_files.jars(job))]
    paths = (job.string("Cmd"), job.string("In"), *listed)
    return [job_files.in_iwd(job, path) for path in paths if path not in ("", job_files.NULL)]


def notice_of(job: ClassAd, changed: Iterable[ChangedFile]) -> str:
    """The sentence for a job that has yet to run with these, or empty if none is worth telling."""
    names = [name for name, modified in changed if not _is_expected(job, name, modified)]
    if not names:
        return ""
    folder = job_files.in_iwd(job, "") + "/"
    shown = [name.removeprefix(folder)[:_MAX_NAME_CHARACTERS] for name in names[:_MAX_NAMED]]
    listed = ", ".join(shown) + " and more" * (len(names) > _MAX_NAMED)
    return f"{listed} changed after the job was submitted, and the job gets the new content"


def _is_expected(job: ClassAd, name: str, modified: float) -> bool:
    def is_named_by(*attributes: str) -> bool:
        return any(
            posixpath.basename(job.string(a)) == posixpath.basename(name) for a in attributes
        )

    if is_named_by("Cmd"):
        return not job.integer("ExecutableSize", 1)  # it had yet to be built
    if (
        job.boolean(LATE_INPUTS)
        or AFTER_CLUSTERS in job
        or is_named_by("UserLog", "DAGManNodesLog")
    ):
        return True
    # An earlier run of this job may have written it.
    return job.integer("JobStartDate") - _CLOCK_SLACK_SECONDS <= modified <= job.real(RUN_END_TIME)
