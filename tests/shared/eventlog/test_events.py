from support.sample_events import event

from kuntur.shared.eventlog.events import UnfinishedJobs

GRADUAL = [
    "CLUSTER_SUBMIT 1.-1",
    "SUBMIT 1.0",
    "JOB_TERMINATED 1.0",
    "SUBMIT 1.1",
    "JOB_ABORTED 1.1",
    "CLUSTER_REMOVE 1.-1",
]


def done_after_each(jobs, lines):
    answers = []
    for line in lines:
        jobs.note(event(*line.split()))
        answers.append(int(jobs.done))
    return answers


def test_a_cluster_that_still_adds_jobs_is_not_done():
    assert done_after_each(UnfinishedJobs(), GRADUAL) == [0, 0, 0, 0, 0, 1]


def test_one_job_of_it_is_waited_for_even_before_it_is_added():
    assert done_after_each(UnfinishedJobs(1, 1), GRADUAL) == [0, 0, 0, 0, 1, 1]
    assert done_after_each(UnfinishedJobs(1, 5), GRADUAL) == [0, 0, 0, 0, 0, 1]


def test_an_id_that_a_new_pool_uses_again_is_waited_for_again():
    lines = ["SUBMIT 1.0", "JOB_TERMINATED 1.0", "SUBMIT 1.0", "JOB_EVICTED 1.0"]
    assert done_after_each(UnfinishedJobs(1, 0), lines) == [0, 1, 0, 0]
