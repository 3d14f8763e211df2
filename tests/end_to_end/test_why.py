"""`kuntur why` for each cause, with the command that it prints pasted into a shell."""

import asyncio
import json
import os
import signal
import socket
import sys
import time

import pytest
from support.explaining import Desk
from support.waiting import wait_until

from kuntur.deploy.home import Home
from kuntur.shared.brokers import addresses
from kuntur.shared.brokers.credentials import Credentials
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.collector.machines import withdraw


@pytest.fixture
def desk(reconfigurable_pool, tmp_path):
    return Desk(reconfigurable_pool, tmp_path)


def test_jobs_that_no_machine_can_run_draw_a_warning_and_a_cure(desk):
    cases = {
        "request_memory = 64GB": (
            "too-big",
            "65536 MB (request_memory); the most on offer is 4096",
        ),
        "request_cpus = 9\nrequest_memory = 9000": ("too-big", "9 cores"),
        'requirements = OpSyss == "LINUX"': ("unknown-attribute", "Did you mean OpSys?"),
        'requirements = OpSys == "LINXU"': ("requirements", 'Did you mean "LINUX"?'),
        "requirements = Cpus > 1 && TotalCpus > 50": ("requirements", "TotalCpus > 50"),
    }
    for lines, (cause, words) in cases.items():
        queued = desk.run("condor_submit", input=f"executable = /bin/true\n{lines}\nqueue 2")
        cluster = int(queued.stdout.split()[-1].rstrip("."))
        assert queued.stdout == f"Submitting job(s)..\n2 job(s) submitted to cluster {cluster}.\n"
        assert queued.stderr.startswith("WARNING: No machine") and words in queued.stderr
        group = desk.group(f"{cluster}.1")
        assert (group["cause"], group["facts"]["side"]) == (cause, "job")
        assert words in desk.run("kuntur", "why", cluster).stdout
        desk.shell(queued.stderr.splitlines()[-1])
    desk.wait_for_empty_queue()
    assert desk.group(cluster)["cause"] == "succeeded"


def test_what_cannot_be_edited_away_is_offered_removal(desk):
    gpu = desk.submit("request_gpus = 1")
    gang = desk.submit("universe = parallel\nmachine_count = 9")
    assert desk.group(gpu)["name"] == "too-big-gpus"
    assert desk.group(gang)["facts"] == {"requested": 9, "most": 8}
    assert desk.warnings.count("WARNING") == 2
    for cluster in (gpu, gang):
        desk.paste(desk.group(cluster))
        assert desk.group(cluster)["cause"] == "removed"


def test_a_sweep_is_grouped_and_each_command_keeps_to_its_group(desk):
    cluster = desk.submit("request_memory = 100 + 9000 * ($(Process) % 2)", queue=16)
    assert "8 of the 16 jobs" in desk.warnings
    wait_until(lambda: [g["count"] for g in desk.groups(cluster)] == [8, 8], "half to finish")
    big, _ = desk.groups(cluster)
    assert big["jobs"] == [f"{cluster}.{proc}" for proc in range(1, 16, 2)]
    desk.paste(big)
    desk.await_cause(cluster, "succeeded")


def test_a_machines_refusal_is_told_from_its_being_closed(desk):
    desk.pool.use(['START = TARGET.Project == "tides" && KeyboardIdle >= 0'])
    cluster = desk.submit("")
    group = desk.group(cluster)
    assert (group["cause"], group["facts"]["side"]) == ("refused", "machine")
    assert 'TARGET.Project == "tides"' in group["summary"] and "WARNING" in desk.warnings
    desk.paste(group)
    desk.await_cause(cluster, "succeeded")

    desk.pool.use(['START = KeyboardIdle < 0 || TARGET.Owner == "the-owner"'])
    cluster = desk.submit("")
    assert "KeyboardIdle < 0" in desk.await_cause(cluster, "owner")["details"][0]
    assert desk.warnings.count("WARNING") == 1


