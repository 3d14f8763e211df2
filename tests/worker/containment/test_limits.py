import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.worker.containment.limits import Limits, Policy, greediest

MIB = 1024
CLAIM = {"Cpus": 2, "Memory": 256, "Disk": 100 * MIB}


def limits(config="", **job):
    return Limits.of(ClassAd(job), ClassAd(), CLAIM, Policy.read(config_from_text(config)))


@pytest.mark.parametrize(
    ("job", "hard_kib"),
    [
        ({"RequestMemory": "200"}, 200 * MIB),
        ({"RequestMemory": "1"}, 32 * MIB),
        ({"RequestMemory": "100 + 50"}, 150 * MIB),
        ({"RequestMemory": 'real("INF")'}, 256 * MIB),
        ({"RequestMemory": 'real("NaN")'}, 256 * MIB),
        ({"RequestMemory": "128", "DefaultRequestMemory": "128"}, 0),
        ({"RequestMemory": "200", "DefaultRequestMemory": "128"}, 200 * MIB),
        ({}, 0),
    ],
)
def test_only_a_request_that_the_job_made_is_a_hard_limit(job, hard_kib):
    assert limits(**job).memory.hard_kib == hard_kib


def test_the_reason_gives_the_request_and_the_peak():
    hold = limits(RequestDisk="2048").disk.exceeded(5 * MIB).hold
    assert (hold.code, hold.subcode) == (34, 104)
    assert "its request_disk of 2 MB. Peak usage: 5 MB" in hold.reason


def test_the_job_furthest_over_its_request_gives_way():
    soft = "CGROUP_MEMORY_LIMIT_POLICY = soft"
    small, large = (limits(soft, RequestMemory=size).memory for size in ("50", "250"))
    exempt = limits("CGROUP_MEMORY_LIMIT_POLICY = none", RequestMemory="50").memory
    assert small.hard_kib == exempt.hard_kib == 0
    uses = {"small": (small, 150 * MIB), "large": (large, 300 * MIB), "exempt": (exempt, 900 * MIB)}
    assert greediest(uses) == "small"
    assert greediest({"large": (large, 250 * MIB)}) is None
