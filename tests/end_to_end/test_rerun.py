"""`kuntur rerun`."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.explaining import Desk


@pytest.fixture
def desk(reconfigurable_pool, tmp_path):
    return Desk(reconfigurable_pool, tmp_path)


def ads(desk, command, cluster):
    return json.loads(desk.run(command, cluster, "-json").stdout or "[]")


def new_cluster(result):
    return int(result.stdout.partition("as cluster ")[2].partition(".")[0])


def test_failed_jobs_run_once_more_as_they_were(desk):
    (desk.folder / "in").write_text("input")
    script = (
        f'echo "$1 $WORD $(cat in)"; test $1 = 0 -o -e {desk.folder}/fixed || exit $(($1 % 2 + 1))'
    )
    lines = "environment = WORD=w$(Process)\ntransfer_input_files = in\nshould_transfer_files = YES"
    cluster = desk.submit(
        f"{lines}\noutput = $(Process).out\nlog = log\nmax_retries = 0", script, 4
    )
    desk.run("condor_wait", "log")
    assert "Would queue 3 jobs" in desk.run("kuntur", "rerun", cluster, "--dry-run").stdout
    (desk.folder / "fixed").touch()
    for output in desk.folder.glob("*.out"):
        output.unlink()

    even = new_cluster(
        desk.run("kuntur", "rerun", cluster, "--group", "exit-1", "request_memory=1G")
    )
    with ThreadPoolExecutor() as threads:
        racing = list(threads.map(lambda _: desk.run("kuntur", "rerun", cluster).stdout, range(3)))
    assert sum(text.startswith("Queued 2 jobs") for text in racing) == 1
    desk.run("condor_wait", "log")
    outputs = {path.name: path.read_text() for path in desk.folder.glob("*.out")}
    assert outputs == {f"{proc}.out": f"{proc} w{proc} input\n" for proc in (1, 2, 3)}
    [copy] = ads(desk, "condor_history", even)
    assert (copy["RequestMemory"], copy["RerunOfProc"], copy["NumJobStarts"]) == (1024, 2, 1)

    again = desk.run("kuntur", "rerun", cluster, "--group", "exit-1").stdout
    assert again.startswith(f"Nothing to run again.\nAlready queued again, as cluster {even}")
    assert {group["cause"] for group in desk.groups(cluster)} == {"rerun", "succeeded"}


def test_a_copy_keeps_nothing_of_the_runs_before_it(desk):
    lines = "hold = true\nmax_retries = 1\njob_machine_attrs = Machine\nenvironment = A=$$(Arch)"
    cluster = desk.submit(
        f"{lines}\ndeferral_time = {int(time.time())}\ndeferral_window = 900", "exit 1"
    )
    [before] = ads(desk, "condor_q", cluster)
    desk.run("condor_qedit", cluster, "RetryAvoided", "true")
    desk.run("condor_release", cluster)
    desk.wait_for_empty_queue()
    result = desk.run("kuntur", "rerun", cluster, "request_cpus=99")
    assert "WARNING: No machine" in result.stderr
    [after] = ads(desk, "condor_q", new_cluster(result))
    assert after.keys() - before.keys() == {
        "RerunOfCluster",
        "RerunOfProc",
        "OriginalCluster",
        "OriginalProc",
        "RetryAvoided",
    }
    changed = {name for name in before if before[name] != after.get(name)}
    assert changed - {"QDate", "ExactQDate", "ServerTime", "EnteredCurrentStatus"} == {
        *("ClusterId", "GlobalJobId", "JobStatus", "HoldReason", "HoldReasonCode"),
        *("RequestCpus", "DeferralWindow"),
    }


def test_held_jobs_are_released_unless_a_person_held_them(desk):
    script = f"test $1 = 0 && sleep 600; test -e {desk.folder}/fixed"
    cluster = desk.submit("on_exit_hold = ExitCode != 0", script, queue=2)
    desk.run("condor_hold", f"{cluster}.0")
    assert desk.await_cause(cluster, "policy")["facts"]["exit_code"] == 1
    (desk.folder / "fixed").touch()
    lines = desk.run("kuntur", "rerun", cluster, "request_memory=auto").stdout.splitlines()
    assert lines[0] == f"Released 1 job ({cluster}.1)."
    desk.await_cause(cluster, "succeeded")
    assert ads(desk, "condor_history", cluster)[0]["AutoRequestMemory"] is True
    desk.shell(lines[-1])
    desk.await_cause(cluster, "running")


def test_a_copy_goes_on_learning_its_memory(desk):
    cluster = desk.submit("request_memory = auto\nauto_memory_start = 2000", "exit 1")
    desk.wait_for_empty_queue()
    # A match fixes the number, so this copy must find no machine.
    copy = new_cluster(desk.run("kuntur", "rerun", cluster, "request_cpus=99"))
    formula = 'regexp("LearnedRequestMemory", unparse(RequestMemory))'
    learning = desk.run("condor_q", copy, "-constraint", formula, "-af", "RequestMemory")
    assert learning.stdout == "2000\n"


def test_a_gang_runs_again_whole(desk):
    lines = "universe = parallel\nmachine_count = 2\nerror = $(Node).err"
    cluster = desk.submit(lines, f"test -e {desk.folder}/fixed || ! echo no ring >&2")
    group = desk.await_cause(cluster, "exit")
    assert group["stderr"]["lines"] == ["no ring"]
    (desk.folder / "fixed").touch()
    desk.paste(group)
    desk.await_cause(desk.group(cluster)["facts"]["rerun_as"], "succeeded")


def test_mistakes_queue_nothing(desk):
    cluster = desk.submit("", "exit 1")
    desk.wait_for_empty_queue()
    for words, complaint in (
        (["--group", "exit-2"], "Choose from: exit-1"),
        (["request_memory=lots"], "not an amount"),
        (["request_memory=4 GB GB"], "Cannot change"),
        (["executable=/bin/sh"], "cannot change executable"),
        (["4GB"], "request_memory=4GB"),
    ):
        result = desk.run("kuntur", "rerun", cluster, *words, check=False)
        assert result.returncode == 1 and complaint in result.stderr
    assert desk.group(cluster)["cause"] == "exit"


def test_from_python(desk):
    program = """import kuntur