def test_drained_machines_and_a_silent_negotiator(desk):
    machines = set(desk.run("condor_status", "-af", "Machine").stdout.split())
    for machine in machines:
        desk.run("condor_drain", "-reason", "new disks", machine)
    negotiator = desk.pool.pid("negotiator")
    try:
        wait_until(lambda: "Unclaimed" not in desk.run("condor_status", "-af", "State").stdout)
        cluster = desk.submit("")
        assert "new disks" in desk.await_cause(cluster, "draining")["details"][0]
        os.kill(negotiator, signal.SIGSTOP)
    finally:
        for machine in machines:
            desk.run("condor_drain", "-cancel", machine)
    try:
        desk.paste(desk.await_cause(cluster, "no-negotiator"))
    finally:
        os.kill(negotiator, signal.SIGCONT)
    assert not desk.warnings


async def withdraw_as(machine):
    async with connect_redis(machine.collector, machine.authority) as redis:
        await withdraw(redis, machine.name)


def test_machines_that_have_fallen_silent(desk):
    running = desk.submit("", "sleep 600")
    desk.await_cause(running, "running")
    machines = set(desk.run("condor_status", "-af", "Machine").stdout.split())
    workers = desk.pool.pids("startd")
    try:
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        for machine in machines:  # to wait for their ads to expire would take a minute
            account = Home(desk.pool.home).credentials(addresses.machine_account(machine))
            asyncio.run(withdraw_as(Credentials.read(account)))
        assert desk.group(desk.submit(""))["cause"] == "no-machines" and not desk.warnings
        assert desk.group(running)["cause"] == "machine-silent"
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGCONT)
    wait_until(lambda: set(desk.run("condor_status", "-af", "Machine").stdout.split()) == machines)


def test_jobs_that_have_a_machine_and_do_not_compute(desk):
    desk.pool.use(["WANT_SUSPEND = true", "SUSPEND = TARGET.Polite =?= true", "CONTINUE = false"])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/data"
        fetching = desk.submit(f"transfer_input_files = {url}\nshould_transfer_files = YES")
        polite = desk.submit("+Polite = true", "sleep 600")
        soon = desk.submit(f"deferral_time = {int(time.time()) + 200}")
        assert desk.await_cause(fetching, "transferring-input")["state"] == "running"
        desk.paste(desk.await_cause(polite, "suspended-by-machine"))
        wait_until(lambda: desk.group(soon)["name"] == "deferred-matched", "its match")
        desk.paste(desk.group(soon))
        desk.await_cause(soon, "succeeded")


def test_limits_quotas_and_better_placed_users(desk):
    desk.pool.use(["SOLVER_LIMIT = 1", "GROUP_NAMES = lab", "GROUP_QUOTA_lab = 1"])
    limited = desk.submit("concurrency_limits = solver", "sleep 600", queue=2)
    in_lab = desk.submit("accounting_group = lab", "sleep 600", queue=2)
    limit, quota = desk.await_cause(limited, "limit"), desk.await_cause(in_lab, "quota")
    assert limit["facts"] == {"name": "solver", "used": 1, "allowed": 1, "wanted": 1}
    assert quota["facts"] == {"name": "lab", "used": 1, "allowed": 1, "wanted": 1}
    desk.await_cause(limited, "running")
    assert "solver" in desk.paste(limit) and "lab" in desk.paste(quota)

    first = desk.submit("accounting_group_user = first", "sleep 600", queue=7)
    wait_until(lambda: sorted(g["count"] for g in desk.groups(first)) == [1, 6], "a full pool")
    assert "first (6 cores)" in desk.await_cause(first, "busy")["details"][0]
    desk.submit("accounting_group_user = second", "sleep 600")
    behind = desk.await_cause(first, "fair-share")
    assert "second" in [name.partition("@")[0] for name in behind["facts"]["ahead"]]
    assert "first" in desk.paste(behind)
    gang = desk.submit("universe = parallel\nmachine_count = 3")
    assert "needs 3 nodes" in desk.await_cause(gang, "gang")["summary"]
    assert not desk.warnings


