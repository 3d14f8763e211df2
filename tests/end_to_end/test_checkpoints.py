"""Jobs that go on where they were: with their files, by their own checkpoints, and by CRIU."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from support.criu import need_criu
from support.waiting import wait_until

from kuntur.shared.eventlog.events import EventType
from kuntur.shared.eventlog.reader import LogReader

EXAMPLES = Path(__file__).parents[2] / "examples" / "checkpoint"
WAIT = 'echo run >>"$HERE/started"; until [ -e "$HERE/go" ]; do sleep 0.1; done'
SELF_SAVING = ["checkpoint_exit_code = 85", "should_transfer_files = YES"]
# Exits 85 twice, then waits.
STEPS = f"""
n=$(cat state 2>/dev/null || echo 0)
echo "from $n"
[ $n -lt 2 ] && {{ echo $((n + 1)) >state; echo junk >junk; exit 85; }}
{WAIT}
ls junk 2>/dev/null
"""
# Its count lives in memory alone, and goes to stdout and to a file that stays open.
COUNTER = """
echo run >>"$HERE/started"
exec 3>numbers
n=0
until [ -e "$HERE/go" ]; do n=$((n + 1)); echo $n; echo $n >&3; sleep 0.05; done
exit 7
"""


class Job:
    """It runs on one worker at a time, which the test chooses."""

    def __init__(self, pool, folder, script, *lines):
        self.pool, self.folder = pool, folder
        self.workers = sorted(set(pool.run("condor_status", "-af", "Machine").stdout.split()))
        (folder / "job.sh").write_text(f"#!/bin/bash\nHERE={folder}\n{script}\n")
        (folder / "job.sh").chmod(0o755)
        usual = ["executable = job.sh", "log = log", "output = out", "error = err"]
        placed = [f'+Wanted = "{self.workers[0]}"', "requirements = Machine == MY.Wanted"]
        self.id = f"{pool.submit(chr(10).join([*usual, *placed, *lines, 'queue']), folder)}.0"
        self.spool = pool.home / "spool" / "checkpoints" / self.id

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def events(self, kind):
        log = LogReader(self.folder / "log")
        return [event.details for event in log.read() if event.type == kind]

    def warnings(self):
        return [warning["ErrorMsg"] for warning in self.events(EventType.REMOTE_ERROR)]

    def await_starts(self, count):
        wait_until(lambda: len(self.lines("started")) >= count, f"start {count}")

    def await_events(self, kind, count=1):
        wait_until(lambda: len(self.events(kind)) >= count, f"{count} of {kind.name}")
        return self.events(kind)[count - 1]

    def want(self, worker):
        self.pool.run("condor_qedit", self.id, "Wanted", f'"{worker}"')

    def evict(self, *options, to=1):
        """To another worker; with None it stays idle."""
        before = len(self.events(EventType.JOB_EVICTED))
        self.await_events(EventType.EXECUTE, before + 1)
        self.want("none" if to is None else self.workers[to])
        self.pool.run("condor_vacate_job", *options, self.id)
        return self.await_events(EventType.JOB_EVICTED, before + 1)

    def finish(self):
        (self.folder / "go").touch()
        ended = self.await_events(EventType.JOB_TERMINATED)
        wait_until(lambda: not self.spool.exists(), "the checkpoint to be removed")
        return ended

    def hosts(self):
        return [run["SlotName"].partition("@")[2] for run in self.events(EventType.EXECUTE)]


def kill(pool, name):
    for pid in pool.pids(name):
        os.kill(pid, signal.SIGKILL)


def is_count(lines):
    return len(lines) > 1 and lines == [str(number) for number in range(1, len(lines) + 1)]


@pytest.mark.parametrize(
    ("erase", "output"), [("true", ["run"]), ("false", ["run", "leaving", "run"])]
)
def test_an_evicted_jobs_files_follow_it(pool, tmp_path, erase, output):
    for name in ("changed", "untouched"):
        (tmp_path / name).write_text("input\n")
    script = f"""
        trap 'echo leaving; mkdir -p a/b; echo saved >a/b/c; ln -s a/b/c link
              echo more >>changed; exit 1' TERM
        echo run; {WAIT}; cat link changed untouched >found"""
    lines = [
        "when_to_transfer_output = ON_EXIT_OR_EVICT",
        f"erase_output_and_error_on_restart = {erase}",
    ]
    job = Job(pool, tmp_path, script, *lines, "transfer_input_files = changed, untouched")
    job.await_starts(1)
    assert job.evict()["Checkpointed"]
    job.await_starts(2)
    assert job.lines("changed") == ["input"]
    assert job.spool.stat().st_mode & 0o077 == 0
    untouched = (tmp_path / "untouched").stat()
    job.finish()
    assert job.hosts() == job.workers
    assert job.lines("found") == ["saved", "input", "more", "input"]
    assert job.lines("changed") == ["input", "more"]
    assert (tmp_path / "untouched").stat().st_ino == untouched.st_ino
    assert job.lines("out") == output


@pytest.mark.parametrize(
    "how",
    ["should_transfer_files = NO", "stream_output = true", "universe = local\nrequirements = true"],
)
def test_output_can_continue_without_a_checkpoint(pool, tmp_path, how):
    (tmp_path / "out").write_text("of another job\n")
    lines = ["should_transfer_files = YES", how, "erase_output_and_error_on_restart = false"]
    job = Job(pool, tmp_path, f"echo run; {WAIT}", *lines)
    job.await_starts(1)
    job.evict()
    job.await_starts(2)
    job.finish()
    assert job.lines("out") == ["run", "run"]


def test_a_checkpoint_outlives_its_worker_and_the_daemons(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    job = Job(pool, tmp_path, STEPS, *SELF_SAVING, "transfer_checkpoint_files = state")
    job.await_starts(1)
    wait_until(lambda: len(os.listdir(job.spool)) == 1, "the first checkpoint to be removed")
    assert pool.run("condor_qedit", job.id, "CheckpointName", '"1.1"', check=False).returncode
    kill(pool, "shadow")
    kill(pool, "schedd")
    wait_until(lambda: not pool.run("condor_q", check=False).returncode, "the schedd")
    assert not job.evict("-fast")["Checkpointed"]  # the worker gives nothing back
    job.await_starts(2)
    assert pool.run("condor_q", job.id, "-af", "NumCkpts").stdout.split() == ["2"]
    job.finish()
    assert job.lines("out") == ["from 0", "from 1", "from 2"]  # the lost run's line is taken back


def test_a_job_on_a_shared_file_system_is_just_started_again(pool, tmp_path):
    job = Job(pool, tmp_path, STEPS, "checkpoint_exit_code = 85", "should_transfer_files = NO")
    job.finish()
    assert job.lines("out") == ["from 0", "from 1", "from 2", "junk"]
    assert len(job.hosts()) == 1


def test_a_damaged_checkpoint_means_a_fresh_start_and_a_warning(pool, tmp_path):
    job = Job(pool, tmp_path, STEPS, *SELF_SAVING)
    job.await_starts(1)
    job.evict(to=None)
    wait_until(lambda: len(os.listdir(job.spool)) == 1, "the first checkpoint to be removed")
    [file] = job.spool.iterdir()
    file.write_bytes(file.read_bytes().replace(b"junk", b"JUNK"))
    job.want(job.workers[1])
    job.await_starts(2)
    job.finish()
    assert job.lines("out") == ["from 0", "from 1", "from 2", "junk"]
    assert job.warnings() == [
        "The checkpoint could not be restored, so the job starts afresh: "
        "it has been damaged in SPOOL"
    ]


def test_a_job_whose_checkpoint_lacks_a_file_is_held(pool, tmp_path):
    job = Job(pool, tmp_path, STEPS, *SELF_SAVING, "transfer_checkpoint_files = state, absent")
    held = job.await_events(EventType.JOB_HELD)
    pool.run("condor_rm", job.id)
    assert held["HoldReasonCode"] == 36
    assert "transfer_checkpoint_files names absent" in held["HoldReason"]
    assert job.lines("out") == ["from 0"]


def test_a_removed_job_is_not_saved_and_leaves_nothing(pool, tmp_path):
    job = Job(pool, tmp_path, STEPS, *SELF_SAVING, "when_to_transfer_output = ON_EXIT_OR_EVICT")
    job.await_starts(1)
    pool.run("condor_rm", job.id)
    job.await_events(EventType.JOB_ABORTED)
    wait_until(lambda: not job.spool.exists(), "the checkpoint to be removed")
    assert pool.run("condor_history", job.id, "-af", "NumCkpts").stdout.split() == ["2"]


def test_the_example_that_saves_itself(pool, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    pool.run("condor_submit", "sum.sub", cwd=tmp_path)
    pool.run("condor_wait", "-wait", 100, "sum.log", cwd=tmp_path)
    lines = (tmp_path / "sum.out").read_text().splitlines()
    assert lines[4:] == [f"1000000: {sum(n * n for n in range(10**6))}"]


def use_criu(pool, program, *, works):
    pool.use([f"CRIU = {program}"])
    # The reason tells this trial's result from the one before.
    verdict = "HasCheckpointing" if works else 'regexp("trial", NoCheckpointingReason)'
    query = ("condor_status", "-af", verdict)
    wait_until(lambda: set(pool.run(*query).stdout.split()) == {"true"}, "the trials")


@pytest.fixture
def criu_pool(needs_root, reconfigurable_pool):
    use_criu(reconfigurable_pool, need_criu(), works=True)
    return reconfigurable_pool


def standard(pool, folder, script, *lines):
    job = Job(pool, folder, script, "universe = standard", "stream_output = true", *lines)
    wait_until(lambda: len(job.lines("out")) > 3, "the job to count")
    return job


def await_more_output(job):
    before = len(job.lines("out"))
    wait_until(lambda: len(job.lines("out")) > before + 3, "the job to count on")


def test_an_evicted_counter_continues_on_another_worker(criu_pool, tmp_path):
    job = standard(criu_pool, tmp_path, COUNTER)
    assert job.evict()["Checkpointed"]
    await_more_output(job)
    job.await_events(EventType.EXECUTE, 2)
    criu_pool.run("condor_suspend", job.id)
    job.await_events(EventType.JOB_SUSPENDED)
    assert job.evict(to=0)["Checkpointed"]
    await_more_output(job)
    assert job.finish()["ReturnValue"] == 7
    assert job.hosts() == [*job.workers, job.workers[0]]
    assert job.lines("started") == ["run"]
    assert is_count(job.lines("out"))
    assert job.lines("numbers") == job.lines("out")
    assert not job.warnings()


def test_the_counting_example_goes_back_to_its_periodic_checkpoint(criu_pool, tmp_path):
    shutil.copy(EXAMPLES / "count.py", tmp_path)
    lines = ["transfer_input_files = count.py", "checkpoint_interval = 1"]
    job = standard(criu_pool, tmp_path, 'echo run >>"$HERE/started"; exec ./count.py 9999', *lines)
    job.await_events(EventType.CHECKPOINTED)
    kill(criu_pool, "startd")
    saved = len(job.events(EventType.CHECKPOINTED))
    job.await_events(EventType.CHECKPOINTED, saved + 2)
    assert not job.evict("-fast")["Checkpointed"]
    await_more_output(job)
    job.evict(to=None)
    assert job.lines("started") == ["run"]
    assert is_count(job.lines("out"))


def test_failed_dumps_and_restores_fall_back_and_are_logged(criu_pool, tmp_path):
    """The job's file outside its sandbox is first open, and later gone."""
    (tmp_path / "outside").touch()
    stray = 'rm "$HERE/stray" 2>/dev/null && (sleep 200 &) && touch "$HERE/strayed"'
    script = '[ -e "$HERE/outside" ] && exec 4<"$HERE/outside"\n'
    job = standard(criu_pool, tmp_path, script + COUNTER.replace("sleep", f"{stray}; sleep"))
    assert job.evict()["Checkpointed"]
    (tmp_path / "stray").touch()
    wait_until((tmp_path / "strayed").exists, "a process to lose its parent")
    assert not job.evict(to=None)["Checkpointed"]
    (tmp_path / "outside").unlink()
    job.want(job.workers[0])
    job.await_starts(2)
    job.finish()
    unsaved, unrestored = job.warnings()
    assert "keeps its previous one: one of its processes has outlived its parent" in unsaved
    assert "starts afresh" in unrestored
    assert "outside" in unrestored
    assert job.lines("numbers") == job.lines("out")


def test_a_standard_job_fails_like_any_other(criu_pool, tmp_path):
    job = Job(criu_pool, tmp_path, "kill -USR1 $$", "universe = standard")
    assert job.finish()["TerminatedBySignal"] == signal.SIGUSR1
    (tmp_path / "log").unlink()
    absent = ["executable = /no/such", "transfer_executable = false"]
    job = Job(criu_pool, tmp_path, "", "universe = standard", *absent)
    assert "No such file" in job.await_events(EventType.JOB_HELD)["HoldReason"]


def test_without_a_criu_that_works_submit_says_why(reconfigurable_pool, tmp_path):
    use_criu(reconfigurable_pool, "/bin/false", works=False)
    text = "universe = standard\nexecutable = /bin/true\nqueue\n"
    refused = reconfigurable_pool.run("condor_submit", cwd=tmp_path, input=text, check=False)
    assert refused.returncode == 1
    assert "a trial" in refused.stderr
    assert "checkpoint_exit_code" in refused.stderr
    assert not reconfigurable_pool.run("condor_q", "-af", "ClusterId").stdout
