"""The rules for `reuse_results` and `skip_if_dataflow`."""

from ...classad import ClassAd
from ...job import reuse
from .. import keys
from ..draft import JobDraft


def reuse_results(job: JobDraft) -> None:
    if (wanted := job[keys.REUSE_RESULTS]) is None:
        return
    job.set(reuse.REUSE_RESULTS, wanted)
    if wanted:
        standard = {key.attribute.lower() for key in keys.KEYS}
        custom = [name for name in job.table.attributes.values() if name.lower() not in standard]
        job.set(reuse.CUSTOM_NAMES, ",".join(sorted(custom)) or None)


def check_reuse(job: JobDraft) -> None:
    """Warn of a key that has no effect, judging by the first job that has it."""
    if job[keys.REUSE_RESULTS] or job[keys.SKIP_IF_DATAFLOW]:
        from ...job import reuse_rules  # few jobs need it

        # Not through `job.text`, or this would run again for each job of a sweep.
        ad = ClassAd(job.attributes)
        if job[keys.SKIP_IF_DATAFLOW] and (problem := reuse_rules.dataflow_obstacle(ad)):
            job.warn(keys.SKIP_IF_DATAFLOW, f"skip_if_dataflow has no effect: {problem}")
        if job[keys.REUSE_RESULTS] and (problem := reuse_rules.reuse_obstacle(ad)):
            job.warn(keys.REUSE_RESULTS, f"reuse_results has no effect: {problem}")
