"""The rule for `copy_to_spool`. The client does the copying, as it submits."""

from ...classad import ClassAd
from ...job.job_files import transfer_mode
from ...job.spooling import INPUT_NAMES, obstacle
from .. import keys
from ..draft import JobDraft


def copy_to_spool(job: JobDraft) -> None:
    wanted = job[keys.COPY_TO_SPOOL]
    if wanted:
        ad = ClassAd({name: text for name in INPUT_NAMES if (text := job.text(name))})
        problem = obstacle(ad)
        if transfer_mode(ad) == "NO":
            problem = "a job with should_transfer_files = NO uses its files where they are"
        if problem:
            job.warn(keys.COPY_TO_SPOOL, f"copy_to_spool has no effect: {problem}")
            wanted = False
    job.set(keys.COPY_TO_SPOOL.attribute, wanted)
