"""condor_off, condor_on, condor_restart and condor_who in a personal pool."""

import pytest
from support.waiting import wait_until

# It runs until the file `go` appears.
JOB = """
executable = /bin/sh
arguments = "-c 'until test -e {folder}/go; do sleep 0.1; done'"
queue
"""


@pytest.fixture
def pool(reconfigurable_pool):
    yield reconfigurable_pool
    reconfigurable_pool.run("condor_on")


def jobs(pool, *attributes):
    return pool.run("condor_q", "-af", *attributes).stdout.split()


def start_job(pool, folder):
    cluster = pool.submit(JOB.format(folder=folder), folder)
    wait_until(lambda: jobs(pool, "JobStatus") == ["2"], "the job's start")
    return cluster


def test_a_peaceful_schedd_lets_its_job_end_and_starts_no_other(pool, tmp_path):
    first = start_job(pool, tmp_path)
    assert pool.run("condor_who", "-af", "JobId").stdout == f"{first}.0\n"
    assert "once its jobs have left" in pool.run("condor_off", "-peaceful", "-schedd").stderr
    pool.submit(f"executable = /bin/touch\narguments = {tmp_path}/second\nqueue", tmp_path)
    (tmp_path / "go").touch()
    wait_until(lambda: not pool.pids("schedd"), "the schedd's end")
    assert not (tmp_path / "second").exists()
    assert "condor_off has stopped" in pool.run("kuntur", "doctor", check=False).stdout
    assert "Unclaimed" in pool.run("condor_status").stdout
    pool.run("kuntur", "up")
    wait_until((tmp_path / "second").exists, "the second job")


def test_a_restart_keeps_jobs_unless_it_is_fast_and_condor_on_calls_a_stop_off(pool, tmp_path):
    start_job(pool, tmp_path)
    before = pool.pids("startd")
    pool.run("condor_restart", "-daemon", "STARTD")
    assert not set(before) & set(pool.pids("startd"))
    assert jobs(pool, "JobStatus", "NumJobStarts") == ["2", "1"]
    pool.run("condor_off", "-peaceful", "-all")
    pool.run("condor_on", "-name", "localhost")
    pool.run("condor_restart", "-fast", "-startd")
    wait_until(lambda: jobs(pool, "JobStatus", "NumJobStarts") == ["2", "2"], "a second run")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["condor_off", "elsewhere"], "unknown host elsewhere"),
        (["condor_off", "-name", ""], "unknown host"),
        (["condor_off", "-constraint", "false"], "no host matches"),
        (["condor_restart", "-daemon", "stratd"], "-daemon takes"),
        (["condor_config_val", "-name", "elsewhere", "LOG"], "unknown host elsewhere"),
    ],
)
def test_a_mistaken_command_does_nothing(reconfigurable_pool, words, message):
    result = reconfigurable_pool.run(*words, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
