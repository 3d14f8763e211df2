"""What a job's ad says about doing without a run: `skip_if_dataflow` and `reuse_results`."""

from ..classad import ClassAd
from .status import Universe

SKIP_IF_DATAFLOW, REUSE_RESULTS = "SkipIfDataflow", "ReuseResults"
REFRESH = "refresh"  # as ReuseResults: the job runs, and its result replaces the saved one
CUSTOM_NAMES = "ReuseResultsAttrs"  # the job's `+Name` lines, which it can read in its ad

# Set by the schedd when the look-up is over.
LOOKED_UP = "ResultLookedUp"
RUN_REASON = "ResultNotReusedReason"
WAS_REUSED = "ResultReused"
REUSED_FROM = "ResultReusedFrom"  # the job that really ran
SKIPPED = "DataflowJobSkipped"
INPUT_TIME = "DataflowInputTime"  # of a skipped job's newest input
SCHEDD_ONLY_ATTRIBUTES = (LOOKED_UP, RUN_REASON, WAS_REUSED, REUSED_FROM, SKIPPED, INPUT_TIME)


def saves_result(job: ClassAd) -> bool:
    """A formula, which could vary, never counts."""
    return job.find("reuseresults") in ("true", f'"{REFRESH}"')


def skips_if_dataflow(job: ClassAd) -> bool:
    return job.find("skipifdataflow") == "true"


def awaits_lookup(job: ClassAd) -> bool:
    """Whether the submit host has yet to find out if an idle job must run."""
    return (
        (saves_result(job) or skips_if_dataflow(job))
        and not job.find("resultlookedup")
        and job.integer("JobUniverse") != Universe.PARALLEL
    )


def why_not_run(job: ClassAd) -> str:
    """A sentence for a job that completed without a run; empty for any other."""
    if source := job.short_string(REUSED_FROM):
        return f"It reused the result of job {source}, which had the same program and inputs."
    return "Its outputs were newer than its inputs." if job.find("dataflowinputtime") else ""
