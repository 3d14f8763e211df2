"""`kuntur up`, `down`, `ps`, `redis-cli` and `condor_reconfig`, on real pools."""

import json
import os
import shutil
import signal
import stat
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from support.pool import Pool
from support.waiting import wait_until

from kuntur.shared.daemon.processes import Process

EXAMPLES = Path(__file__).parents[3] / "examples"
SINGLE = ["master", "redis", "rabbitmq", "schedd", "shadow", "negotiator"]


@pytest.fixture
def new_pool(tmp_path):
    """Not started, and in a folder whose name is awkward for sockets and shells."""
    pool = Pool(tmp_path / ("deep " * 25 + "it's $HOME [é*"))
    yield pool
    pool.stop()


def family(pool):
    master = psutil.Process(pool.pid("master"))
    return [master, *master.children(recursive=True)]


def identities(processes):
    return [Process.of(process.pid) for process in processes]


def start_long_job(pool, folder):
    """Its cluster, and a process that has left the job's session."""
    script = folder / "long.sh"
    script.write_text(f"#!/bin/sh\nsetsid sleep 600 &\necho $! >> {folder}/pids\nwait\n")
    script.chmod(0o755)
    cluster = pool.submit("executable = long.sh\nqueue", folder)
    pid = wait_until(lambda: (folder / "pids").exists() and (folder / "pids").read_text())
    return cluster, Process.of(int(pid))


def test_ps_lists_each_process(pool):
    assert Counter(each["name"] for each in pool.processes()) == Counter(SINGLE + ["startd"] * 2)
    assert "startd.worker2." in pool.run("kuntur", "ps").stdout


def test_up_again_changes_nothing(pool):
    before = pool.processes()
    assert "already up" in pool.run("kuntur", "up").stdout
    refused = pool.run("kuntur", "up", "--workers", "5", check=False)
    assert refused.returncode == 1
    assert "another --workers" in refused.stderr
    assert pool.processes() == before