def test_a_ceiling_and_a_gang_that_lacks_a_job(desk):
    capped = desk.submit("accounting_group_user = capped", "sleep 600")
    desk.await_cause(capped, "running")
    names = desk.run("condor_userprio", "-allusers", "-af", "Name").stdout.split()
    [name] = [each for each in names if each.startswith("capped@")]
    desk.run("condor_userprio", "-setceiling", name, 1)
    group = desk.await_cause(desk.submit("accounting_group_user = capped"), "ceiling")
    assert group["facts"] == {"name": name, "used": 1, "allowed": 1, "wanted": 1}
    assert name in desk.paste(group)

    second_held = "hold = $CHOICE(Process, false, true)"
    gang = desk.submit(f"universe = parallel\nmachine_count = 1\n{second_held}", queue=2)
    assert f"{gang}.1" in desk.paste(desk.await_cause(f"{gang}.0", "gang-incomplete"))


def test_a_retry_waits_for_another_machine(desk):
    desk.pool.use(["RETRY_ELSEWHERE_WAIT = 600"])
    full = desk.submit("request_cpus = 4", "sleep 600")
    desk.await_cause(full, "running")
    retried = desk.submit("max_retries = 1", "exit 1")
    group = desk.await_cause(retried, "busy")
    assert "is where it failed, so a retry prefers another" in " ".join(group["details"])


def test_requirements_that_time_will_meet_or_that_are_no_amount(desk):
    later = desk.submit(f"requirements = time() > {int(time.time()) + 86400}")
    assert "time() >" in desk.await_cause(later, "not-now")["details"][0] and not desk.warnings
    mistyped = desk.submit("request_memory = $(unset)GB")
    assert "Its request_memory is not an amount: GB" in desk.warnings
    assert desk.warnings.endswith(f"condor_qedit {mistyped} RequestMemory 4096\n")
    desk.paste(desk.group(mistyped))
    desk.await_cause(mistyped, "succeeded")


def test_the_submit_hosts_own_limits(desk):
    desk.pool.use(["MAX_JOBS_RUNNING = 2", "MAX_LOCAL_JOBS_RUNNING = 1"])
    local = desk.submit("universe = local\nrequest_memory = 64GB", "sleep 600", queue=2)
    assert desk.await_cause(local, "schedd-limit")["facts"]["setting"] == "MAX_LOCAL_JOBS_RUNNING"
    group = desk.await_cause(desk.submit("", "sleep 600", queue=2), "schedd-limit")
    assert "MAX_JOBS_RUNNING = 2" in desk.paste(group)
    assert not desk.warnings


def test_jobs_that_wait_by_their_own_keys(desk):
    now = int(time.time())
    later, late = (desk.submit(f"deferral_time = {now + by}") for by in (86400, -86400))
    paced = desk.submit("max_materialize = 1", "sleep 600", queue=2)
    guarded = desk.submit("canary = 1", "sleep 600", queue=2)
    on_hold = desk.submit("hold = true")
    for cluster, cause, then in (
        (later, "deferred", "succeeded"),
        (late, "too-late", "succeeded"),
        (paced, "paced", "running"),
        (guarded, "canaries", "running"),
        (on_hold, "on-submit", "succeeded"),
    ):
        desk.paste(desk.await_cause(cluster, cause))
        wait_until(lambda c=cluster, t=then: {g["cause"] for g in desk.groups(c)} == {t}, cause)
    assert not desk.warnings


