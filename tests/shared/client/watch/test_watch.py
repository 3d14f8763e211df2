from collections import Counter

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sample_events import event

from kuntur.cli.views.watch_q import FrameOptions, frame, progress_bar
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client.watch.default_jobs import choose_clusters
from kuntur.shared.client.watch.log_tracker import ExitCondition, LogTracker, WatchedLogs
from kuntur.shared.eventlog.events import EventType

TABLE_ONLY = FrameOptions(progress=False, row_progress=False, summary=False, updated_at=False)


def tracked(*happenings, log="/log"):
    tracker = LogTracker()
    for happening in happenings:
        tracker.note(event(*happening.split()), log)
    return tracker


def rows(tracker, names, layout):
    text = click.unstyle(frame(tracker.clusters.values(), names, layout, 80, ""))
    return [" ".join(line.split()) for line in text.splitlines()[1:]]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [("all,done", False), ("any,done", True), ("none,active", True), ("ANY, Held, 1", False)],
)
def test_a_removed_job_is_neither_done_nor_active(condition, holds):
    tracker = tracked("JOB_TERMINATED 1.0", "JOB_ABORTED 1.1", "JOB_EVICTED 1.1")
    assert ExitCondition.parse(condition).holds(tracker.statuses()) is holds


def test_a_cluster_that_still_adds_jobs_is_not_done():
    tracker = tracked("CLUSTER_SUBMIT 1.-1", "SUBMIT 1.0", "JOB_TERMINATED 1.0")
    assert not ExitCondition.parse("all,done").holds(tracker.statuses())


def test_clusters_of_one_batch_share_a_row():
    tracker = tracked("SUBMIT 9.0", "EXECUTE 9.1", "SUBMIT 10.0", "SUBMIT 11.0", "SUBMIT 11.1")
    assert rows(tracker, {9: "a\nb", 10: "a\nb"}, TABLE_ONLY) == [
        "a b 2 1 - 3 9.0 ... 10.0",
        "ID: 11 2 - - 2 11.0, 11.1",
    ]


def test_paths_are_shortened_as_far_as_they_stay_distinct(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("results/today", "reports"):
        (tmp_path / name).mkdir(parents=True)
    tracker = tracked("SUBMIT 1.0", log=f"{tmp_path}/results/today/job.log")
    layout = TABLE_ONLY._replace(groupby="log", abbreviate=True)
    assert rows(tracker, {}, layout) == ["./res/t/job.log 1 - - 1 1.0"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(EventType), st.integers(0, 3))), st.integers(2, 100))
def test_counts_agree_with_the_jobs_and_bars_fill_their_width(happenings, width):
    tracker = tracked("GENERIC 1.0", *(f"{kind.name} 1.{proc}" for kind, proc in happenings))
    cluster = tracker.clusters[1]
    assert +cluster.counts == Counter(cluster.jobs.values())
    assert len(click.unstyle(progress_bar(cluster.counts, width))) == min(width, 79)


def test_named_clusters_are_watched_alone_in_a_shared_log():
    sources = WatchedLogs()
    logged = ClassAd({"ClusterId": "1", "Iwd": '"/data"', "UserLog": '"a.log"'})
    sources.add([logged, ClassAd({"ClusterId": "2"})], whole_logs=False)
    assert [sources.includes("/data/a.log", cluster) for cluster in (1, 3)] == [True, False]
    assert sources.without_log == {2}
    sources.add([logged], whole_logs=True)
    assert sources.includes("/data/a.log", 3)


def first_job(cluster, time, folder, **more):
    values = {"ClusterId": cluster, "QDate": time, "Iwd": str(folder)} | more
    return ClassAd({name: literal(value) for name, value in values.items()})


def test_only_this_folders_unbroken_run_of_submits_goes_with_the_latest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = [
        first_job(1, 0, tmp_path),
        first_job(2, 100, tmp_path / "below"),
        first_job(3, 108, "/"),
        first_job(4, 116, tmp_path),
        first_job(5, 117, tmp_path),
        first_job(6, 117, tmp_path, RemoveReason="via condor_rm (by user ann)"),
        first_job(7, 120, tmp_path, RerunOfCluster=4),
    ]
    assert choose_clusters([], jobs, [], 121) == [2, 5, 7]


def test_an_ended_cluster_joins_queued_ones_only_while_it_is_news(tmp_path):
    jobs = [first_job(1, 0, tmp_path), first_job(2, 100, tmp_path)]
    assert choose_clusters([1], jobs, [], 101) == [1, 2]
    assert choose_clusters([1], jobs, [2], 101) == choose_clusters([1], jobs, [], 10_000) == [1]
    assert choose_clusters([], jobs, [2], 10_000) == [2]
