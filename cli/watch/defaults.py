"""Which jobs `kuntur watch` follows when none is named."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ...shared.classad import ClassAd
from ...shared.client import Schedd, Selection
from ...shared.job.ids import JobId
from ...shared.job.origin import DIRECTORY
from ...shared.job.outcomes import RERUN_OF_CLUSTER

# Clusters that follow each other this closely are taken for the work of one script.
_TOGETHER_SECONDS = 30
_NEEDS = ("ClusterId", "QDate", "Iwd", DIRECTORY, RERUN_OF_CLUSTER)


def own_clusters(schedd: Schedd) -> list[int]:
    """Those in the queue, and those just submitted, which may have crashed already.

    A DAG stands for its nodes.
    """
    jobs = schedd.query(Selection(owners=[schedd.info().user]), ["ClusterId", "DAGManJobId"])
    dags = {job.integer("ClusterId"): job.integer("DAGManJobId") for job in jobs}
    queued = [cluster for cluster, dag in dags.items() if dag == cluster or dag not in dags]
    latest, watched = schedd.latest_clusters()
    if not latest:
        return queued
    firsts = Selection(jobs=[JobId(cluster, 0) for cluster in latest])
    ads = [ad for ask in (schedd.query, schedd.history) for ad in ask(firsts, _NEEDS)]
    last = sorted(ad.integer("ClusterId") for ad in ads)[-1:]
    return sorted({*queued, *last, *set(submitted_together(ads)).difference(watched)})


def submitted_together(jobs: Sequence[ClassAd]) -> Iterator[int]:
    """The clusters that led up to the latest, came from this folder, and have not been rerun."""
    rerun = {job.integer(RERUN_OF_CLUSTER) for job in jobs}
    ordered = sorted(jobs, key=lambda job: -job.integer("ClusterId"))
    for later, job in pairwise(ordered):
        if later.integer("QDate") - job.integer("QDate") > _TOGETHER_SECONDS:
            return
        if job.integer("ClusterId") not in rerun and _is_from_here(job):
            yield job.integer("ClusterId")


def _is_from_here(job: ClassAd) -> bool:
    try:
        here = os.path.join(os.getcwd(), "")
    except OSError:
        return False
    folders = job.string("Iwd"), job.string(DIRECTORY)
    return any(
        os.path.join(os.path.realpath(each), "").startswith(here) for each in folders if each
    )
