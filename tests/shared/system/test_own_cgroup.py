import math

import pytest

from kuntur.shared.config import load_config
from kuntur.shared.config.settings.startd import MEMORY, NUM_CPUS
from kuntur.shared.system import own_cgroup


def make(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a/b/memory.max": "max", "a/b/cpu.max": "max 100000"}, (math.inf, math.inf)),
        ({"a/memory.max": 500, "a/b/memory.max": 900, "cpu.max": "150000 100000"}, (500, 1.5)),
        ({"a/b/memory.high": 400, "a/b/memory.max": 900}, (400, math.inf)),
        ({"a/cpu.cfs_quota_us": -1, "a/cpu.cfs_period_us": 100}, (math.inf, math.inf)),
        ({"memory.limit_in_bytes": 7, "cpu.cfs_quota_us": 200, "cpu.cfs_period_us": 100}, (7, 2)),
    ],
)
def test_the_tightest_limit_above_a_cgroup_counts(tmp_path, files, expected):
    make(tmp_path, files)
    assert own_cgroup.limits_of([tmp_path / "a" / "b"]) == expected


def offered(**environ):
    config = load_config(environ={"CONDOR_CONFIG": "/dev/null", **environ})
    return config[NUM_CPUS], config[MEMORY]


def test_a_machine_offers_no_more_than_its_cgroup_allows(tmp_path, monkeypatch):
    make(tmp_path, {"memory.max": 300 * 2**20, "cpu.max": "50000 100000"})
    monkeypatch.setattr(own_cgroup, "folders_of", lambda: {"": tmp_path})
    assert offered() == (1, 300)


def test_a_machine_offers_no_more_than_slurm_granted():
    assert offered(SLURM_CPUS_ON_NODE="1", SLURM_MEM_PER_NODE="200") == (1, 200)
    assert offered(SLURM_CPUS_ON_NODE="", SLURM_MEM_PER_NODE="0") == offered()
