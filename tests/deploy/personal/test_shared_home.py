"""A second host that sees a pool's folder. The first is known by what its master writes."""

import contextlib
import os
import subprocess
import threading

import pytest
from support import poolless
from support.needs import need

from kuntur.deploy.home import Home, PoolError
from kuntur.deploy.master.control import MasterStatus
from kuntur.deploy.personal import lifecycle
from kuntur.shared.daemon.processes import Process
from kuntur.shared.ipc import sockets


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    master = Process(os.getpid(), "another boot/1")
    MasterStatus(master, "running", [], 0, "", str(tmp_path / "run"), "login1.test").write(home)
    return home


def test_a_second_host_leaves_a_running_pool_alone(need_programs, pool):
    need_programs("unshare", "hostname")
    as_root = ["--map-root-user"] if os.geteuid() else []
    second = ["unshare", *as_root, "--uts", "--pid", "--fork", "--mount-proc"]
    need(subprocess.run([*second, "true"]).returncode == 0, "UTS and PID namespaces")
    before = pool.processes()
    for command in ("up", "down", "backup saved", "ps", "doctor"):
        script = f"hostname login2.test && kuntur {command}"
        result = pool.run(*second, "sh", "-c", script, check=False)
        assert result.returncode == 1
        assert f" on {os.uname().nodename}" in result.stdout + result.stderr
    assert pool.processes() == before


@pytest.mark.parametrize("writer", ["master.json", "redis/appendonlydir/appendonly.1.incr.aof"])
def test_writes_show_a_running_pool_where_locks_do_not_reach(home, writer):
    path = home.path / writer
    path.parent.mkdir(parents=True, exist_ok=True)
    writing = threading.Timer(0.1, path.touch)
    with pytest.raises(PoolError, match=r"is running on login1\.test"):
        lifecycle.require_no_other_host(home, lambda _: writing.start())


def test_a_pool_whose_host_has_crashed_is_taken_over(home):
    os.utime(home.status, (0, 0))
    said = []
    lifecycle.require_no_other_host(home, said.append)
    assert said == ["The pool no longer runs on login1.test."]


def test_commands_name_the_host(home):
    (home.path / "run").mkdir()
    with contextlib.closing(sockets.listen(home.path / "run" / "schedd.sock")):
        pass  # another host's socket refuses connections in the same way
    status, _, complaint = poolless.run(home.path, "condor_q")
    assert status == 1
    assert "was started on login1.test" in complaint
