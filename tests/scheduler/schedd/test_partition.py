"""Deciding once for like jobs gives what deciding for each job would."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.jobs import (
    Job,
    JobPlace,
    QueuedCluster,
    partition_by,
    partition_in_turns,
)
from kuntur.scheduler.schedd.lifecycle.log_entries import submit_entries
from kuntur.scheduler.schedd.queue.autoclusters import Autoclusters, SignificantAttributes
from kuntur.scheduler.schedd.queue.index import JobIndex
from kuntur.shared.classad import ClassAd, parse
from kuntur.shared.classad.analysis import sole_inputs
from kuntur.shared.classad.limits import MAX_STEPS, meter
from kuntur.shared.eventlog.events import EventType

SHARED = {"JobStatus": "1", "Requirements": "Memory >= A", "A": "1", "B": "2", "UserLog": '"/l"'}
NAMES = st.sampled_from(["A", "a", "B", "C", "JobStatus", "UserLog", "PeriodicHold", "Args"])
TEXTS = st.sampled_from(["1", "5", "B", "C + 1", '"$$(X)"', '"/m"', '"\0"', "ProcId"])
SWEEPS = st.lists(st.dictionaries(NAMES, TEXTS, max_size=3), min_size=1, max_size=8)
CONSTRAINTS = st.sampled_from(
    ["A == 1", "MY.B > A", "C =?= 5", 'MY[strcat("C")] == 1', 'eval(strcat("C")) == 1', "true"]
)
seeded = settings(derandomize=True, max_examples=150, deadline=None)


def sweep(owns):
    cluster = QueuedCluster(1, ClassAd(SHARED))
    return [Job(cluster, proc, {"ProcId": str(proc), **own}) for proc, own in enumerate(owns * 2)]


def indexes(queue):
    groups = {
        name: sorted(autocluster.jobs) for name, autocluster in queue.autoclusters.by_name.items()
    }
    return (
        groups,
        +queue.totals(),
        sorted(j.id for jobs in queue.with_policy.values() for j in jobs),
    )


@seeded
@given(SWEEPS)
def test_a_row_holds_what_an_ad_would(owns):
    for job, own in zip(sweep(owns), owns, strict=False):
        ad = ClassAd({"ProcId": str(job.id.proc), **own}, job.cluster.ad)
        assert (job.ad.attributes(), job.status) == (ad.attributes(), ad.integer("JobStatus"))
        job.open_ad().set("C", 7)
        job.repack()
        ad.set("C", 7)
        assert job.own() == ad.own()


@seeded
@given(SWEEPS)
def test_jobs_admitted_together_are_indexed_and_regrouped_as_one_by_one(owns):
    together, singly = JobIndex(Autoclusters(1)), JobIndex(Autoclusters(1))
    jobs = sweep(owns)
    together.add_cluster(jobs[0].cluster, jobs)
    for piece in together.autoclusters.set_significant("", ["B"]):
        together.autoclusters.regroup(piece)
    assert not list(singly.autoclusters.set_significant("", ["B"]))
    for job in sweep(owns):
        singly.admit(job)
    assert indexes(together) == indexes(singly)
    assert all(job.place is JobPlace.QUEUE for job in jobs)


@seeded
@given(SWEEPS)
def test_a_jobs_autocluster_does_not_depend_on_the_jobs_before_it(owns):
    seasoned = SignificantAttributes()
    for job in sweep(owns):
        assert seasoned.of(job) == SignificantAttributes().of(job)


@pytest.mark.slow
@seeded
@given(SWEEPS, CONSTRAINTS)
def test_agreeing_jobs_give_a_constraint_one_value(owns, constraint):
    jobs = sweep(owns)
    lists = list(partition_by(jobs, reads=lambda job: sole_inputs(job.ad, constraint)))
    assert sorted(job.id for job_class in lists for job in job_class) == [job.id for job in jobs]
    for job_class in lists:
        assert len({parse(constraint).evaluate(job.ad) for job in job_class}) == 1


def test_a_job_that_changes_during_a_pause_does_not_speak_for_its_old_class(monkeypatch):
    monkeypatch.setattr("kuntur.scheduler.schedd.jobs.TURN_SECONDS", -1)
    jobs = sweep([{"JobStatus": "5"}, {}, {}])

    async def lists():
        asyncio.get_running_loop().call_soon(lambda: jobs[1].open_ad().set("JobStatus", 2))
        found = partition_in_turns(jobs, lambda job: sole_inputs(job.ad, "JobStatus == 2"))
        return [[job.id.proc for job in job_class] async for job_class in found]

    assert asyncio.run(lists()) == [[0, 3], [1], [2, 4, 5]]


def test_a_plain_sweep_is_one_list():
    jobs = sweep([{"Args": f'"{number}"'} for number in range(50)])
    assert list(partition_by(jobs, reads=lambda job: sole_inputs(job.ad, "JobStatus == 1"))) == [
        jobs
    ]


@seeded
@given(SWEEPS)
def test_each_job_has_its_submit_event_in_order_and_in_its_own_log(owns):
    jobs = sweep(owns)

    def told(some):
        entries = submit_entries(some, "host", 0)
        return [(event, entry.logs) for entry in entries for event in entry.events()]

    assert told(jobs) == [event for job in jobs for event in told([job])]


@pytest.mark.parametrize(
    "costly",
    [{"JobAdInformationAttrs": '"A13"'}, {"SubmitEventNotes": "string(A13)"}],
    ids=["logged attribute", "note"],
)
def test_costly_formulas_in_submit_events_share_one_limit(costly):
    doubled = {f"A{n + 1}": f"A{n} + A{n}" for n in range(13)}
    shared = {"Owner": '"ann"', "UserLog": '"/log"', "A0": "ProcId"} | doubled | costly
    cluster = QueuedCluster(1, ClassAd(shared))
    jobs = [Job(cluster, proc, {"ProcId": str(proc)}) for proc in range(200)]
    before = meter.steps
    entries = submit_entries(jobs, "host", 0)
    assert meter.steps - before < 2 * MAX_STEPS
    logged = [event for entry in entries if entry.logs for event in entry.events()]
    assert [event.proc for event in logged if event.type is EventType.SUBMIT] == [*range(200)]


def test_the_oldest_job_is_found_after_most_have_gone():
    jobs, autoclusters = sweep([{}] * 500), Autoclusters(1)
    autoclusters.add_all(jobs)
    for job in jobs[:900]:
        autoclusters.discard(job)
    [autocluster] = autoclusters.by_name.values()
    assert autocluster.oldest() is jobs[900]
