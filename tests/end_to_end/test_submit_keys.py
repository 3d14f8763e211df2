"""`condor_submit -after`, `remote_initialdir` and `job_ad_information_attrs`."""

import pytest
from support.explaining import Desk
from support.needs import htcondor_bindings


@pytest.fixture
def desk(pool, tmp_path):
    return Desk(pool, tmp_path)


def test_a_failure_holds_the_chain_until_a_rerun_succeeds(desk):
    desk.describe("a", "", f"test $1 = 0 -o -e {desk.folder}/mended", queue=2)
    desk.describe("b", "canary = 1", f"echo b >> {desk.folder}/order", queue=2)
    desk.describe("c", "universe = local", "echo c >> order")
    printed = desk.shell(
        "a=$(condor_submit -terse a.sub) && b=$(condor_submit -terse -after $a b.sub) && "
        'echo "$a" && echo "$b" && condor_submit -terse -after "$b" c.sub'
    )
    a, b, c = (int(line.partition(".")[0]) for line in printed.splitlines())
    assert f"Job {a}.1 failed with exit code 1" in str(desk.await_cause(b, "after-failed"))
    assert "Left alone" in desk.run("kuntur", "rerun", b).stdout
    stuck = desk.run("kuntur", "watch", c, "--patience", "0s", check=False)
    assert stuck.returncode == 2
    assert f"Waiting for cluster {b} to succeed" in stuck.stdout
    assert not (desk.folder / "order").exists()

    (desk.folder / "mended").touch()
    desk.run("kuntur", "rerun", a)
    desk.run("kuntur", "watch", c, "--patience", "1m")
    assert (desk.folder / "order").read_text().split() == ["b", "b", "c"]


def test_an_unknown_cluster_is_refused(desk):
    desk.describe("a", "")
    refused = desk.run("condor_submit", "-after", 10**9, "a.sub", check=False)
    assert refused.returncode == 1
    assert f"There is no cluster {10**9} to wait for" in refused.stderr


def test_a_job_starts_in_its_remote_folder_and_logs_its_attributes(desk):
    (elsewhere := desk.folder / "elsewhere").mkdir()
    lines = f"""
        remote_initialdir = {elsewhere}
        should_transfer_files = YES
        output = $(Process).out
        log = log
        +Dose = 2.5 * $(Process)
        environment = SECRET=1
        job_ad_information_attrs = Dose, ExitCode Missing, Env, Environment
    """
    desk.submit(lines, "pwd", queue=2)
    desk.run("condor_wait", "-wait", "1m", "log")
    assert (desk.folder / "1.out").read_text() == f"{elsewhere}\n"
    with htcondor_bindings().JobEventLog(str(desk.folder / "log")) as log:
        events = [event for event in log.events(stop_after=0) if event.proc == 1]
    told = events[1::2]
    assert [e["TriggerEventTypeNumber"] for e in told] == [int(e.type) for e in events[::2]]
    assert {event["Dose"] for event in told} == {2.5}
    assert (told[-1]["TriggerEventTypeName"], told[-1]["ExitCode"]) == ("ULOG_JOB_TERMINATED", 0)
    assert "SECRET" not in (desk.folder / "log").read_text()
