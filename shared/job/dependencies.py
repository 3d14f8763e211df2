"""The attributes of a cluster that waits for others to succeed, as with `condor_submit -after`."""

import re
from functools import lru_cache

from ..classad import ClassAd

AFTER_CLUSTERS = "AfterClusters"  # as submitted
IGNORED = "AfterIgnored"  # those of them that a job has been told not to wait for
SUCCEEDED = "AfterSucceeded"
FAILED = "AfterFailed"
FAILURE = "AfterFailure"  # a sentence about one job of those
QUEUED = "AfterQueued"  # the clusters that have yet to end: those named, or their reruns
FIRST_IN_LINE = "AfterFirstInLine"  # only for `kuntur why`: the cluster at the head of the chain

SCHEDD_ONLY_ATTRIBUTES = (SUCCEEDED, FAILED, FAILURE, QUEUED, FIRST_IN_LINE)
MAX_CLUSTERS = 1000

_LIST = re.compile(r"\{\s*+(?:[0-9]{1,18}+\s*+,?+\s*+)*+\}")


def clusters_in(ad: ClassAd, attribute: str) -> frozenset[int]:
    """The clusters that an attribute lists. Nothing is evaluated, as each job change asks."""
    text = ad.find(attribute.lower())
    return _numbers(text) if text else frozenset()


@lru_cache(maxsize=256)
def _numbers(text: str) -> frozenset[int]:
    return frozenset(map(int, re.findall("[0-9]+", text) if is_cluster_list(text) else ()))


def is_cluster_list(text: str) -> bool:
    return len(text) <= 20 * MAX_CLUSTERS and _LIST.fullmatch(text) is not None


def awaited_clusters(job: ClassAd) -> frozenset[int]:
    """The clusters that must still succeed before the job may start."""
    if not (named := clusters_in(job, AFTER_CLUSTERS)):
        return named
    return named - clusters_in(job, SUCCEEDED) - clusters_in(job, IGNORED)


def failed_clusters(job: ClassAd) -> frozenset[int]:
    """Those of the awaited clusters that have failed."""
    return awaited_clusters(job) & clusters_in(job, FAILED)
