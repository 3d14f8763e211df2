import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.job.usage import ClusterUsageCollector

MIB = 1024
CLUSTER = {"RequestMemory": 1024, "RequestCpus": 1, "RequestDisk": 1024 * MIB}
FITTING = {
    "JobStatus": 4,
    "ExitCode": 0,
    "LastRemoteWallClockTime": 100,
    "ResidentSetSize": 800 * MIB,
    "CpusUsage": 1.1,
    "DiskUsage": 700 * MIB,
}


def summed_up(shared, *jobs):
    cluster = ClassAd({name: str(value) for name, value in (CLUSTER | shared).items()})
    collector = ClusterUsageCollector(cluster)
    for job in jobs:
        own = {name: str(value) for name, value in (FITTING | job).items() if value is not None}
        collector.add(ClassAd(own, cluster))
    return collector.consumption()


@pytest.mark.parametrize(
    ("shared", "job", "advice"),
    [
        ({}, {}, []),
        ({}, {"ResidentSetSize": 200 * MIB}, ["request_memory = 256MB"]),
        ({}, {"ResidentSetSize": 2000 * MIB}, ["request_memory = 2560MB"]),
        ({}, {"ResidentSetSize": 200 * MIB, "ExitCode": 1}, []),
        ({}, {"ResidentSetSize": 0, "CpusUsage": None, "DiskUsage": 1}, []),
        ({"AutoRequestMemory": "true"}, {"ResidentSetSize": MIB}, []),
        ({"DefaultRequestDisk": 1024 * MIB}, {"DiskUsage": 1, "DiskProvisioned": 1024 * MIB}, []),
        ({}, {"DiskUsage": 1}, ["request_disk = 128MB"]),
        ({"RequestCpus": 8}, {}, ["request_cpus = 1"]),
        ({}, {"CpusUsage": 3.8}, ["request_cpus = 4"]),
        ({"AllowedExecuteDuration": 105}, {}, ["allowed_execute_duration = 180"]),
        ({"AllowedJobDuration": 1000}, {}, []),
    ],
)
def test_advice_comes_only_when_a_request_is_far_off(shared, job, advice):
    assert [use.advice for use in summed_up(shared, job).uses if use.advice] == advice


def test_only_jobs_that_ran_to_an_exit_count():
    jobs = [{"ResidentSetSize": size * MIB} for size in (100, 900, 200)]
    used = summed_up({}, *jobs, {"JobStatus": 3, "ResidentSetSize": 5000 * MIB})
    assert (used.jobs, used.uses[0]) == (3, ("memory", 1024, False, 200, 900, ""))
    assert summed_up({}, {"JobStatus": 3}) is None
