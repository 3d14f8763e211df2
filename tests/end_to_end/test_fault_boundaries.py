"""A bug that one job sets off holds that job, and ends no daemon.

The bug is planted: in this pool, `+BreakAt = "schedd OnExitRemove"` makes the schedd raise an error
whenever it evaluates that attribute of that job. Agents, DAGMan and the mailer raise one at a file
or an address with `breaks-agent`, `breaks-dagman` or `breaks-schedd` in its name.
"""

import json
import re
from functools import partial

import pytest
from support.pool import Pool
from support.waiting import wait_until

from kuntur.shared.job.status import HoldCode

PLANTED_BUG = """
import sys

if any(word.startswith(("kuntur.scheduler.", "kuntur.worker.")) for word in sys.orig_argv):
    from kuntur.shared.classad import ClassAd

    daemon = sys.orig_argv[sys.orig_argv.index("-m") + 1].rpartition(".")[2]
    evaluate = ClassAd.evaluate

    def evaluate_or_break(ad, name, target=None):
        if ad.find("breakat") == f'"{daemon} {name}"':
            raise ZeroDivisionError("planted")
        return evaluate(ad, name, target)

    ClassAd.evaluate = evaluate_or_break

for part, ending in {"agent": ".agent.process", "dagman": "dagman", "schedd": ".schedd"}.items():
    if any(word.endswith(ending) for word in sys.orig_argv[:7]):

        def open_or_break(event, arguments, mark=f"breaks-{part}"):
            if event in ("open", "subprocess.Popen") and mark in str(arguments[:2]):
                raise ZeroDivisionError("planted")

        sys.addaudithook(open_or_break)
"""
SLEEP = "executable = /bin/sleep\narguments = 600"
FILES = "should_transfer_files = YES\noutput = out.$(Cluster)"


@pytest.fixture(scope="module")
def buggy_pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("buggy")
    (folder / "sitecustomize.py").write_text(PLANTED_BUG)
    # START makes BreakAt one of the attributes that the negotiator gets to see.
    config = ["PERIODIC_EXPR_INTERVAL = 1", 'START = TARGET.BreakAt =!= ""', "MAIL = /bin/true"]
    pool = Pool(folder, config=config)
    pool.env["PYTHONPATH"] = str(folder)
    with pool:
        pids = {process["pid"] for process in pool.processes()}
        yield pool
        assert pids <= {process["pid"] for process in pool.processes()}


def submit(pool, folder, place, lines=""):
    text = f'executable = /bin/true\nlog = log\n+BreakAt = "{place}"\n{lines}\nqueue'
    return pool.submit(text, folder)


def shown(pool, command, cluster, *names):
    return pool.run(command, cluster, "-af", *names).stdout.strip()


def has_logged_traceback(pool, daemon):
    lines = (line for log in (pool.home / "log").glob(f"{daemon}*.log") for line in log.open())
    events = (json.loads(line) for line in lines if '"internal_error"' in line)
    return any("evaluate_or_break" in (event.get("exception") or "") for event in events)


def assert_others_run(pool, folder):
    cluster = submit(pool, folder, "nowhere", FILES)
    wait_until(lambda: shown(pool, "condor_history", cluster, "ExitCode") == "0", "another job")
    claimed = ("condor_status", "-constraint", "JobId =!= undefined", "-af", "Name")
    wait_until(lambda: not pool.run(*claimed).stdout, "every slot to be free")


def test_the_job_is_held_and_can_be_removed(buggy_pool, tmp_path):
    pool = buggy_pool
    places = {
        "schedd AvoidMachines": "+Rank = 17",  # as it is put into a group
        "schedd NumJobMatches": "",  # as it is granted
        "schedd JobRunCount": SLEEP,  # as it starts
        "schedd AllowedJobDuration": f"{SLEEP}\nallowed_job_duration = 600",  # in periodic policy
        "schedd OnExitRemove": "",  # as it ends
        "schedd NumJobCompletions": FILES,  # once its outputs are committed
        "schedd StackSize": "universe = local",
        "shadow TransferInput": FILES,
        "shadow TransferOutputRemaps": FILES,
        "startd RequestDisk": "",  # as it is admitted
        "startd ConcurrencyLimits": "",  # once it has its slot
        "startd Arguments": "",  # as it is launched
    }
    clusters = {place: submit(pool, tmp_path, place, lines) for place, lines in places.items()}
    for place, cluster in clusters.items():
        code = wait_until(
            lambda cluster=cluster: shown(pool, "condor_q", cluster, 'HoldReasonCode ?: ""'), place
        )
        daemon = place.split()[0]
        assert int(code) == HoldCode.INTERNAL_ERROR
        reason = shown(pool, "condor_q", cluster, "HoldReason")
        assert f"in the {daemon} (ZeroDivisionError: planted). This is Kuntur's fault." in reason
        assert has_logged_traceback(pool, daemon)
    assert "bug in Kuntur" in pool.run("kuntur", "why", cluster).stdout
    assert_others_run(pool, tmp_path)
    pool.run("condor_rm", *clusters.values())
    pool.run("condor_wait", "-wait", 60, tmp_path / "log")
    log = (tmp_path / "log").read_text()
    assert log.count("Job was held") == log.count("Job was aborted") == len(places)


