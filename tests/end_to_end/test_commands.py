"""The everyday commands on a real pool, and the command lines that HTCondor's clients use."""

import json
import re
import signal
import subprocess

import pytest
from support.waiting import wait_until

PARKED = "executable = /bin/true\nrequirements = false\n"
SLEEPER = "executable = /bin/sleep\narguments = 300\n"


@pytest.fixture
def out(pool):
    return lambda *command: pool.run(*command).stdout


@pytest.fixture
def refusal(pool):
    def refusal(*command):
        result = pool.run(*command, check=False)
        assert result.returncode == 1 and "Traceback" not in result.stderr
        return result.stderr.strip()

    return refusal


@pytest.fixture
def reaches(out):
    def reaches(job, expected, *names, tool="condor_q"):
        asked = (tool, job, "-af", *(names or ["JobStatus"]))
        wait_until(lambda: out(*asked).split() == expected.split(), f"{expected} from {asked}")

    return reaches


def start(pool, folder, *command):
    return subprocess.Popen(command, cwd=folder, env=pool.env, stdout=subprocess.PIPE, text=True)


def test_parsl_polls_and_cancels(submit, out, reaches):
    cluster = submit(f"{PARKED}leave_in_queue = TRUE\nqueue 2")
    ids = [f"{cluster}.0", f"{cluster}.1"]
    assert out("condor_q", *ids, "-af:jr", "JobStatus") == f"{ids[0]} 1\n{ids[1]} 1\n"
    assert out("condor_rm", *ids, "999999.0").count("marked for removal") == 2
    reaches(cluster, "3 3")
    assert out("condor_rm", "-forcex", *ids).count("removed locally") == 2
    assert out("condor_q", cluster, "-af", "ProcId") == ""


def test_nextflow_reads_nobatch_and_cromwell_its_status(submit, out, reaches):
    cluster = submit("executable = /bin/true\nleave_in_queue = true\nqueue\nhold = true\nqueue")
    reaches(cluster, "4 5")
    table = re.search(r"(?ms)^ ID .*?\n(.*?)\n\n", out("condor_q", "-nobatch"))[1]
    states = {row.split()[0]: row.split()[5] for row in table.splitlines()}
    assert (states[f"{cluster}.0"], states[f"{cluster}.1"]) == ("C", "H")
    assert "Total for query: 2 jobs; 1 completed" in out("condor_q", cluster)


def test_law_finds_each_job_in_the_queue_or_the_history(submit, out):
    cluster = submit("executable = /bin/false\nqueue 12")
    ids = [f"{cluster}.{proc}" for proc in range(12)]
    where = ["-pool", out("condor_config_val", "COLLECTOR_HOST").strip()]
    where += ["-name", out("condor_status", "-schedd", "-af", "Name").strip()]

    def blocks(tool):
        text = out(tool, *ids, *where, "-af:lng", "ProcId", "ExitCode", "-limit", len(ids))
        return dict(re.findall(r"\nProcId = (\d+)\nExitCode = (\w+)\n", text))

    def all_left():
        queued, past = blocks("condor_q"), blocks("condor_history")
        assert len(queued | past) == len(ids)
        return not queued and past

    assert set(wait_until(all_left).values()) == {"1"}


def test_pycondor_asks_by_submitter(submit, out):
    cluster = submit(f"{PARKED}batch_name = asked-for\nqueue")
    owner = out("condor_q", cluster, "-af", "Owner").strip()
    assert re.search(r"(?s)-- Submitter: .*asked-for", out("condor_q", "-submitter", owner))
    assert "asked-for" not in out("condor_q", "-submitter", "someone-else")


def test_one_print_format_for_the_queue_and_the_history(submit, out, reaches, tmp_path):
    columns = tmp_path / "columns"
    columns.write_text(
        "SELECT BARE\nX PRINTAS JOB_ID\nX PRINTAS JOB_STATUS\nSample AS S\n"
        "WHERE ProcId > 0\nGROUP BY Order DESCENDING\n"
    )
    cluster = submit(f'{PARKED}+Sample = "s$(Process)"\n+Order = $(Process)\nqueue 3')
    expected = f"{cluster}.2 I  s2\n{cluster}.1 I  s1\n"
    assert out("condor_q", cluster, "-pr", columns) == expected
    out("condor_rm", cluster)
    reaches(cluster, "3 3 3", tool="condor_history")
    assert out("condor_history", cluster, "-pr", columns) == expected.replace("I", "X")


