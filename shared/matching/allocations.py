"""Matching for machines that live in a batch system's allocation, and so have a time limit."""

import re

from ..classad import ClassAd, references

TIME_TO_LIVE = "TimeToLive"  # the seconds until the machine evicts its jobs
# A job's limits on its own run time are all that is known of how long it needs.
DURATIONS = {
    "AllowedJobDuration": "allowed_job_duration",
    "AllowedExecuteDuration": "allowed_execute_duration",
    "MaxRuntime": "+MaxRuntime",  # many sites' word for it
}
# Such a machine's Requirements. They read no clock, which would keep matches from being cached.
REQUIREMENTS = " && ".join(
    ["START", *(f"(TARGET.{name} > MY.{TIME_TO_LIVE}) =!= true" for name in DURATIONS)]
)

MAX_ALLOCATIONS = "MaxAllocations"  # in the ad of a worker that is yet to come: how many may
# Marks such an ad while nothing is known of the node that it will get.
IS_FORECAST = "IsForecast"
_OF_THE_NODE = re.compile(
    r"(micro)?arch|opsys.+|utsname.+|cpu(family|modelnumber|cachesize)|kflops|mips|.+gpus|gpus_.+"
    r"|total.+|detected.+|java.+|has(_.+|java|mpi|pvm|docker.*|container|sif|sandboximage"
    r"|singularity|filetransfer.*|jobdeferral|selfcheckpointtransfers)|(condor|kuntur)version"
)


def depends_on_node(job: ClassAd, clause: str) -> bool:
    """Whether only a real worker can show that a clause of the job's is false."""
    return any(map(_OF_THE_NODE.fullmatch, references(job, [clause])[1]))
