"""What a job meets on a machine, through a whole pool and its commands."""

import os
import signal
import time

import psutil
import pytest
from support.waiting import wait_until

UNTIL_GO = 'until [ -e "$HERE/go" ]; do sleep 0.05; done'


class Jobs:
    """Shell scripts as jobs, in which $HERE is the test's folder."""

    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder

    def submit(self, script, *lines):
        program = self.folder / "job.sh"
        program.write_text(f"#!/bin/sh\nHERE='{self.folder}'\n{script}\n")
        program.chmod(0o755)
        keys = ["executable = job.sh", "log = job.log", "output = job.out", *lines, "queue\n"]
        self.cluster = self.pool.submit("\n".join(keys), self.folder)

    def read(self, name):
        path = self.folder / name
        return wait_until(lambda: path.exists() and path.read_text(), f"the file {name}")

    def attribute(self, name):
        return self.pool.run("condor_q", self.cluster, "-af", name).stdout.strip()

    def finish(self):
        self.pool.run("condor_wait", "-wait", 90, self.folder / "job.log")
        return self.read("job.log")


@pytest.fixture
def jobs(pool, tmp_path):
    made = Jobs(pool, tmp_path)
    yield made
    pool.run("condor_rm", made.cluster, check=False)


def test_a_job_finds_its_variables_and_ads(jobs):
    script = 'env; echo "CWD=$(pwd -P)"; cp "$_CONDOR_JOB_AD" "$_CONDOR_MACHINE_AD" "$HERE"'
    jobs.submit(script, "request_cpus = 2", "should_transfer_files = YES", '+Colour = "red"')
    jobs.finish()
    found = dict(line.split("=", 1) for line in jobs.read("job.out").splitlines())
    assert found["CWD"] == found["_CONDOR_SCRATCH_DIR"]
    assert os.path.realpath(found["TMPDIR"]) == f"{found['CWD']}/.kuntur-tmp"
    assert len(found["TMPDIR"]) <= 75
    assert found["OMP_NUM_THREADS"] == "2"
    assert found["HOME"]
    assert "/usr/bin" in found["PATH"].split(":")
    assert 'Colour = "red"' in jobs.read(".job.ad").splitlines()
    assert {"Cpus = 2", 'OpSys = "LINUX"'} <= set(jobs.read(".machine.ad").splitlines())
    wait_until(lambda: not os.path.exists(found["CWD"]), "the removal of the scratch folder")


def kill_startds(pool):
    killed = set(pool.pids("startd"))
    for pid in killed:
        os.kill(pid, signal.SIGKILL)
    return lambda: len(set(pool.pids("startd")) - killed) == len(killed)


def test_a_job_that_had_not_begun_when_its_startd_died_is_matched_again(jobs, pool):
    due = int(time.time()) + 8
    jobs.submit("date +%s", f"deferral_time = {due}", "deferral_window = 600")
    claimed = f'JobId == "{jobs.cluster}.0"'
    wait_until(lambda: pool.run("condor_status", "-constraint", claimed, "-af", "Name").stdout)
    replaced = kill_startds(pool)
    jobs.finish()
    assert int(jobs.read("job.out")) >= due
    wait_until(replaced, "new startds")


def test_a_job_outlives_its_startd(jobs, pool):
    jobs.submit(f'echo run >> "$HERE/runs"; {UNTIL_GO}; echo done', "should_transfer_files = YES")
    jobs.read("runs")
    replaced = kill_startds(pool)
    (jobs.folder / "go").touch()
    assert "return value 0" in jobs.finish()
    assert (jobs.read("runs"), jobs.read("job.out")) == ("run\n", "done\n")
    wait_until(replaced, "new startds")


def test_a_job_ends_with_its_lease_and_runs_again(jobs, pool):
    jobs.submit(f'echo $$ >> "$HERE/pids"; {UNTIL_GO}', "+JobLeaseDuration = 6")
    first = psutil.Process(int(jobs.read("pids")))
    startds = [psutil.Process(pid) for pid in pool.pids("startd")]
    try:
        for startd in startds:
            startd.suspend()
        wait_until(lambda: not first.is_running(), "the end of the lease")
    finally:
        for startd in startds:
            startd.resume()
    (jobs.folder / "go").touch()
    assert "return value 0" in jobs.finish()
    assert len(jobs.read("pids").split()) == 2


def test_what_a_job_leaves_running_is_killed(jobs):
    stray = """trap "" TERM; echo $$ > "$0/pid"; exec sleep 300"""
    jobs.submit(f"""(setsid sh -c '{stray}' "$HERE" &); {UNTIL_GO}""")
    process = psutil.Process(int(jobs.read("pid")))
    (jobs.folder / "go").touch()
    jobs.finish()
    assert not process.is_running()


def test_a_removed_job_gets_its_kill_sig(jobs, pool):
    script = f"""trap 'echo saved > "$HERE/saved"; exit' USR1; echo up > "$HERE/up"; {UNTIL_GO}"""
    jobs.submit(script, "kill_sig = SIGUSR1")
    jobs.read("up")
    pool.run("condor_rm", jobs.cluster)
    assert jobs.read("saved") == "saved\n"
    assert "aborted" in jobs.finish()


def test_a_deferred_job_waits_for_its_time(jobs):
    due = int(time.time()) + 4
    jobs.submit("date +%s", f"deferral_time = {due}", "deferral_window = 60")
    jobs.finish()
    assert int(jobs.read("job.out")) >= due


def test_a_script_saved_on_windows_is_held_with_that_reason(jobs, pool):
    (jobs.folder / "dos.sh").write_bytes(b"#!/bin/sh\ntrue\n")
    (jobs.folder / "dos.sh").chmod(0o755)
    jobs.submit("", "executable = dos.sh", "hold = true")
    (jobs.folder / "dos.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    pool.run("condor_release", jobs.cluster)
    wait_until(lambda: jobs.attribute("HoldReasonCode") == "6", "the hold")
    assert "CRLF" in jobs.attribute("HoldReason")
    assert "dos.sh" in jobs.attribute("HoldReason")
