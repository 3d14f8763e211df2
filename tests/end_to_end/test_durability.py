"""Acknowledged jobs survive the pool's daemons, and each ends once."""

import os
import resource
import signal
import subprocess
from collections import Counter

import pytest
from support.agents import agent_process
from support.needs import htcondor_bindings
from support.pool import Pool
from support.waiting import wait_until

JOBS = 12
WAITER = (
    '#!/bin/sh\necho "$1" >>"$2/started"\nuntil [ -e "$2/go" ]; do sleep 0.1; done\necho "$1"\n'
)


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("fragile"), cpus=4) as pool:
        yield pool


def start_sweep(pool, folder):
    (folder / "waiter").write_text(WAITER)
    (folder / "waiter").chmod(0o755)
    (folder / "started").touch()
    cluster = pool.submit(
        f"executable = waiter\narguments = $(Process) {folder}\noutput = out.$(Process)\n"
        f"environment = SECRET=sesame\nshould_transfer_files = YES\nlog = log\nqueue {JOBS}\n",
        folder,
    )
    wait_until(lambda: len(starts(folder)) == 4, "four running jobs")
    return cluster


def starts(folder):
    return (folder / "started").read_text().split()


def finish_sweep(pool, folder, cluster):
    (folder / "go").touch()
    pool.run("condor_wait", "-wait", 120, folder / "log")
    htcondor2 = htcondor_bindings()
    events = Counter(event.type for event in htcondor2.JobEventLog(str(folder / "log")).events(0))
    assert events[htcondor2.JobEventType.SUBMIT] == JOBS
    assert events[htcondor2.JobEventType.JOB_TERMINATED] == JOBS
    assert [(folder / f"out.{n}").read_text() for n in range(JOBS)] == [
        f"{n}\n" for n in range(JOBS)
    ]
    history = pool.run("condor_history", cluster, "-af", "ProcId", "ExitCode", "Environment ?: Env")
    assert sorted(history.stdout.splitlines()) == sorted(
        f"{n} 0 SECRET=sesame" for n in range(JOBS)
    )


@pytest.mark.parametrize("victim", ["schedd", "negotiator", "shadow", "redis"])
def test_a_killed_daemon_loses_no_job_and_reruns_none(fragile, tmp_path, victim):
    cluster = start_sweep(fragile, tmp_path)
    os.kill(fragile.pid(victim), signal.SIGKILL)
    finish_sweep(fragile, tmp_path, cluster)
    assert len(starts(tmp_path)) == JOBS


def test_down_and_up_keep_the_queue_its_edits_and_the_history(fragile, tmp_path):
    cluster = start_sweep(fragile, tmp_path)
    fragile.run("condor_qedit", f"{cluster}.7", "Note", '"kept"')
    fragile.run("condor_hold", f"{cluster}.7")
    fragile.stop()
    fragile.start()
    kept = fragile.run("condor_q", f"{cluster}.7", "-af", "JobStatus", "Note")
    assert kept.stdout == "5 kept\n"
    fragile.run("condor_release", cluster)
    finish_sweep(fragile, tmp_path, cluster)
    assert fragile.submit("executable = /bin/true\nqueue\n", tmp_path) == cluster + 1


def test_a_local_job_outlives_the_schedd(fragile, tmp_path):
    (tmp_path / "waiter").write_text(WAITER)
    (tmp_path / "waiter").chmod(0o755)
    description = f"universe = local\nexecutable = waiter\narguments = a {tmp_path}\n"
    fragile.submit(f"{description}output = out\nlog = log\nqueue\n", tmp_path)
    wait_until((tmp_path / "started").exists, "the job's start")
    os.kill(fragile.pid("schedd"), signal.SIGKILL)
    (tmp_path / "go").touch()
    fragile.run("condor_wait", "-wait", 60, tmp_path / "log")
    assert (starts(tmp_path), (tmp_path / "out").read_text()) == (["a"], "a\n")


def test_operators_read_jobs_but_not_environments_and_finished_jobs_leave_redis(fragile, tmp_path):
    cluster = start_sweep(fragile, tmp_path)

    def keys():
        names = fragile.run("kuntur", "redis-cli", "KEYS", f"queue:*:{cluster}*").stdout
        return names.split()

    stored = "".join(fragile.run("kuntur", "redis-cli", "HGETALL", k).stdout for k in keys()[:13])
    assert "waiter" in stored
    assert "sesame" not in stored
    finish_sweep(fragile, tmp_path, cluster)
    wait_until(lambda: not keys(), "the jobs to leave Redis")


