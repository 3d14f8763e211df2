"""Acknowledged jobs survive the pool's daemons, and each ends once."""

import os
import signal
from collections import Counter

import pytest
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
