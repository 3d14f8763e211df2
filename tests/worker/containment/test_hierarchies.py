"""Version 2 is tried on a plain folder, since a host has its controllers in one version only."""

import errno

import pytest

from kuntur.worker.containment.cgroups import CgroupLimits, CgroupV1, CgroupV2, find_hierarchy


def mount(point, kind, options="rw", root="/"):
    return f"30 20 0:25 {root} {point} rw,relatime shared:9 - {kind} {kind} {options}\n"


@pytest.fixture
def unit(tmp_path):
    folder = tmp_path / "system.slice" / "kuntur.service"
    (folder / "base" / "job").mkdir(parents=True)
    (folder / "cgroup.controllers").write_text("cpuset cpu io memory pids\n")
    (folder / "cgroup.procs").write_text("41\n")
    return folder


@pytest.mark.parametrize("leaf", ["", "/daemons"])
def test_a_delegated_unit_is_found_also_from_its_leaf(tmp_path, unit, leaf):
    found = find_hierarchy(f"0::/system.slice/kuntur.service{leaf}\n", mount(tmp_path, "cgroup2"))
    assert found.folders("base") == [unit / "base"]
    assert found.daemon_folders() == [unit / "daemons"]


def test_a_cgroup_that_is_not_delegated_is_left_alone(tmp_path, unit):
    unit.rename(unit.with_name("session-3.scope"))
    assert not find_hierarchy("0::/system.slice/session-3.scope\n", mount(tmp_path, "cgroup2"))


def test_without_the_memory_controller_there_is_no_hierarchy(tmp_path, unit):
    (unit / "cgroup.controllers").write_text("hugetlb\n")
    assert not find_hierarchy("0::/system.slice/kuntur.service\n", mount(tmp_path, "cgroup2"))


def test_version_1_is_found_beneath_the_daemons_own_cgroups(tmp_path):
    for folder in ("memory/own", "cpu"):
        (tmp_path / folder).mkdir(parents=True)
    mounts = mount(tmp_path / "memory", "cgroup", "rw,memory", root="/box")
    mounts += mount(tmp_path / "cpu", "cgroup", "rw,cpu,cpuacct")
    found = find_hierarchy("4:memory:/box/own\n2:cpu,cpuacct:/\n0::/\n", mounts)
    assert isinstance(found, CgroupV1)
    assert found.folders("a") == [tmp_path / "memory/own/a", tmp_path / "cpu/a"]


def test_version_2_hands_its_controllers_down_and_takes_them_back(unit):
    controls = [folder / "cgroup.subtree_control" for folder in (unit, unit / "base")]
    hierarchy = CgroupV2(unit)
    hierarchy.prepare("base", cpus=4)
    assert (unit / "daemons" / "cgroup.procs").read_text() == "41"
    assert {file.read_text() for file in controls} == {"+memory +cpu +pids"}
    hierarchy.retire("base")
    assert {file.read_text() for file in controls} == {"-memory -cpu -pids"}


def test_version_2_moves_processes_again_if_one_slipped_past(unit, monkeypatch):
    hierarchy = CgroupV2(unit)
    hand_down = hierarchy._set_subtree_control

    def busy_once(folder, sign):
        monkeypatch.setattr(hierarchy, "_set_subtree_control", hand_down)
        (unit / "cgroup.procs").write_text("42\n")
        raise OSError(errno.EBUSY, "busy")

    monkeypatch.setattr(hierarchy, "_set_subtree_control", busy_once)
    hierarchy.prepare("base", cpus=4)
    assert (unit / "daemons" / "cgroup.procs").read_text() == "42"
    assert (unit / "base" / "cgroup.subtree_control").read_text() == "+memory +cpu +pids"


def test_version_2_limits_and_events(unit):
    job, hierarchy = unit / "base" / "job", CgroupV2(unit)
    (job / "memory.swap.max").write_text("max")
    hierarchy.limit("base/job", CgroupLimits(memory_kib=2048, cpus=3, caps_cpus=True, threads=99))
    assert {file.name: file.read_text() for file in job.iterdir()} == {
        "memory.max": "2097152",
        "memory.swap.max": "0",
        "cpu.weight": "300",
        "cpu.max": "300000 100000",
        "pids.max": "99",
    }
    (job / "memory.events").write_text("low 0\nhigh 0\nmax 7\noom 0\noom_kill 1\n")
    assert hierarchy.memory_kills("base/job") == 1
    assert not hierarchy.reached_memory_limit("base/job")
