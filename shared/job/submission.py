"""A cluster as it is submitted, and the attributes that record how that was done.

`kuntur rerun` and `kuntur watch` read those attributes.
"""

from typing import NamedTuple

from ..classad import Attributes, ClassAd


class Cluster(NamedTuple):
    """A cluster of jobs on its way from a submit description to the queue."""

    id: int
    ad: Attributes
    # By ProcId, what each job has different from `ad`; "undefined" for what it lacks.
    jobs: list[Attributes]


SUBMIT_DIRECTORY = "SubmitDirectory"  # where the command was run
# A list of {path, digest} for the submit file, then the includes and item files that it read.
SUBMIT_SOURCES = "SubmitSources"
# Among the clusters of one submission; absent for the first.
SUBMIT_CLUSTER_INDEX = "SubmitClusterIndex"
# What the command line added, as JSON. It is private, as it may set the environment.
SUBMIT_OPTIONS = "SubmitOptions"


# The job of which this one is a rerun.
RERUN_OF_CLUSTER, RERUN_OF_PROC = "RerunOfCluster", "RerunOfProc"
ORIGINAL_CLUSTER, ORIGINAL_PROC = "OriginalCluster", "OriginalProc"  # before any rerun


def original_proc(job: ClassAd, default: int = 0) -> int:
    """The job's ProcId before any rerun."""
    return job.integer(ORIGINAL_PROC, job.integer("ProcId", default))
