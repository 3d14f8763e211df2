"""Which checkpoint is a job's, and which files SPOOL must keep."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.attempts.checkpoint_sweeper import is_wanted
from kuntur.scheduler.schedd.jobs import Attempt, AttemptState, Job, QueuedCluster
from kuntur.scheduler.schedd.lifecycle import events as h
from kuntur.scheduler.schedd.lifecycle.table import decide
from kuntur.scheduler.schedd.queue.autoclusters import Autoclusters
from kuntur.scheduler.schedd.queue.index import JobIndex
from kuntur.shared.classad import ClassAd
from kuntur.shared.protocol.reports import Ended, Exit, Start
from kuntur.shared.protocol.shadow import CommitCheckpoint

FILES = [f"{attempt}.{serial}" for attempt in range(1, 4) for serial in range(1, 4)]


def new_job(**attributes):
    cluster = QueuedCluster(1, ClassAd({"JobStatus": "1", "Owner": '"ann"', **attributes}))
    job, queue = Job(cluster, 0, {}), JobIndex(Autoclusters(1))
    queue.add_cluster(cluster, [job])

    def tell(event):
        if not isinstance(change := decide(job, event, 0), str):
            queue.apply(job, change)

    return job, tell


def granted(number):
    return h.AttemptGranted(Attempt(number, "m", "i", "slot1@m", AttemptState.OFFERED))


NEWS = st.builds(
    CommitCheckpoint,
    st.integers(1, 3),
    st.integers(1, 3),
    error=st.sampled_from([None, None, "no room"]),
)


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(NEWS, max_size=6), min_size=3, max_size=3))
def test_only_newer_checkpoints_of_the_current_attempt_count(runs):
    job, tell = new_job()
    expected, count = "", 0
    for number, news in enumerate(runs, 1):
        tell(granted(number))
        latest = 0
        for keep in news:
            removable = [f for f in FILES if f < str(number + 1) and not is_wanted(job, f)]
            tell(h.CheckpointStored(keep))
            if keep.attempt == number and keep.serial > latest:
                latest = keep.serial
                if keep.error is None:
                    expected, count = f"{number}.{latest}", count + 1
            assert job.ad.string("CheckpointName") == expected not in removable
        tell(h.AttemptLost("its machine has gone"))
        tell(h.CheckpointStored(CommitCheckpoint(number, 9)))
        assert [file for file in FILES if is_wanted(job, file)] == ([expected] if count else [])
    assert job.ad.integer("NumCkpts") == count


@pytest.mark.parametrize(("code", "is_kept"), [(0, False), (1, True)])
def test_a_retry_goes_on_from_the_checkpoint_and_a_repeat_starts_afresh(code, is_kept):
    job, tell = new_job(OnExitRemove="false")
    tell(granted(1))
    tell(h.CheckpointStored(CommitCheckpoint(1, 1)))
    tell(h.AttemptFinished(Ended(1, "exited", start=Start(0, "s", "/", {}), exit=Exit(code)), 3))
    assert job.is_waiting
    assert ("CheckpointName" in job.ad, is_wanted(job, "1.1")) == (is_kept, is_kept)