def test_a_print_format_for_slots(out, tmp_path):
    columns = tmp_path / "columns"
    columns.write_text("SELECT\nName AS SLOT\nWHERE PartitionableSlot\n")
    names = out("condor_status", "-constraint", "PartitionableSlot", "-af", "Name").split()
    assert names and out("condor_status", "-pr", columns).split() == ["SLOT", *names]


def test_an_unknown_id(out, refusal):
    assert "0 jobs" in out("condor_q", "999999")
    assert out("condor_q", "999999.0", "-json") == ""
    assert json.loads(out("condor_history", "999999", "-json")) == []
    assert "lacks its process number" in refusal("condor_rm", "999999.")
    assert refusal("condor_rm", "999999.0") == "Job 999999.0 not found"
    assert refusal("condor_hold", "999999") == "Couldn't find/hold all jobs in cluster 999999"
    assert "No attributes were set" in refusal("condor_qedit", "999999.0", "A", "1")
    assert "999999" in refusal("condor_prio", "+1", "999999")
    assert refusal("condor_tail", "999999.0") == "No such job: 999999.0"
    assert "nowhere" in refusal("condor_q", "-name", "nowhere")


def test_periodic_remove_sees_the_current_run(submit, reaches):
    policy = "periodic_remove = RemoteWallClockTime - CumulativeSuspensionTime > 1"
    reaches(submit(f"{SLEEPER}{policy}\nqueue"), "3", tool="condor_history")


def test_a_warning_leaves_the_exit_status_alone(pool, tmp_path):
    text = "executable = /bin/true\nmachine_count = 1\nreqest_cpus = 1\nqueue"
    result = pool.run("condor_submit", "--terse", "-", input=text, cwd=tmp_path)
    assert re.fullmatch(r"\d+\.0 - \d+\.0\n", result.stdout) and "reqest_cpus" in result.stderr


def test_ids_come_before_warnings_when_the_streams_are_merged(pool, tmp_path):
    (tmp_path / "a.sub").write_text("executable = /bin/true\nmachine_count = 1\nqueue")
    (tmp_path / "a.dag").write_text("JOB a a.sub NOOP\nJOBSTATE_LOG one\nJOBSTATE_LOG two")
    for command in ("condor_submit a.sub", "condor_submit_dag a.dag"):
        printed = pool.run("sh", "-c", f"{command} 2>&1", cwd=tmp_path).stdout
        assert printed.index("submitted to cluster") < printed.index("WARNING")


def test_actions_report_on_each_job(pool, submit, out, refusal):
    cluster = submit(f"{PARKED}queue 3")
    first, second = f"{cluster}.0", f"{cluster}.1"
    assert out("condor_hold", "-reason", "lunch", "-subcode", 3, first) == f"Job {first} held\n"
    assert re.search(r" 1 +3 lunch \(by user", out("condor_q", cluster, "-hold-codes"))
    assert refusal("condor_hold", first) == f"Job {first} already held"
    mixed = pool.run("condor_release", second, first)
    assert mixed.stdout == f"Job {first} released\n"
    assert mixed.stderr == f"Job {second} not held to be released\n"
    assert refusal("condor_suspend", first) == f"Job {first} not running to be suspended"
    assert "not in `X' state" in refusal("condor_rm", "-forcex", first)
    assert "did not specify any jobs" in refusal("condor_rm")
    assert "Parse error" in refusal("condor_rm", "-constraint", "")
    out("condor_rm", cluster, "-constraint", "ProcId > 0")
    assert out("condor_q", cluster, "-af", "ProcId") == "0\n"