def test_failures_are_grouped_with_their_last_words(desk):
    script = """case $1 in
        0) ;;
        1|2) printf '%s%%\\r' $(seq 9) >&2
            printf 'warming up\\n\\033[31mno such table\\033]0;x\\a\\n' >&2; exit 3;;
        3) echo 'division by zero' >&2; exit 3;;
        4) kill -SEGV $$;;
    esac"""
    cluster = desk.submit("error = $(Process).$$(OpSys).err", script, queue=5)
    desk.wait_for_empty_queue()
    exited, killed, done = desk.groups(cluster)
    assert (exited["name"], exited["count"], exited["facts"]) == ("exit-3", 3, {"exit_code": 3})
    assert exited["stderr"]["lines"][0] == "warming up"
    assert f"1 like {cluster}.3: division by zero" in exited["details"]
    assert (killed["facts"], done["jobs"]) == ({"signal": 11}, [f"{cluster}.0"])
    text = desk.run("kuntur", "why", cluster).stdout
    assert text.startswith(f"Cluster {cluster} has 5 jobs: 4 failed, 1 done.")
    assert "SIGSEGV" in text and "| no such table" in text and "\x1b" not in text
    ids = desk.run("kuntur", "why", cluster, "--group", "signal-11", "--ids").stdout
    assert ids == f"{cluster}.4\n"


def test_holds_and_their_cures(desk):
    (desk.folder / "data").write_text("")
    lacking = desk.submit("transfer_input_files = data\nshould_transfer_files = YES\nhold = true")
    (desk.folder / "data").unlink()
    desk.run("condor_release", lacking)
    hog = f"{sys.executable} -c 'import time; x = b\"1\" * 200_000_000; time.sleep(2)'"
    greedy = desk.submit("request_memory = 64", hog)
    crashed = desk.submit(
        "transfer_output_files = result\nshould_transfer_files = YES\nerror = crash.err",
        "echo bad seed >&2; exit 4",
    )
    judged = desk.submit('periodic_remove = true\nperiodic_remove_reason = "stale"', "exit 2")

    group = desk.await_cause(lacking, "input")
    assert "data" in group["details"][0] and group["stderr"] is None
    (desk.folder / "data").write_text("")
    desk.paste(group)
    group = desk.await_cause(crashed, "output")
    assert (group["facts"]["exit_code"], group["stderr"]["lines"]) == (4, ["bad seed"])
    assert desk.await_cause(judged, "removed-by-policy")["state"] == "failed"
    desk.paste(desk.await_cause(greedy, "memory"))
    for cluster in (lacking, greedy):
        desk.await_cause(cluster, "succeeded")


def test_a_program_that_cannot_start_or_runs_for_too_long(desk):
    broken = desk.submit("hold = true")
    program = desk.folder / "job0.sh"
    program.write_text("#!/no/such/shell\n")
    desk.run("condor_release", broken)
    slow = desk.submit("allowed_execute_duration = 1", f"test -e {desk.folder}/quick || sleep 600")
    groups = [desk.await_cause(broken, "cannot-start"), desk.await_cause(slow, "execute-duration")]
    assert "job0.sh" in groups[0]["details"][0]
    program.write_text("#!/bin/sh\n")
    (desk.folder / "quick").touch()
    for group, cluster in zip(groups, (broken, slow), strict=True):
        desk.paste(group)
        desk.await_cause(cluster, "succeeded")


def test_a_stalled_job_is_told_from_one_that_only_writes(desk):
    desk.pool.env["_CONDOR_JOB_STALLED_AFTER"] = "2"
    try:
        writer = desk.submit("", f"exec {sys.executable} -uc '{_WRITER}'")
        stuck = desk.submit("error = stuck.err", "echo waiting for a lock >&2; sleep 600")
        group = desk.await_cause(stuck, "stalled")
        assert desk.group(writer)["cause"] == "running"
    finally:
        del desk.pool.env["_CONDOR_JOB_STALLED_AFTER"]
    assert group["stderr"]["lines"] == ["waiting for a lock"]
    desk.paste(group)
    desk.run("condor_suspend", stuck)
    desk.paste(desk.await_cause(stuck, "suspended"))
    desk.await_cause(stuck, "running")