def test_the_pool_is_private(pool):
    assert stat.S_IMODE(pool.home.stat().st_mode) == 0o700
    files = list((pool.home / "credentials").iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    passwords = {urlsplit(json.loads(file.read_text())["collector"]).password for file in files}
    assert len(passwords) == len(files)
    addresses = set()
    for process in map(psutil.Process, (each["pid"] for each in pool.processes())):
        assert not any(password in " ".join(process.cmdline()) for password in passwords)
        addresses |= {each.laddr.ip for each in process.net_connections()}
    assert addresses == {"127.0.0.1"}


def test_redis_cli_reads_and_cannot_write(pool):
    machines = pool.run("kuntur", "redis-cli", "--raw", "smembers", "pool:machines").stdout.split()
    assert sorted(name.partition(".")[0] for name in machines) == ["worker1", "worker2"]
    assert "NOPERM" in pool.run("kuntur", "redis-cli", "del", "pool:machines", check=False).stdout


def test_the_example_sweep_comes_out_right(pool, tmp_path):
    folder = tmp_path / "ising"
    shutil.copytree(EXAMPLES / "ising", folder, ignore=shutil.ignore_patterns("results"))
    (folder / "results").mkdir()
    pool.run("condor_submit", "sweep.sub", cwd=folder)
    pool.run("condor_wait", "-wait", "120", "results/sweep.log", cwd=folder)
    assert "16 of 16 results agree" in pool.run("./report.py", cwd=folder).stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", ["kuntur ps", "kuntur redis-cli ping", "condor_reconfig"])
def test_with_no_pool_a_command_says_how_to_start_one(new_pool, command):
    result = new_pool.run(*command.split(), check=False)
    assert result.returncode == 1
    assert "kuntur up" in result.stderr
    assert not new_pool.home.exists()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["", "NUM_CPUS = many"], "pool.config, line 2"),
        (["what is this"], "pool.config, line 1"),
        (["SCHEDD_NAME = a b"], "pool.config, line 1: SCHEDD_NAME"),
        (["LOG = logs"], "not an absolute path"),
    ],
)
@pytest.mark.brokers
def test_a_bad_configuration_starts_nothing(new_pool, lines, message):
    new_pool.configure(lines)
    result = new_pool.run("kuntur", "up", "--config", new_pool.config_file, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert new_pool.processes() == []
    assert "include" not in (new_pool.home / "condor_config").read_text()


@pytest.mark.brokers
def test_someone_elses_condor_config_is_left_alone(new_pool):
    new_pool.home.mkdir()
    (new_pool.home / "condor_config").write_text("MINE = 1\n")
    assert "--config" in new_pool.run("kuntur", "up", check=False).stderr
    assert (new_pool.home / "condor_config").read_text() == "MINE = 1\n"


@pytest.mark.brokers
def test_a_failed_start_names_the_process_and_leaves_nothing(new_pool):
    (new_pool.home / "redis" / "appendonlydir").mkdir(parents=True)
    (new_pool.home / "redis" / "appendonlydir" / "appendonly.aof.manifest").write_text("damaged\n")
    result = new_pool.run("kuntur", "up", check=False)
    assert result.returncode == 1
    assert "redis exited with status 1" in result.stderr
    assert "manifest" in result.stderr
    assert str(new_pool.home / "log" / "redis.log") in result.stderr
    folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    assert not [folder for folder in folders if folder.startswith(str(new_pool.home))]


@pytest.mark.brokers
def test_reconfig_checks_first_and_down_and_up_keep_everything(new_pool, tmp_path):
    pool = new_pool
    pool.configure(["NUM_CUPS = 2"])
    (pool.folder / "structlog.py").write_text("raise SystemExit('shadowed')")
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda _: pool.start(), range(2)))
    assert sorted("already up" in result.stdout for result in results) == [False, True]
    assert "did you mean NUM_CPUS" in "".join(result.stderr for result in results)

    pool.configure(["", "START = (("])
    assert "pool.config, line 2" in pool.run("condor_reconfig", check=False).stderr
    pool.configure(["COLOUR = 7", "STARTD_ATTRS = COLOUR"])
    pool.run("condor_reconfig")
    wait_until(lambda: pool.run("condor_status", "-af", "COLOUR").stdout.startswith("7"))

    cluster, job = start_long_job(pool, tmp_path)
    processes = [job, *identities(family(pool))]
    wait_until(lambda: pool.run("condor_q", "-af", "JobStatus").stdout == "2\n")
    assert f"Evicting 1 running job ({cluster}.0)" in pool.stop().stdout
    assert [process for process in processes if process.is_alive] == []

    pool.run("kuntur", "up", "--memory", "777")
    assert pool.run("condor_q", "-af", "ClusterId").stdout.split() == [str(cluster)]
    values = pool.run("condor_config_val", "NUM_CPUS", "MEMORY", "COLOUR").stdout
    assert values.split() == ["4", "777", "7"]

    processes = identities(family(pool))
    shutil.rmtree(pool.home, ignore_errors=True)
    wait_until(lambda: not any(each.is_alive for each in processes), "a deleted pool to stop")


@pytest.mark.brokers
def test_jobs_outlive_a_killed_master_and_down_still_ends_them(new_pool, tmp_path):
    pool = new_pool
    pool.start()
    _, job = start_long_job(pool, tmp_path)
    first = [Process.of(each["pid"]) for each in pool.processes()]
    os.kill(pool.pid("master"), signal.SIGKILL)
    wait_until(lambda: not first[0].is_alive)

    pool.run("kuntur", "up")
    assert not any(process.is_alive for process in first)
    assert job.is_alive

    processes = [job, *identities(family(pool))]
    for pid in [pool.pid("master"), pool.pid("startd")]:
        os.kill(pid, signal.SIGKILL)
    pool.stop()
    assert [process for process in processes if process.is_alive] == []
