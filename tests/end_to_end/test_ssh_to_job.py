"""Shells inside jobs, through OpenSSH's own clients."""

import contextlib
import random
import shlex
import signal
import socket
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from support.agents import is_alive
from support.terminal import Terminal
from support.waiting import wait_until

WAITS = """
shell = echo halfway >state; until [ -e finish ]; do sleep 0.1; done
environment = TISSUE=liver
should_transfer_files = YES
log = job.log
"""
DATA = random.Random(1).randbytes(3 * 2**20)


@pytest.fixture(autouse=True)
def _clients(need_programs):
    need_programs("ssh")


@pytest.fixture(scope="module")
def job(pool, tmp_path_factory):
    """It runs until the last test has ended."""
    folder = tmp_path_factory.mktemp("entered")
    cluster = pool.submit(f"{WAITS}queue", folder)
    pool.run("condor_tail", "-auto-retry", cluster)
    yield SimpleNamespace(id=f"{cluster}.0", folder=folder)
    pool.run("condor_rm", cluster)


@contextlib.contextmanager
def started(pool, *words, **options):
    env = pool.env | {"SHELL": "/bin/sh", "TERM": "vt100"}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    with subprocess.Popen([str(word) for word in words], env=env, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def past(pool, cluster, *names):
    ask = partial(pool.run, "condor_history", cluster, "-af", *names)
    return wait_until(lambda: ask().stdout.split(), "the job's end")


def test_a_command_has_the_jobs_surroundings_and_is_logged(pool, job):
    script = "cat state; echo $TISSUE $0; [ $PWD = $_CONDOR_SCRATCH_DIR ] && echo in >&2; exit 7"
    shells = ("-shells", "/no/such/shell,/bin/bash")
    ran = pool.run("condor_ssh_to_job", "-q", *shells, job.id, "-T", script, check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (7, "halfway\nliver /bin/bash\n", "in\n")
    log = job.folder / "job.log"
    wait_until(lambda: "opened a shell in the job\n" in log.read_text(), "the event")


def test_a_terminal_is_resized_and_interrupted(pool, job):
    with Terminal() as terminal:
        terminal.resize(93)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device)
        words = ("setsid", "--ctty", "--wait", "condor_ssh_to_job", job.id)
        with started(pool, *words, **streams) as ssh:

            def answer(keys, text):
                terminal.press(keys)
                wait_until(lambda: text in terminal.shown(), text)

            answer("echo $TERM $(stty size)\n", "vt100 24 93")
            terminal.resize(71)
            answer("until stty size | grep 71; do sleep 0.1; done\n", "24 71")
            answer("sh -c 'echo $((6 * 7))s; exec sleep 600'\n", "42s")
            answer("\x03", "^C")
            terminal.press("exit $?\n")
            assert ssh.wait(60) == 128 + signal.SIGINT


def test_binary_streams_arrive_whole(pool, job):
    with started(pool, "condor_ssh_to_job", job.id, "tee /dev/stderr", stderr=-1) as ssh:
        assert ssh.communicate(DATA, 120) == (DATA, DATA)


def test_rsync_and_scp_copy_files(need_programs, pool, job, tmp_path):
    need_programs("rsync", "scp")
    (tmp_path / "sent").write_bytes(DATA)
    pool.run("rsync", "-e", "condor_ssh_to_job", "sent", f"{job.id}:copy/", cwd=tmp_path)
    pool.run("condor_ssh_to_job", "-ssh", "scp -p", job.id, "-r", "job:copy", "back", cwd=tmp_path)
    assert (tmp_path / "back/sent").read_bytes() == DATA


def test_a_port_is_forwarded_until_the_client_leaves(pool, job, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as inner, socket.socket() as outer:
        outer.bind(("127.0.0.1", 0))
        address = outer.getsockname()
        outer.close()
        forward = f"127.0.0.1:{address[1]}:127.0.0.1:{inner.getsockname()[1]}"
        script = "echo $$; exec sleep 600"
        with started(pool, "condor_ssh_to_job", job.id, "-L", forward, script) as ssh:
            pid = int(ssh.stdout.readline())
            with socket.create_connection(address) as browser, inner.accept()[0] as served:
                browser.sendall(b"ping")
                served.sendall(served.recv(4).upper())
                assert browser.recv(4) == b"PING"
    wait_until(lambda: not is_alive(pid), "the command to be hung up on")


def test_a_reader_that_stalls_holds_up_only_its_own_session(pool, submit):
    cluster = submit(f"{WAITS}queue")
    with started(pool, "condor_ssh_to_job", "-a", cluster, "echo $$; exec cat /dev/zero") as ssh:
        flood = psutil.Process(int(ssh.stdout.readline()))
        written = [-1] * 10

        def is_blocked():
            written.append(flood.io_counters().write_chars)
            return written[-1] == written[-10] > 2**20

        wait_until(is_blocked, "the writer to block")
        assert pool.run("condor_tail", cluster, "state").stdout == "halfway\n"
        assert flood.io_counters().write_chars < 16 * 2**20
        pool.run("condor_rm", cluster)
        assert past(pool, cluster, "JobStatus") == ["3"] and not flood.is_running()


@pytest.mark.parametrize("universe", ["vanilla", "local"])
def test_the_end_of_the_job_ends_its_sessions(pool, submit, tmp_path, universe):
    cluster = submit(f"{WAITS}universe = {universe}\nqueue".replace("YES", "NO"))
    script = "trap '' HUP TERM; setsid sleep 600 & echo $! $$ >pids; touch finish; sleep 600"
    ran = pool.run("condor_ssh_to_job", "-auto-retry", cluster, script, check=False)
    assert ran.returncode == 255
    assert past(pool, cluster, "JobStatus", "ExitCode") == ["4", "0"]
    assert not any(is_alive(int(pid)) for pid in (tmp_path / "pids").read_text().split())


def test_a_node_of_a_parallel_job_can_be_chosen(pool, submit):
    cluster = submit(f"{WAITS}universe = parallel\nmachine_count = 2\nqueue")
    enter = partial(pool.run, "condor_ssh_to_job", "-auto-retry")
    assert enter(f"{cluster}.0.1", "echo $_CONDOR_PROCNO").stdout == "1\n"
    assert "no running node 2" in enter(f"{cluster}.0.2", check=False).stderr


def test_a_job_that_does_not_run_is_refused_with_the_reason(pool, submit):
    cluster = submit("shell = true\nrequirements = false\nqueue\nhold = true\nqueue")
    for words, reason in [
        ([cluster], "is not running yet"),
        (["-auto-retry", f"{cluster}.1"], "is held: "),
        ([f"{cluster}.2"], "is not in the queue"),
        (["-autoretry", cluster], "unrecognized argument"),
        (["-keygen-options", "-t rsa", cluster], "-keygen-options has no effect"),
        (["twelve"], "expected a job"),
    ]:
        refused = pool.run("condor_ssh_to_job", *words, check=False)
        assert refused.returncode == 1 and reason in refused.stderr


def test_an_interactive_job_has_its_inputs_and_returns_what_was_made(pool, tmp_path):
    for name in ("a", "out"):
        (tmp_path / name).write_text("earlier\n")
    lines = ["executable = to-be-built", "output = out", "transfer_input_files = $(name)"]
    lines += ["should_transfer_files = YES", "transfer_output_files = made, never-made"]
    (tmp_path / "job.sub").write_text("\n".join([*lines, "queue 2 name in a b"]))
    typed = "cp a made; exit 3\n"
    ran = pool.run("condor_submit", "-i", "job.sub", cwd=tmp_path, input=typed, check=False)
    assert ran.returncode == 3 and "1 job(s) submitted" in ran.stdout, ran.stderr
    assert (tmp_path / "made").read_text() == (tmp_path / "out").read_text() == "earlier\n"
    cluster = ran.stdout.split()[-1].rstrip(".")
    assert past(pool, cluster, "JobStatus", "InteractiveJob") == ["4", "true"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interactive_job_that_nobody_waits_for_is_removed(pool, tmp_path, number):
    words = ("condor_submit", "-interactive", "requirements=false")
    with started(pool, *words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as submit:
        cluster = next(line for line in submit.stderr if "Waiting for job" in line).split()[3]
        submit.send_signal(number)
        assert past(pool, cluster, "JobStatus") == ["3"]


def test_only_an_idle_interactive_session_is_closed(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    pool.use(["INTERACTIVE_IDLE_LIMIT = 2"])
    busy = "import time\nend = time.time() + 3\nwhile time.time() < end: pass\nprint('computed')"
    pipes = {"stderr": subprocess.PIPE, "text": True}
    with started(pool, "condor_submit", "-i", "-terse", cwd=tmp_path, **pipes) as submit:
        print(shlex.join([sys.executable, "-c", busy]), file=submit.stdin, flush=True)
        assert submit.wait(120) == 255
        job, *_, last = submit.stdout.read().split()
        assert last == "computed" and "idle for 2 seconds" in submit.stderr.read()
    assert past(pool, job, "JobStatus") == ["4"]


def test_a_machine_or_a_submit_host_can_allow_no_shells(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    cluster = pool.submit(f"{WAITS}queue", tmp_path)
    for prefix, reason in [("STARTER_", "its machine allows none"), ("", "host allows no shells")]:
        pool.use([f"{prefix}ENABLE_SSH_TO_JOB = false"])
        refused = pool.run("condor_ssh_to_job", "-auto-retry", cluster, "true", check=False)
        assert refused.returncode and reason in refused.stderr
    assert set(pool.run("condor_status", "-af", "HasSshd").stdout.split()) == {"false"}