def cut_power(pool, size_of_redis_file):
    """Redis's file then ends in zeros where its last writes were."""
    pids = [process["pid"] for process in pool.processes()]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    wait_until(lambda: not pool.processes(), "the pool's end")
    with redis_file(pool).open("r+b") as file:
        file.truncate(size_of_redis_file)
        file.truncate(size_of_redis_file + 300)


def redis_file(pool):
    return max(pool.home.glob("redis/appendonlydir/*.incr.aof"))


def test_what_a_power_cut_takes_from_redis_is_replayed_or_else_reported(fragile, tmp_path):
    cluster = start_sweep(fragile, tmp_path)
    size = redis_file(fragile).stat().st_size
    held = fragile.submit("executable = /bin/true\nhold = true\nqueue\n", tmp_path)
    (tmp_path / "go").touch()
    wait_until(lambda: "\n005 " in (tmp_path / "log").read_text(), "a job's end")
    cut_power(fragile, size)
    said = fragile.start().stderr
    assert str(next(fragile.home.glob("redis/damaged-*"))) in said
    assert "lost" not in said
    finish_sweep(fragile, tmp_path, cluster)
    assert fragile.run("condor_q", held, "-af", "JobStatus").stdout == "5\n"

    size = redis_file(fragile).stat().st_size
    lost = fragile.submit("executable = /bin/true\nhold = true\nqueue\n", tmp_path)
    cut_power(fragile, size)
    for path in fragile.home.glob("spool/queue-replay*"):
        path.unlink()
    assert f"as cluster {lost} are gone" in fragile.start().stderr
    assert f"as cluster {lost} are gone" in fragile.run("kuntur", "doctor", check=False).stdout
    fragile.run("condor_rm", held)


def test_followers_of_a_log_on_a_full_disk_wait_for_its_events(fragile, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    fragile.submit("executable = /bin/true\nlog = link/log\nqueue\n", tmp_path)
    fragile.run("condor_wait", tmp_path / "log")
    # To the shadow's agent, this limit is a disk that takes no more of the log.
    agent = agent_process(fragile.home / "run/agents/shadow")
    limits = agent.rlimit(resource.RLIMIT_FSIZE)
    agent.rlimit(resource.RLIMIT_FSIZE, ((tmp_path / "log").stat().st_size, limits[1]))
    try:
        fragile.submit("executable = /bin/true\nlog = link/log\nqueue\n", tmp_path)
        result = fragile.run("condor_wait", "-wait", 0, tmp_path / "log", check=False)
        assert (result.returncode, result.stdout) == (1, "Time expired.\n")
        assert "cannot be written yet" in result.stderr
        command = ["condor_watch_q", "-files", tmp_path / "log", "-exit", "all,done,0"]
        watching = subprocess.Popen(command, env=fragile.env, stdout=-1, stderr=-1)
        assert b"cannot be written yet" in watching.stderr.readline()
    finally:
        agent.rlimit(resource.RLIMIT_FSIZE, limits)
    fragile.run("condor_wait", tmp_path / "log")
    assert (tmp_path / "log").read_text().count("Job terminated.") == 2
    watching.communicate(timeout=60)
    assert watching.returncode == 0


def test_condor_wait_waits_for_a_log_that_is_slow_to_be_made(fragile, tmp_path):
    fragile.submit("executable = /bin/true\nlog = first\nqueue\n", tmp_path)
    agent = agent_process(fragile.home / "run/agents/shadow")
    limits = agent.rlimit(resource.RLIMIT_NOFILE)
    agent.rlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        fragile.submit("executable = /bin/true\nlog = log\nqueue\n", tmp_path)
        command = ["condor_wait", tmp_path / "log"]
        waiting = subprocess.Popen(command, env=fragile.env, stdout=-1, stderr=-1)
        assert b"cannot be written yet" in waiting.stderr.readline()
        assert not (tmp_path / "log").exists()
    finally:
        agent.rlimit(resource.RLIMIT_NOFILE, limits)
    assert waiting.communicate(timeout=60)[0] == b"All jobs done.\n"
