import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.worker.containment.limits import JobLimits, LimitPolicy, furthest_over_limit

MIB = 1024
CLAIM = {"Cpus": 2, "Memory": 256, "Disk": 100 * MIB}


def limits(config="", claim=CLAIM, **job):
    return JobLimits.of(ClassAd(job), ClassAd(), claim, LimitPolicy.read(config_from_text(config)))


@pytest.mark.parametrize(
    ("job", "hard_kib"),
    [
        ({"RequestMemory": "200"}, 256 * MIB),
        ({"RequestMemory": "1"}, 256 * MIB),
        ({"RequestMemory": "100 + 50"}, 256 * MIB),
        ({"RequestMemory": 'real("INF")'}, 256 * MIB),
        ({"RequestMemory": 'real("NaN")'}, 256 * MIB),
        ({"RequestMemory": "128", "DefaultRequestMemory": "128"}, 0),
        ({"RequestMemory": "200", "DefaultRequestMemory": "128"}, 256 * MIB),
        ({}, 0),
    ],
)
def test_a_job_that_made_a_request_is_limited_to_its_slots_memory(job, hard_kib):
    assert limits(**job).memory.hard_kib == hard_kib


def test_disk_is_a_hard_limit_only_where_the_site_says_so():
    assert limits(RequestDisk="2048").disk.hard_kib == 0
    assert limits("DISK_LIMIT_POLICY = hard", RequestDisk="2048").disk.hard_kib == 100 * MIB


def test_the_reason_gives_the_request_and_the_peak():
    hold = limits(RequestDisk="2048").disk.exceeded(105 * MIB).hold
    assert (hold.code, hold.subcode) == (34, 104)
    assert "request_disk of 2 MB and its slot's 100 MB while the machine was short" in hold.reason
    assert "Peak usage: 105 MB" in hold.reason


def test_the_job_furthest_over_its_request_gives_way():
    soft = "CGROUP_MEMORY_LIMIT_POLICY = soft"
    small, large = (limits(soft, CLAIM | {"Memory": size}).memory for size in (50, 250))
    exempt = limits("CGROUP_MEMORY_LIMIT_POLICY = none", RequestMemory="50").memory
    assert small.hard_kib == exempt.hard_kib == 0
    uses = {"small": (small, 150 * MIB), "large": (large, 300 * MIB), "exempt": (exempt, 900 * MIB)}
    assert furthest_over_limit(uses) == "small"
    assert furthest_over_limit({"large": (large, 250 * MIB)}) is None