_WRITER = "import time\nwhile True: print(1); time.sleep(0.2)"


def test_a_dag_names_the_parent_the_limit_and_the_failed_node(desk):
    desk.describe("gate", "hold = true")
    desk.describe("check", "error = check.err", f"test -e {desk.folder}/fixed || ! echo no key >&2")
    lines = ["JOB A gate.sub", "JOB B check.sub", "JOB C check.sub", "JOB D check.sub"]
    lines += ["PARENT A CHILD B", "PARENT B CHILD C", "PRIORITY A 1"]
    (desk.folder / "my flow.dag").write_text("\n".join(lines))
    desk.run("condor_submit_dag", "-maxjobs", 1, "my flow.dag")

    gate = desk.await_cause("my flow.dag", "on-submit")
    wait_until(lambda: "A (held" in str(desk.groups("my flow.dag")), "DAGMan's report")
    assert desk.await_cause("my flow.dag", "parents")["details"][0].startswith(
        "B waits for its parent A"
    )
    assert "-maxjobs" in desk.await_cause("my flow.dag", "ready")["details"][0]
    desk.paste(gate)
    desk.wait_for_empty_queue()
    exited, nodes = desk.groups("my flow.dag")
    assert (sorted(exited["nodes"]), exited["stderr"]["lines"]) == (["B", "D"], ["no key"])
    assert "So C will not run." in nodes["details"]
    assert "condor_submit_dag" in desk.run("kuntur", "rerun", "my flow.dag", check=False).stderr
    (desk.folder / "fixed").touch()
    desk.paste(nodes)
    desk.wait_for_empty_queue()
    answer = json.loads(desk.run("kuntur", "why", "--json", "my flow.dag").stdout)
    assert (answer["kind"], answer["groups"]) == ("dag", [])
    assert answer["headline"].endswith("is done. It has 4 nodes: 4 done.")


@pytest.mark.parametrize("word", ["999999", "999999.0", "ann", "1.2.3"])
def test_what_is_not_there_is_an_error(second_pool, word):
    result = second_pool.run("kuntur", "why", word, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert word in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("policy", "told"),
    [
        ("retry_request_memory = 512", "ran out of memory and was killed, so it restarts with 512"),
        ("", "it was killed and held: "),
    ],
)
def test_a_restart_after_running_out_of_memory_is_told(desk, policy, told):
    hog = f"{sys.executable} -c 'import time; x = b\"1\" * 300_000_000; time.sleep(600)'"
    script = f"[ $1 = 1 ] || exec sleep 600; {hog}"
    cluster = desk.submit(f"request_memory = 64\n{policy}", script, 2)
    if not policy:
        desk.paste(desk.await_cause(cluster, "memory"))

    def restarted():
        return [group for group in desk.groups(cluster) if group["name"] == "running-again"]

    [group] = wait_until(restarted, "the second run")
    assert group["jobs"] == [f"{cluster}.1"] and told in group["details"][-1]


def test_a_node_whose_submit_fails_gets_the_error(desk):
    (desk.folder / "bad.sub").write_text("executable = no-such-program\nqueue")
    (desk.folder / "x.dag").write_text("JOB A bad.sub\n")
    desk.run("condor_submit_dag", "x.dag")

    def details():
        return "".join(each for group in desk.groups("x.dag") for each in group["details"])

    told = wait_until(lambda: "submitting it failed" in (text := details()) and text, "a try")
    assert "no-such-program" in told

    desk.pool.use(["DAGMAN_MAX_SUBMIT_ATTEMPTS = 1"])
    (desk.folder / "y.dag").write_text("JOB A bad.sub\nSCRIPT POST A /bin/false\n")
    desk.run("condor_submit_dag", "y.dag")
    assert "no-such-program" in desk.await_cause("y.dag", "nodes")["details"][0]