@pytest.mark.parametrize("place", ["schedd WantGracefulRemoval", "startd JobMaxVacateTime"])
def test_a_running_job_is_removed_all_the_same(buggy_pool, tmp_path, place):
    cluster = submit(buggy_pool, tmp_path, place, SLEEP)
    wait_until(lambda: shown(buggy_pool, "condor_q", cluster, "NumJobStarts") == "1", "its start")
    buggy_pool.run("condor_rm", cluster)
    wait_until(lambda: shown(buggy_pool, "condor_history", cluster, "JobStatus") == "3", "its end")
    assert (tmp_path / "log").read_text().count("Job was aborted") == 1
    assert_others_run(buggy_pool, tmp_path)


def test_the_negotiator_passes_over_the_job(buggy_pool, tmp_path):
    places = ["negotiator ConcurrencyLimits", "negotiator RequestDisk"]
    clusters = [submit(buggy_pool, tmp_path, place) for place in places]
    assert_others_run(buggy_pool, tmp_path)
    assert has_logged_traceback(buggy_pool, "negotiator")
    assert [shown(buggy_pool, "condor_q", each, "JobStatus") for each in clusters] == ["1", "1"]
    for cluster in clusters:
        why = partial(buggy_pool.run, "kuntur", "why", cluster)
        wait_until(
            lambda why=why: "in the negotiator (ZeroDivisionError" in why().stdout, "a cause"
        )
    buggy_pool.run("condor_rm", *clusters)


def test_only_the_request_fails(buggy_pool, tmp_path):
    cluster = submit(buggy_pool, tmp_path, "schedd JobBatchName", "hold = true")
    result = buggy_pool.run("condor_q", check=False)
    assert result.returncode == 1
    assert "This is Kuntur's fault" in result.stderr
    buggy_pool.run("condor_rm", cluster)
    buggy_pool.run("condor_q")


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_an_agent_keeps_its_other_jobs(buggy_pool, tmp_path, transfer):
    other = submit(buggy_pool, tmp_path, "nowhere", SLEEP)
    wait_until(lambda: shown(buggy_pool, "condor_q", other, "NumJobStarts") == "1", "its start")
    (tmp_path / "breaks-agent").write_text("input")
    lines = f"input = breaks-agent\nshould_transfer_files = {transfer}"
    cluster = submit(buggy_pool, tmp_path, "nowhere", lines)
    reason = wait_until(lambda: shown(buggy_pool, "condor_q", cluster, 'HoldReason ?: ""'))
    assert "Internal error in the agent (ZeroDivisionError" in reason
    assert shown(buggy_pool, "condor_q", other, "JobStatus", "NumJobStarts") == "2 1"
    buggy_pool.run("condor_rm", cluster, other)
    assert_others_run(buggy_pool, tmp_path)


def test_dagman_fails_only_the_node(buggy_pool, tmp_path):
    for name in ("good.sub", "breaks-dagman.sub"):
        (tmp_path / name).write_text("executable = /bin/true\nqueue\n")
    (tmp_path / "breaks-dagman.dag").write_text("JOB inner good.sub\n")
    nodes = "JOB bad breaks-dagman.sub\nSUBDAG EXTERNAL worse breaks-dagman.dag\nJOB good good.sub"
    (tmp_path / "x.dag").write_text(nodes)
    once = {"_CONDOR_DAGMAN_MAX_SUBMIT_ATTEMPTS": "1"}
    buggy_pool.run("condor_submit_dag", "x.dag", cwd=tmp_path, env=once)
    buggy_pool.run("condor_wait", "-wait", 100, tmp_path / "x.dag.dagman.log")
    out = (tmp_path / "x.dag.dagman.out").read_text()
    assert out.count("in open_or_break") == 2 and "Internal error in DAGMan" in out
    assert re.findall("^DONE (.*)", (tmp_path / "x.dag.rescue001").read_text(), re.M) == ["good"]


def test_the_mailer_drops_only_the_letter(buggy_pool, tmp_path):
    for name, outcome in (("breaks-schedd", "open_or_break"), ("ann", '"mail_sent"')):
        lines = f"notification = complete\nnotify_user = {name}@example.org"
        cluster = submit(buggy_pool, tmp_path, "nowhere", lines)
        wait_until(lambda outcome=outcome: outcome in buggy_pool.log("schedd"), outcome)
        assert shown(buggy_pool, "condor_history", cluster, "JobStatus") == "4"
    assert buggy_pool.log("schedd").count('"mail_sent"') == 1