def test_edits_and_priorities(submit, out, refusal):
    cluster = submit(f"{PARKED}priority = $(Process)\nqueue 2")
    assert out("condor_qedit", cluster, "Site", r'"a\b"', "Depth=-1").splitlines() == [
        'Set attribute "Depth" for 2 matching jobs.',
        'Set attribute "Site" for 2 matching jobs.',
    ]
    assert "illegal value" in refusal("condor_qedit", cluster, "Depth", "7", "Site", "a b")
    out("condor_prio", "+1", cluster)
    assert out("condor_q", cluster, "-af", "Site", "Depth", "JobPrio") == "a\\b -1 1\na\\b -1 2\n"
    assert "Total for query: 1 jobs" in out("condor_q", cluster, "-limit", 1)


def test_history_stops_where_it_is_told(submit, out, reaches):
    cluster = submit(f"{PARKED}queue 3")
    for proc in range(3):
        out("condor_rm", f"{cluster}.{proc}")
    reaches(cluster, "2 1 0", "ProcId", tool="condor_history")

    def procs(*options):
        return out("condor_history", cluster, *options, "-af", "ProcId").split()

    assert procs("-since", f"{cluster}.0") == ["2", "1"]
    assert procs("-since", "1790000000") == ["2", "1", "0"]
    assert procs("-forwards", "-match", 2) == ["0", "1"]


def test_a_running_job_is_seen_suspended_and_vacated(submit, out, reaches):
    cluster = submit(f"{SLEEPER}queue")
    job = f"{cluster}.0"
    reaches(job, "2 1", "JobStatus", "NumJobStarts")
    slot = out("condor_q", job, "-af", "RemoteHost").strip()
    assert slot in out("condor_q", "-run", job)
    wait_until(lambda: slot in out("condor_status", "-claimed"), "the slot's ad")
    assert out("condor_status", slot, "-af", "JobId") == f"{job}\n"
    assert "Job is running" in out("condor_q", "-analyze", job)
    out("condor_suspend", job)
    reaches(job, "7")
    out("condor_continue", cluster)
    reaches(job, "2")
    assert out("condor_vacate_job", "-fast", job) == f"Job {job} fast-vacated\n"
    reaches(job, "2 2", "JobStatus", "NumJobStarts")


def test_status_views(out, refusal):
    machines = out("condor_status", "-compact", "-af", "Machine").split()
    assert len(machines) == 2
    assert all(f"\n{machine} " in out("condor_status", "-compact") for machine in machines)
    first = f'Machine == "{machines[0]}"'
    assert (
        out("condor_status", "-sort", first, "-limit", 1, "-af", "Machine").split() == machines[1:]
    )
    assert "KbdIdle" in out("condor_status", "-state") and "KFLOPS" in out(
        "condor_status", "-server"
    )
    assert refusal("condor_status", "nowhere") == "condor_status: unknown host nowhere"


def test_tail_follows_a_file_in_the_sandbox(pool, submit, tmp_path):
    script = tmp_path / "job.sh"
    script.write_text(
        "#!/bin/sh\necho one >notes\n"
        f"until [ -e {tmp_path}/more ]; do sleep 0.1; done\necho two >>notes\n"
        f"until [ -e {tmp_path}/end ]; do sleep 0.1; done\n"
    )
    script.chmod(0o755)
    cluster = submit("executable = job.sh\nshould_transfer_files = YES\nqueue")
    with start(pool, tmp_path, "condor_tail", "-f", "-auto-retry", f"{cluster}.0", "notes") as tail:
        for line, gate in (("one\n", "more"), ("two\n", "end")):
            assert tail.stdout.readline() == line
            (tmp_path / gate).touch()
        assert tail.wait(60) == 0


def test_run_returns_streams_and_status(pool, tmp_path):
    line = "echo \"$(echo $WORD)\" 'it''s'; echo oops >&2; exit 3"
    result = pool.run("condor_run", line, cwd=tmp_path, env={"WORD": "hi"}, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (3, "hi its\n", "oops\n")
    assert not list(tmp_path.iterdir())


def test_interrupting_run_removes_its_job(pool, out, tmp_path):
    mine = ("-constraint", f'Iwd == "{tmp_path}"', "-af", "JobStatus")
    with start(pool, tmp_path, "condor_run", "-a", "requirements = false", "true") as run:
        wait_until(lambda: out("condor_q", *mine), "the job")
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 128 + signal.SIGTERM
    wait_until(lambda: out("condor_history", *mine) == "3\n", "its removal")
    assert not list(tmp_path.iterdir())
