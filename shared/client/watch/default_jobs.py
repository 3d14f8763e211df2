"""Which jobs `kuntur watch` follows when none is named."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ...classad import ClassAd
from ...job.accounting import RUN_END_TIME
from ...job.ids import JobId
from ...job.spooling import RECORD
from ...job.submission import ORIGINAL_PROC, RERUN_OF_CLUSTER, SUBMIT_DIRECTORY, SUBMIT_SOURCES
from ...protocol.client.jobs import GetLatestClusters
from ...submit.provenance import changed_sources, sources
from .. import Schedd, Selection
from ..job_ads import was_removed_by_a_person

# Clusters that follow each other this closely are taken for the work of one script.
_TOGETHER_SECONDS = 10
_RECENT_SECONDS = 600
_NEEDS = (
    *("ClusterId", "QDate", "Iwd", "Cmd", "RemoveReason"),
    *(SUBMIT_DIRECTORY, SUBMIT_SOURCES, RERUN_OF_CLUSTER, RUN_END_TIME, RECORD, ORIGINAL_PROC),
)


def own_clusters(schedd: Schedd) -> list[int]:
    """The caller's clusters in the queue, and those just submitted, which may have failed already.

    A DAG stands for its nodes.
    """
    jobs = schedd.query(Selection(owners=[schedd.info().user]), ["ClusterId", "DAGManJobId"])
    dags = {job.integer("ClusterId"): job.integer("DAGManJobId") for job in jobs}
    queued = [cluster for cluster, dag in dags.items() if dag == cluster or dag not in dags]
    latest, watched = schedd.call(GetLatestClusters())
    if not latest:
        return queued
    firsts = Selection(jobs=[JobId(cluster, 0) for cluster in latest])
    ads = [ad for ask in (schedd.query, schedd.history) for ad in ask(firsts, _NEEDS)]
    if schedd.is_remote:  # or the host could learn of any file here from what is watched
        from ..rerun.spooled import has_files_here, restore_recorded_paths

        restore_recorded_paths(ads)
        for ad in ads:
            if not has_files_here(schedd, ad):
                ad.update(dict.fromkeys(("Cmd", SUBMIT_SOURCES), "undefined"))
    return choose_clusters(queued, ads, watched, time.time())


def choose_clusters(
    queued: Sequence[int], firsts: Sequence[ClassAd], watched: Sequence[int], now: float
) -> list[int]:
    """The clusters to watch. `firsts` has the first job of each of the user's latest clusters."""
    ordered = sorted(firsts, key=lambda job: -job.integer("ClusterId"))
    if not ordered or (queued and now - ordered[0].integer("QDate") > _RECENT_SECONDS):
        return sorted(queued)
    last = ordered[0].integer("ClusterId")
    return sorted({*queued, *{last, *_submitted_together(ordered)}.difference(watched)}) or [last]


def _submitted_together(ordered: Sequence[ClassAd]) -> Iterator[int]:
    """The clusters that led up to the first, came from this folder, and were not dealt with."""
    rerun = {job.integer(RERUN_OF_CLUSTER) for job in ordered}
    for later, job in pairwise(ordered):
        gap = later.integer("QDate") - job.integer("QDate")
        if gap > _TOGETHER_SECONDS or _was_edited_after(later, job):
            return
        is_dealt_with = job.integer("ClusterId") in rerun or was_removed_by_a_person(job)
        if _is_from_here(job) and not is_dealt_with:
            yield job.integer("ClusterId")


def _was_edited_after(later: ClassAd, job: ClassAd) -> bool:
    """Whether `later` is a new try: its submit file or program was saved once `job` had ended."""
    ended = job.real(RUN_END_TIME) or math.inf
    paths = [*sources(later), os.path.join(later.string("Iwd"), later.string("Cmd"))]
    saved = [os.path.getmtime(path) for path in paths if os.path.isfile(path)]
    is_between = any(ended < each < later.integer("QDate") + 1 for each in saved)
    # A loop that rewrites one submit file may have saved it again for a further cluster.
    return is_between and not changed_sources(later)


def _is_from_here(job: ClassAd) -> bool:
    try:
        here = os.path.join(os.getcwd(), "")
    except OSError:
        return False
    folders = job.string("Iwd"), job.string(SUBMIT_DIRECTORY)
    return any(
        os.path.join(os.path.realpath(each), "").startswith(here) for each in folders if each
    )