[job] = kuntur.submit({"executable": "/bin/false"})
kuntur.wait(job)
print(kuntur.why(job)["groups"][0]["name"])
[ad] = kuntur.wait(kuntur.rerun(job.cluster, group="exit-1", request_memory="1GB"))
print(ad["RequestMemory"], kuntur.rerun(job))"""
    assert desk.run(sys.executable, "-c", program).stdout == "exit-1\n1024 []\n"


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_an_edited_submit_file_is_used_or_ignored_as_the_user_says(desk):
    desk.describe("check", "", 'echo "$@"; [ $1 = a -o $2 = right ]')
    (desk.folder / "items").write_text("a\nb\nc\n")
    lines = ["executable = check.sh", "arguments = $(Item) wrong $(extra)", "log = log"]
    lines += ["output = $(Cluster).$(Process).out", "hold = $(Process) == 2", "queue from items"]
    (desk.folder / "x.sub").write_text("\n".join(lines))
    cluster = int(desk.run("condor_submit", "-terse", "x.sub", "extra=e").stdout.split(".")[0])
    desk.run("condor_wait", "-num", 2, "log")
    edit(desk.folder / "x.sub", "wrong", "right")

    refused = desk.run("kuntur", "rerun", cluster, check=False)
    assert refused.returncode == 1 and "x.sub changed" in refused.stderr
    assert f"kuntur rerun {cluster} --reread" in refused.stderr
    assert (
        "Would queue 1"
        in desk.run("kuntur", "rerun", cluster, "--as-submitted", "--dry-run").stdout
    )
    groups = ("--group", "exit-1", "--group", "on-submit")
    done = desk.pool.run("kuntur", "rerun", cluster, "--reread", *groups)  # from another folder
    assert "Queued 2 jobs" in done.stdout and f"originals: 1 job ({cluster}.2)" in done.stdout
    desk.wait_for_empty_queue()
    outputs = [(desk.folder / f"{cluster}.{proc}.out").read_text() for proc in range(3)]
    assert outputs == ["a wrong e\n", "b right e\n", "c right e\n"]
    assert "Already queued again" in desk.run("kuntur", "rerun", cluster).stdout


def test_a_mended_item_keeps_its_place_and_moved_items_are_refused(desk):
    desk.describe("check", "", "[ $1 != typo ]")
    items = desk.folder / "items"
    items.write_text("a\ntypo\n")
    (desk.folder / "x.sub").write_text(
        "executable = check.sh\narguments = $(Item)\nqueue from items"
    )
    cluster = int(desk.run("condor_submit", "-terse", "x.sub").stdout.split(".")[0])
    desk.wait_for_empty_queue()
    for moved in ("typo\na\n", "new\na\nb\n"):
        items.write_text(moved)
        assert "items changed" in desk.run("kuntur", "rerun", cluster, check=False).stderr
        refused = desk.run("kuntur", "rerun", cluster, "--reread", check=False)
        assert "lost its place" in refused.stderr and "condor_submit" in refused.stderr
    items.write_text("a\nb\n")
    copy = new_cluster(desk.run("kuntur", "rerun", cluster, "--reread"))
    desk.wait_for_empty_queue()
    [job] = ads(desk, "condor_history", copy)
    assert (job.get("Args") or job["Arguments"], job["RerunOfProc"], job["ExitCode"]) == ("b", 1, 0)


def test_a_held_node_is_not_released_past_its_edited_submit_file(desk):
    desk.describe("node", "hold = true")
    (desk.folder / "x.dag").write_text("JOB A node.sub\n")
    desk.run("condor_submit_dag", "x.dag")
    desk.await_cause("x.dag", "on-submit")
    os.utime(desk.folder / "node.sub", (time.time() + 5,) * 2)
    refused = desk.run("kuntur", "rerun", "x.dag", "--group", "on-submit", check=False)
    assert "node.sub changed" in refused.stderr and "condor_submit_dag" in refused.stderr
