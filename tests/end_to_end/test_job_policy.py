"""What the schedd does with jobs by their own and the pool's policy."""

import re

import pytest
from support.waiting import wait_until

SLEEPER = "executable = /bin/sleep\narguments = 300\nlog = log\n"


def attributes(pool, job, *names, command="condor_q"):
    return pool.run(command, job, "-af", *names).stdout.strip()


def wait_for(pool, job, names, text, command="condor_q"):
    wait_until(lambda: attributes(pool, job, *names.split(), command=command) == text, text)


def test_system_policy_holds_with_its_reason_and_releases(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    pool.use(
        [
            "SYSTEM_PERIODIC_HOLD_NAMES = Size",
            "SYSTEM_PERIODIC_HOLD_Size = Size > 10",
            'SYSTEM_PERIODIC_HOLD_Size_REASON = strcat("size ", Size)',
            "SYSTEM_PERIODIC_RELEASE = Size <= 10",
        ]
    )
    job = pool.submit(f"{SLEEPER}+Size = 11\nqueue", tmp_path)
    wait_for(pool, job, "HoldReasonCode HoldReason", "26 size 11")
    pool.run("condor_qedit", job, "Size", 10)
    wait_for(pool, job, "JobStatus", "2")


def test_a_job_over_its_allowed_duration_is_held(pool, tmp_path):
    job = pool.submit(f"{SLEEPER}allowed_execute_duration = 1\nqueue", tmp_path)
    wait_for(pool, job, "JobStatus HoldReasonCode", "5 47")
    pool.run("condor_rm", job)


def test_a_log_of_late_jobs_is_waited_on_until_the_last(pool, tmp_path):
    job = pool.submit("executable = /bin/true\nlog = log\nmax_idle = 1\nqueue 7", tmp_path)
    pool.run("condor_wait", tmp_path / "log")
    assert attributes(pool, job, "ExitCode", command="condor_history").split() == ["0"] * 7


def test_removing_a_cluster_drops_its_jobs_that_are_yet_to_join(pool, tmp_path):
    job = pool.submit(f"{SLEEPER}max_materialize = 2\nqueue 50", tmp_path)
    pool.run("condor_rm", job)
    pool.run("condor_wait", tmp_path / "log")
    assert attributes(pool, job, "JobStatus", command="condor_history").split() == ["3", "3"]


@pytest.mark.parametrize("universe", ["vanilla", "local", "scheduler"])
def test_a_removed_job_gets_its_remove_kill_sig(pool, tmp_path, universe):
    (tmp_path / "job").write_text(
        "#!/bin/sh\ntrap 'touch signalled; exit' USR2\ntouch up\nwhile :; do sleep 0.1; done\n"
    )
    (tmp_path / "job").chmod(0o755)
    description = f"universe = {universe}\nexecutable = job\nremove_kill_sig = SIGUSR2\nlog = log"
    job = pool.submit(f"{description}\nqueue", tmp_path)
    wait_until((tmp_path / "up").exists, "the job's start")
    pool.run("condor_rm", job)
    pool.run("condor_wait", tmp_path / "log")
    assert (tmp_path / "signalled").exists()


def test_a_local_job_that_cannot_start_is_held_with_the_file(pool, tmp_path):
    (tmp_path / "job").write_text("#!/no/such/shell\n")
    (tmp_path / "job").chmod(0o755)
    job = pool.submit("universe = local\nexecutable = job\nqueue", tmp_path)
    wait_for(pool, job, "HoldReasonCode", "6")
    assert "/no/such/shell" in attributes(pool, job, "HoldReason")
    pool.run("condor_rm", job)


def test_a_match_macro_that_no_machine_defines_holds_the_job(pool, tmp_path):
    job = pool.submit("executable = /bin/echo\narguments = $$(Nonesuch)\nqueue", tmp_path)
    wait_for(pool, job, "JobStatus", "5")
    assert "Nonesuch" in attributes(pool, job, "HoldReason")
    pool.run("condor_rm", job)


def test_a_persons_hold_replaces_one_that_policy_would_release(pool, tmp_path):
    job = pool.submit(f"{SLEEPER}periodic_hold = true\nqueue", tmp_path)
    wait_for(pool, job, "HoldReasonCode", "3")
    pool.run("condor_hold", job)
    assert attributes(pool, job, "JobStatus", "HoldReasonCode", "LastHoldReasonCode") == "5 1 3"
    pool.run("condor_rm", job)


def test_match_macros_give_the_size_of_the_jobs_own_slot(pool, tmp_path):
    lines = "arguments = $$(Cpus) $$([TARGET.Memory / 2]) $$(SlotType)\nrequest_memory = 200"
    pool.submit(f"executable = /bin/echo\n{lines}\noutput = out\nlog = log\nqueue", tmp_path)
    pool.run("condor_wait", str(tmp_path / "log"))
    assert (tmp_path / "out").read_text() == "1 128 Dynamic\n"


def test_a_machine_that_starts_to_look_at_a_job_attribute_tells_jobs_apart(
    reconfigurable_pool, tmp_path
):
    pool = reconfigurable_pool
    pool.use(["START = false"])
    job = pool.submit("executable = /bin/true\nlog = log\n+Lab = $(Process)\nqueue 2", tmp_path)
    pool.use(["START = Lab == 1"])
    pool.run("condor_wait", tmp_path / "log", f"{job}.1")
    assert attributes(pool, job, "ProcId", "NumJobStarts") == "0 0"


def test_noop_jobs_make_room_for_late_ones_and_the_rest_run(pool, tmp_path):
    lines = "noop_job = $(Process) != 600\nmax_materialize = 1\njob_machine_attrs = OpSys"
    job = pool.submit(f"executable = /bin/false\nlog = log\n{lines}\nqueue 1200", tmp_path)
    pool.run("condor_wait", tmp_path / "log")
    ran = ("-constraint", "ExitCode != 0", "-af", "ProcId", "MachineAttrOpSys0")
    assert pool.run("condor_history", job, *ran).stdout == "600 LINUX\n"
    log = (tmp_path / "log").read_text()
    assert (log.count("Job terminated.\n"), log.count("Cluster removed")) == (1200, 1)
    # The shape that log analysers take apart.
    assert len(re.findall(r"host: <[^:>]+:\d+\?alias=[^>]+>\n", log)) == log.count("host: ")


def test_the_stack_is_unlimited_unless_the_job_says_otherwise(pool, tmp_path):
    lines = "shell = ulimit -s; ulimit -Hs\noutput = out$(Process)\nlog = log"
    pool.submit(f"{lines}\nqueue stack_size in (0, 2097152)", tmp_path)
    pool.run("condor_wait", tmp_path / "log")
    soft, hard = (tmp_path / "out0").read_text().split()
    assert (soft, (tmp_path / "out1").read_text().split()[0]) == (hard, "2048")


def test_raising_max_idle_lets_more_in_and_clearing_an_empty_queue_succeeds(
    reconfigurable_pool, tmp_path
):
    pool = reconfigurable_pool
    job = pool.submit(f"{SLEEPER}requirements = false\nmax_idle = 1\nqueue 9", tmp_path)
    pool.run("condor_qedit", job, "JobMaterializeMaxIdle", 3)
    assert attributes(pool, job, "ProcId").split() == ["0", "1", "2"]
    assert pool.run("condor_release", "-all", check=False).returncode == 1
    pool.run("condor_rm", "-all")
    assert "no jobs in the queue" in pool.run("condor_rm", "-all").stderr


def test_finished_jobs_that_stay_are_outside_their_owners_limit(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    pool.use(["MAX_JOBS_PER_OWNER = 2"])
    pool.submit("executable = /bin/true\nleave_in_queue = true\nlog = log\nqueue 2", tmp_path)
    pool.run("condor_wait", "-wait", 60, tmp_path / "log")
    held = "executable = /bin/true\nhold = true\nqueue 2"
    pool.submit(held, tmp_path)
    assert "MAX_JOBS_PER_OWNER" in pool.run("condor_submit", input=held, check=False).stderr
