"""What stays in sight of a job that has its own /tmp. The mounts are tried in test_trust.py."""

import subprocess
import sys

import pytest

from kuntur.shared.agent.process.namespaces import plan_mounts
from kuntur.shared.agent.types import MOUNT_POINT_MODE, Isolation


@pytest.fixture
def tmp(tmp_path):
    (tmp_path / "tmp" / "project" / "run").mkdir(parents=True)
    (tmp_path / "own").mkdir()
    return tmp_path / "tmp"


def kept(tmp, needed=(), named=()):
    plan = plan_mounts(
        Isolation([(str(tmp), str(tmp.parent / "own"))], (), list(map(str, needed)), named)
    )
    return [each.kept for each in plan.replacements]


def test_a_submit_folder_stays_with_the_folders_beside_it(tmp):
    assert kept(tmp, [tmp / "project" / "run", "/home/ann"]) == [{"project"}]


def test_so_does_one_that_is_reached_by_a_link(tmp, tmp_path):
    (tmp_path / "link").symlink_to(tmp / "project" / "run")
    assert kept(tmp, [tmp_path / "link"]) == [{"project"}]


def test_a_job_that_works_in_the_folder_itself_keeps_the_hosts(tmp):
    assert kept(tmp, [tmp]) == []


def test_a_name_is_kept_only_if_there_is_such_a_file(tmp):
    named = [f"{tmp}/{name}" for name in ("project/x", "new", "../tmp", "", "nul\0")]
    assert kept(tmp, named=named) == [{"project"}]


def test_a_container_that_shares_the_hosts_ipc_is_found_unfit_without_ending_the_startd(
    needs_root, need_programs
):
    need_programs("unshare")
    code = "import kuntur.worker.containment.isolation as it; print(it._try_namespaces())"
    command = ["unshare", "--map-root-user", "--mount", sys.executable, "-c", code]
    assert "Operation not permitted" in subprocess.check_output(command, text=True)


def test_a_reused_folder_keeps_only_the_mount_points_that_its_job_needs(tmp_path):
    for name in ("needed", "stale"):
        (tmp_path / name).mkdir(MOUNT_POINT_MODE)
    (tmp_path / "own").mkdir()
    plan_mounts(Isolation([("/tmp", str(tmp_path))], [], ["/tmp/needed/file"], []))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["needed", "own"]
