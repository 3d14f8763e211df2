"""Jobs that would cost a daemon too much time or memory are refused or held, and told why."""

import pytest
from support.waiting import wait_until

SLEEP = "executable = /bin/sleep\narguments = 600\ntransfer_executable = false\n"


def runaway(defined):
    """An expression that is costly only where `defined` is."""
    return f'(isUndefined({defined}) ? false : regexp("(?=a)(a+)+$", "{"a" * 60}!"))'


def hold_reasons(pool, cluster):
    held = ("-constraint", f"ClusterId == {cluster} && HoldReasonCode == 2010")
    return pool.run("condor_q", *held, "-af", "HoldReason").stdout.splitlines()


def test_what_is_costly_in_itself_is_refused(pool, submit, tmp_path):
    text = f"{SLEEP}requirements = {runaway('$(Process)')}\nqueue 400"
    refusal = pool.run("condor_submit", input=text, cwd=tmp_path, check=False)
    assert "Requirements is too costly" in refusal.stderr
    cluster = submit(f"{SLEEP}hold = true\nqueue")
    refusal = pool.run("condor_qedit", cluster, "Rank", runaway(1), check=False)
    assert "Rank is too costly" in refusal.stderr
    refusal = pool.run("condor_q", "-constraint", runaway("ProcId"), check=False)
    assert "The constraint is too costly" in refusal.stderr


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"requirements = {runaway('TARGET.Machine')}", "Requirements"),
        (f"periodic_remove = {runaway('ShadowBday')}", "PeriodicRemove"),
        (f"+MaxJobRetirementTime = {runaway('TARGET.Machine')}", "MaxJobRetirementTime"),
    ],
    ids=["negotiator", "schedd", "startd"],
)
def test_what_proves_costly_later_is_held(pool, submit, line, name):
    cluster = submit(f"{SLEEP}{line}\nqueue 2")
    wait_until(lambda: len(hold_reasons(pool, cluster)) == 2)
    assert f"{name} is too costly".lower() in hold_reasons(pool, cluster)[0].lower()


def test_a_sweep_whose_exit_policy_is_costly_is_stopped(pool, submit):
    cluster = submit(f"executable = /bin/true\non_exit_hold = {runaway('ExitCode')}\nqueue 50")
    wait_until(lambda: hold_reasons(pool, cluster))
    assert "OnExitHold is too costly" in hold_reasons(pool, cluster)[0]


@pytest.mark.parametrize("setting", ["MAX_QUEUE_MB_PER_OWNER", "MAX_QUEUE_MB"])
def test_the_queues_size_is_bounded(reconfigurable_pool, tmp_path, setting):
    pool, text = reconfigurable_pool, "x" * 50_000
    pool.use([f"{setting} = 1"])
    sweep = f'{SLEEP}hold = true\n+Own = "$(Process){text}"\nqueue 15'
    cluster = pool.submit(sweep, tmp_path)
    refusal = pool.run("condor_submit", input=sweep, cwd=tmp_path, check=False).stderr
    assert f"over 1 MiB ({setting})" in refusal and "Nothing was queued" in refusal
    refusal = pool.run("condor_qedit", cluster, "More", f'"{text}"', check=False).stderr
    assert f"({setting})" in refusal and "No job was changed" in refusal
    assert set(pool.run("condor_q", cluster, "-af", "More").stdout.split()) == {"undefined"}
    pool.run("condor_qedit", cluster, "Own", '""')
    second = pool.submit(sweep, tmp_path)
    pool.run("condor_rm", cluster, second)
    pool.run("condor_rm", pool.submit(sweep, tmp_path))


def test_a_million_ordinary_jobs_fit_the_least_default(reconfigurable_pool, tmp_path):
    """Scaled down a thousandfold, from 1024 MiB."""
    reconfigurable_pool.use(["MAX_QUEUE_MB_PER_OWNER = 1"])
    name = "results/experiment_12/sample_$INT(Process,%07d)"
    (tmp_path / "results/experiment_12").mkdir(parents=True)
    lines = [f"{key} = {name}.{key}" for key in ("output", "error", "log")]
    lines += [f"arguments = --seed $(Process) --input {name}.csv", "getenv = true", "hold = true"]
    cluster = reconfigurable_pool.submit("\n".join([SLEEP, *lines, "queue 1000"]), tmp_path)
    assert len(reconfigurable_pool.run("condor_q", cluster, "-af", "ProcId").stdout.split()) == 1000
