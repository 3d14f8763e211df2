"""Short jobs wait on machines, yet everything holds for them that holds for any idle job."""

import json
import os
import signal
from itertools import accumulate

import pytest
from support.waiting import wait_until

SLOTS = 8
QUICK_JOBS = 16
# A job notes its start. Past the quick ones, it then waits until it is let go.
JOB = f"""#!/bin/sh
echo "$1" >> started
case $1 in job*) [ "${{1#job}}" -lt {QUICK_JOBS} ] && exit 0;; esac
while [ ! -e "go.$1" ] && [ ! -e go ]; do sleep 0.1; done
"""


class Sweep:
    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder
        (folder / "job.sh").write_text(JOB)
        (folder / "job.sh").chmod(0o755)
        (folder / "started").touch()

    def submit(self, name, count, more=""):
        common = "executable = job.sh\nshould_transfer_files = NO\nlog = log"
        text = f"{common}\narguments = {name}$(Process)\n{more}\nqueue {count}"
        return self.pool.submit(text, self.folder)

    def fill(self, slots=SLOTS):
        """Leaves each slot with a job that proves long, and the others waiting in backlogs."""
        self.size = QUICK_JOBS + slots + 6
        self.cluster = self.submit("job", self.size)
        names = [f"job{number}" for number in range(self.size)]

        def is_settled():
            begun = set(self.started())
            self.waiting = set(names) - begun
            self.running = [name for name in names[QUICK_JOBS:] if name in begun]
            return len(self.running) == slots and 2 * self.backlogged() > len(self.waiting)

        wait_until(is_settled, "the backlogs to fill")

    def started(self):
        return (self.folder / "started").read_text().split()

    def backlogged(self):
        machines = self._redis("SMEMBERS", "pool:machines").split()
        beats = self._redis("MGET", *(f"machine:{name}:heartbeat" for name in machines))
        appetites = (json.loads(beat).get("appetites", []) for beat in beats.splitlines())
        return sum(appetite["waiting"] for each in appetites for appetite in each)

    def next_to_start(self, free_a_slot):
        before = len(self.started())
        free_a_slot()
        return wait_until(lambda: self.started()[before:], "a job to start")[0]

    def let_one_go(self):
        (self.folder / f"go.{self.running[0]}").touch()

    def finish(self):
        (self.folder / "go").touch()
        self.pool.run("condor_wait", "-wait", 120, self.folder / "log")

    def on_idle_jobs(self, command, *arguments):
        idle = f"ClusterId == {self.cluster} && JobStatus == 1"
        return self.pool.run(command, "-constraint", idle, *arguments).stdout

    def _redis(self, *words):
        return self.pool.run("kuntur", "redis-cli", *words).stdout


@pytest.fixture(scope="module")
def patient_pool(second_pool):
    second_pool.use(["BACKLOG_MAX_WAIT = 3600"])
    yield second_pool
    second_pool.reset()


@pytest.fixture
def sweep(patient_pool, tmp_path):
    yield (sweep := Sweep(patient_pool, tmp_path))
    sweep.finish()


def test_backlogged_jobs_are_idle_and_a_hold_keeps_them_from_starting(sweep):
    sweep.fill()
    wait_until(
        lambda: (
            sweep.on_idle_jobs("condor_q", "-af", "NumJobMatches ?: 0").split()
            == ["0"] * len(sweep.waiting)
        ),
        "just the backlogged jobs to show as idle, and never matched",
    )
    assert "idle [backlog]" in sweep.pool.run("kuntur", "why", sweep.cluster).stdout
    sweep.on_idle_jobs("condor_hold")
    (sweep.folder / "go").touch()
    sweep.pool.run("condor_wait", "-num", sweep.size - len(sweep.waiting), sweep.folder / "log")
    assert sweep.waiting.isdisjoint(sweep.started())
    sweep.pool.run("condor_release", sweep.cluster)
    sweep.finish()
    assert sorted(sweep.started()) == sorted(f"job{n}" for n in range(sweep.size))


def test_an_edit_reaches_backlogged_jobs(sweep):
    sweep.fill()
    sweep.on_idle_jobs("condor_qedit", "Arguments", '"edited"')
    sweep.finish()
    assert sweep.started().count("edited") == len(sweep.waiting)
    assert sweep.waiting.isdisjoint(sweep.started())


def test_a_removed_job_never_starts(sweep):
    sweep.fill()
    sweep.on_idle_jobs("condor_rm")
    sweep.finish()
    assert sweep.waiting.isdisjoint(sweep.started())


@pytest.mark.parametrize("claim", ["priority = 5", "accounting_group_user = newcomer"])
def test_a_more_deserving_job_gets_the_next_slot(sweep, claim):
    sweep.fill()
    sweep.submit("deserving", 1, claim)
    wait_until(lambda: not sweep.backlogged(), "the backlogs to be recalled")
    assert sweep.next_to_start(sweep.let_one_go) == "deserving0"


def test_a_slot_that_comes_free_elsewhere_goes_to_a_backlogged_job_before_a_lesser_one(sweep):
    holder = sweep.submit("holder", 1, "request_cpus = 4")
    wait_until(sweep.started, "one machine to be taken")
    sweep.fill(slots=4)
    sweep.submit("lesser", 1, "priority = -5")
    before = len(sweep.started())
    sweep.pool.run("condor_rm", holder)
    wait_until(lambda: len(sweep.started()) >= before + 4, "the machine to be filled again")
    assert set(sweep.started()[before:][:4]) <= sweep.waiting


def test_short_jobs_keep_within_max_jobs_running_without_stalling(sweep):
    sweep.pool.use(["BACKLOG_MAX_WAIT = 3600", "MAX_JOBS_RUNNING = 6"])
    (sweep.folder / "job.sh").write_text("#!/bin/sh\necho 1 >> started; echo -1 >> started\n")
    try:
        sweep.submit("job", 200)
        sweep.finish()
    finally:
        sweep.pool.use(["BACKLOG_MAX_WAIT = 3600"])
    assert max(accumulate(map(int, sweep.started()))) <= 6


def test_a_new_startd_loses_no_job_and_runs_none_twice(sweep):
    sweep.fill()
    sweep.next_to_start(sweep.let_one_go)
    for pid in sweep.pool.pids("startd"):
        os.kill(pid, signal.SIGKILL)
    sweep.finish()
    assert sorted(sweep.started()) == sorted(f"job{n}" for n in range(sweep.size))
