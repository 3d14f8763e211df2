"""`kuntur watch`, and the summary of what a cluster used."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest
from support.explaining import Desk
from support.terminal import Terminal
from support.waiting import wait_until

AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def desk(reconfigurable_pool, tmp_path):
    return Desk(reconfigurable_pool, tmp_path)


@pytest.fixture
def start(desk):
    """Starts a watch whose output, unless it is given a terminal, goes to the file `seen`."""
    started = []

    def start(*words, terminal=None):
        env = {name: text for name, text in desk.pool.env.items() if name != "COLUMNS"}
        with (desk.folder / "seen").open("w") as seen:
            output = terminal.device if terminal else seen
            command = ["kuntur", "watch", *map(str, words)]
            started.append(subprocess.Popen(command, env=env | {"TERM": "xterm"}, stdout=output))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def sees(desk, text):
    return wait_until(lambda: text in (seen := (desk.folder / "seen").read_text()) and seen, text)


def watch(desk, *words):
    return desk.run("kuntur", "watch", *words, check=False)


def test_it_counts_earlier_jobs_and_outlasts_the_schedd(desk, start):
    script = f"[ $1 -lt 2 ] || {AWAIT_GO}; echo oh dear >&2; exit $((3 + ($1 == 5)))"
    cluster = desk.submit(
        "success_exit_code = 3\nmax_retries = 0\nerror = err$(Process)", script, 6
    )
    wait_until(lambda: desk.run("condor_history", cluster, "-af", "1").stdout == "1\n1\n")
    watching = start()
    sees(desk, f"{cluster} job0.sh: 2/6")
    os.kill(desk.pool.pid("schedd"), signal.SIGKILL)
    sees(desk, "The schedd is away")
    (desk.folder / "go").touch()
    assert watching.wait(100) == 1
    seen = sees(desk, "6/6, 1 failed")
    assert f"1 failed [exit-4]: {cluster}.5" in seen
    assert "| oh dear" in seen
    assert "\x1b" not in seen
    assert watch(desk, f"{cluster}.0", f"{cluster}.4").returncode == 0


def test_bars_fit_the_terminal_and_ctrl_c_leaves_the_jobs(desk, start):
    script = "until [ -e go$1 ]; do sleep 0.05; done"
    cluster = desk.submit("batch_name = a sweep with a long name", script, 2)
    with Terminal() as terminal:
        terminal.resize(100)
        watching = start(cluster, terminal=terminal)
        wait_until(lambda: "0/2, 2 running" in terminal.shown())
        (desk.folder / "go0").touch()
        pace = r"\[#+=+\] 1/2, \d+ (s|min) left, [\d.]+/(s|min), 1 running"
        wait_until(lambda: re.search(pace, terminal.shown()))
        terminal.resize(20)
        wait_until(lambda: re.search(r"\n[^[\n]{5} 1/2.{,11}\r\n$", terminal.shown()))
        watching.send_signal(signal.SIGINT)
        assert watching.wait(60) == 130
    assert desk.run("condor_q", cluster, "-af", "JobStatus").stdout == "2\n"


def test_it_gives_up_on_stuck_jobs_and_says_why(desk):
    held = desk.submit("hold = $(Process) == 1", queue=2)
    huge = desk.submit("request_memory = 1TB\nmax_idle = 1", queue=3)
    result = watch(desk, "--patience", "0")
    assert result.returncode == 2
    assert "all: 1/5, 1 held" in result.stdout
    assert f"condor_release {held}" in result.stdout
    assert "[too-big" in result.stdout
    desk.run("condor_rm", huge)
    assert watch(desk, huge).returncode == 1


def test_it_waits_for_a_release_when_asked_to_or_when_policy_will_bring_one(desk, start):
    cluster = desk.submit("hold = true")
    watching = start(cluster, "--patience", "inf")
    sees(desk, "hold = true")
    desk.run("condor_release", cluster)
    assert watching.wait(60) == 0

    cluster = desk.submit("hold = true\nperiodic_release = time() - EnteredCurrentStatus > 600")
    watching = start(cluster, "--patience", "0")
    sees(desk, "hold = true")
    desk.run("condor_release", cluster)
    assert watching.wait(60) == 0


def test_a_dag_is_counted_in_nodes(desk):
    desk.describe("good", "")
    desk.describe("bad", "hold = true", "exit 7")
    dag = "JOB A good.sub\nJOB B bad.sub\nJOB C good.sub\nPARENT A CHILD B\nPARENT B CHILD C\n"
    (desk.folder / "my.dag").write_text(dag)
    desk.run("condor_submit_dag", "my.dag")
    stuck = watch(desk, "--patience", "1")
    assert stuck.returncode == 2
    assert "my.dag: 1/3, 1 held" in stuck.stdout
    desk.run("condor_release", "-all")
    ended = watch(desk, "my.dag")
    assert ended.returncode == 1
    assert "my.dag: 3/3, 2 failed" in ended.stdout
    assert "exited with code 7" in ended.stdout


@pytest.mark.parametrize("words", [["999999"], ["999999.1"], ["nothing"], ["--patience", "nan"]])
def test_what_cannot_be_watched_is_refused(pool, words):
    result = pool.run("kuntur", "watch", *words, check=False)
    assert result.returncode == 1
    assert words[-1] in result.stderr
    assert "Traceback" not in result.stderr


def test_watch_why_and_the_last_mail_have_the_same_summary(desk):
    mailer = desk.folder / "mailer"
    mailer.write_text(f"#!/bin/sh\ncat > {mailer}.new; cat {mailer}.new >> {desk.folder}/mail\n")
    mailer.chmod(0o755)
    (desk.folder / "mail").touch()
    desk.pool.use([f"MAIL = {mailer}"])
    script = (
        f"exec {sys.executable} -c \"import time; x = b'x' * (60 + $1 * 60 << 20); time.sleep(2)\""
    )
    lines = "request_memory = 1GB\nrequest_cpus = 2\nnotification = Complete"
    cluster = desk.submit(lines, script, 3)
    result = watch(desk, cluster)
    assert result.returncode == 0
    summary = result.stdout[result.stdout.index("Requested and used by 3 jobs") :]
    median, most = map(int, re.search(r"memory +1024 MB +(\d+) MB +(\d+) MB", summary).groups())
    assert 120 <= median < 180 <= most < 240
    assert re.search(r"request_memory = (256|384)MB\n +request_cpus = 1\n$", summary)
    assert desk.run("kuntur", "why", cluster).stdout.endswith(summary)
    plain = json.loads(desk.run("kuntur", "why", cluster, "--json").stdout)["consumption"]
    assert plain["uses"][0]["requested"] == 1024
    wait_until(lambda: (desk.folder / "mail").read_text().endswith(summary), "the last mail")
    assert (desk.folder / "mail").read_text().count("Requested") == 1


def test_jobs_that_crashed_before_it_began_are_reported_once(desk):
    # A file that is saved after the first cluster has ended would make the second a new try.
    desk.describe("crashed", "", "exit 3", 2)
    desk.describe("good", "")
    crashed, good = desk.submit_described("crashed"), desk.submit_described("good")
    desk.wait_for_empty_queue()
    first = watch(desk)
    assert first.returncode == 1 and f"2 failed [exit-3]: {crashed}.0" in first.stdout
    second = watch(desk)
    assert second.returncode == 0 and f"Cluster {good} has 1 job: 1 done" in second.stdout
    latest = desk.submit("", "exit 4")
    desk.wait_for_empty_queue()
    for _ in range(2):
        result = watch(desk)
        assert result.returncode == 1 and f"[exit-4]: {latest}.0" in result.stdout


def test_a_failure_is_not_held_against_the_mended_try_that_follows_it(desk):
    for program in ("false", "true"):
        (desk.folder / "x.sub").write_text(f"executable = /bin/{program}\nqueue")
        desk.run("condor_submit", "x.sub")
        desk.wait_for_empty_queue()
    result = watch(desk)
    assert result.returncode == 0 and "failed" not in result.stdout
