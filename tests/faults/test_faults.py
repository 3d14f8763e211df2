"""The quick suite: each kind of fault once. docs/internals/testing.md describes the long one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from faults import schedule
from support.needs import need


@pytest.mark.timeout(900)
def test_every_promise_is_kept_through_each_kind_of_fault(need_programs, tmp_path):
    need_programs("unshare", "mount", "flock")
    as_root = ["--map-root-user"] if os.geteuid() else []
    probe = ["unshare", *as_root, "--mount", "--pid", "--fork", "--mount-proc", "true"]
    need(subprocess.run(probe).returncode == 0, "mount and PID namespaces")
    sizes = {"faults": len(schedule.ESSENTIAL), "jobs": 500, "remove": 3000, "patience": 200}
    options = [f"--{name}={value}" for name, value in sizes.items()]
    command = [sys.executable, Path(__file__).with_name("run.py"), f"--folder={tmp_path}", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "every promise kept" in result.stdout


def test_the_quick_suite_has_every_injury_and_moment_of_the_long_one():
    long = schedule.choose(seed=1, count=5000)
    for aspect in ("injury", "moment"):
        assert {getattr(f, aspect) for f in long} == {
            getattr(f, aspect) for f in schedule.ESSENTIAL
        }


def test_a_seed_fixes_the_faults():
    assert schedule.choose(7, 200) == schedule.choose(7, 200) != schedule.choose(8, 200)
