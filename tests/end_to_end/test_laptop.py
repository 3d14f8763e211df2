"""Commands and the Python API, through a real sshd, from a client that the host cannot see into."""

import os
import sys
import textwrap

import pytest
from support.laptop import Laptop
from support.sshd import Sshd
from support.waiting import wait_until
from support.wheels import make_wheel, offline_variables


@pytest.fixture(scope="module")
def sshd(pool, need_programs, tmp_path_factory):
    """Its logins chatter, and have no `kuntur` on their PATH."""
    with Sshd(tmp_path_factory.mktemp("sshd"), env={"KUNTUR_HOME": pool.home}) as server:
        (server.home / ".bashrc").write_text("printf 'Welcome\\0'; export KUNTUR_HOST=elsewhere\n")
        yield server


@pytest.fixture
def laptop(sshd, needs_root, tmp_path):
    with Laptop(tmp_path / "laptop", sshd) as client:
        yield client


def test_a_sweep_goes_there_and_back_with_one_login_for_each_command(laptop, sshd, pool):
    laptop.write(
        "run.sh", '#!/bin/sh\ncat in.txt; echo "$1 $MINE $VIRTUAL_ENV"; env > made$1\n', 0o755
    )
    laptop.write("data/in.txt", "before\n")
    text = """
        executable = run.sh
        arguments = $(Process)
        transfer_input_files = data/in.txt
        output = out/$(Process).txt
        log = job.log
        getenv = true
        hold = true
        queue 2
    """
    logins = sshd.logins()
    cluster = laptop.submit(text, MINE="sent", VIRTUAL_ENV="/venv", CONDOR_CONFIG="/missing")
    assert not laptop.cwd.exists()
    assert (laptop / "job.log").read_text().count("Job submitted") == 2
    laptop.write("data/in.txt", "after\n")
    laptop.run("condor_release", cluster)
    laptop.run("condor_watch_q", "-files", "job.log", "-exit", "all,done")
    assert not (laptop / "out").exists()
    assert "2 done" in laptop.run("kuntur", "why", cluster).stdout
    laptop.run("condor_transfer_data", cluster)
    assert sshd.logins() == logins + 5
    assert (laptop / "out/1.txt").read_text() == "before\n1 sent \n"
    assert "KUNTUR_" not in (laptop / "made0").read_text()
    assert (laptop / "job.log").read_text().count("Job terminated.") == 2
    assert "Job terminated" in laptop.run("htcondor", "job", "log", f"{cluster}.0").stdout
    wait_until(lambda: not pool.run("condor_q", cluster, "-af", "ProcId").stdout, "them to leave")


def test_a_token_is_not_sent_from_a_laptop(laptop):
    laptop.write("token", "opaque")
    laptop.write("job.sub", "shell = true\nscitokens_file = token\nqueue\n")
    assert (
        "not sent from this computer" in laptop.run("condor_submit", "job.sub", check=False).stderr
    )


def test_watch_fetches_as_jobs_end_and_outlasts_the_network(laptop, sshd, pool, tmp_path):
    gate = tmp_path / "gate"
    script = f"#!/bin/sh\necho job $1\nuntil test $1 = 0 -o -e {gate}; do sleep 0.1; done\n"
    laptop.write("run.sh", script, 0o755)
    text = "executable = run.sh\narguments = $(Process)\noutput = $(Process).out\nqueue 2"
    cluster = laptop.submit(text, "-remote", "submit", KUNTUR_HOST="")
    watch = laptop.start("kuntur", "watch", cluster)
    wait_until((laptop / "0.out").exists, "the first output")
    assert laptop.run("condor_tail", "-auto-retry", f"{cluster}.1").stdout in ("", "job 1\n")
    sshd.stop()
    gate.touch()
    is_done = ("condor_q", f"{cluster}.1", "-af", "JobStatus")
    wait_until(lambda: pool.run(*is_done).stdout == "4\n", "the second job")
    sshd.start()
    out, err = watch.communicate(timeout=120)
    assert watch.returncode == 0, out + err
    assert "out of reach" in out + err
    assert (laptop / "1.out").read_text() == "job 1\n"


def test_waiting_ends_for_a_cluster_that_was_removed(laptop, pool):
    cluster = laptop.submit("executable = /bin/true\nlog = job.log\nhold = true\nqueue 2")
    watched = ("condor_watch_q", "-clusters", cluster, "-exit", "all,held,3")
    assert laptop.run(*watched, check=False).returncode == 3
    pool.run("condor_rm", cluster)
    wait_until(lambda: not pool.run("condor_q", cluster, "-af", "ProcId").stdout, "them to leave")
    assert laptop.run("condor_wait", "-status", "job.log").stdout.count("aborted") == 2


def test_a_failed_job_is_explained_and_run_again(laptop, pool):
    laptop.write("run.sh", "#!/bin/sh\necho no luck >&2; exit 3\n", 0o755)
    cluster = laptop.submit("executable = run.sh\noutput = out\nerror = err\nlog = log\nqueue")
    failed = laptop.run("kuntur", "watch", "--no-fetch", cluster, check=False)
    assert failed.returncode == 1 and "no luck" in failed.stdout
    assert not (laptop / "err").exists()
    laptop.run("kuntur", "results", cluster, "--from", "out")
    assert (laptop / "err").read_text() == "no luck\n"
    wait_until(lambda: not pool.run("condor_q", cluster, "-af", "ProcId").stdout, "it to leave")
    assert "no luck" in laptop.run("kuntur", "why", cluster).stdout
    laptop.write("run.sh", "#!/bin/sh\necho mended\n", 0o755)
    again = laptop.run("kuntur", "rerun", cluster, "--reread").stdout.split()[-1].rstrip(".")
    assert laptop.run("condor_wait", "log", again).stdout == "All jobs done.\n"
    assert (laptop / "out").read_text() == "mended\n"


def test_a_shell_in_a_job_takes_one_login_and_an_interactive_job_returns_its_files(laptop, sshd):
    cluster = laptop.submit("executable = /bin/sleep\narguments = 600\nenvironment = A=b\nqueue")
    logins = sshd.logins()
    shell = ("condor_ssh_to_job", "-auto-retry", cluster, "echo $A")
    # The test's own folder can be too long for the address of a socket.
    assert laptop.run(*shell, PYTHONPATH="", TMPDIR="/tmp").stdout == "b\n"
    assert sshd.logins() == logins + 1
    assert laptop.run(*shell).stdout == "b\n"  # without Unix sockets, by a second login
    laptop.run("condor_rm", cluster)
    laptop.run("sh", "-c", "echo 'echo 1 > made' | condor_submit -interactive")
    assert (laptop / "made").read_text() == "1\n"


def test_a_broken_upload_queues_nothing(laptop, sshd, pool):
    (laptop / "big").write_bytes(os.urandom(2**23))
    text = (
        "executable = /bin/true\ntransfer_input_files = big\nbatch_name = cut\nhold = true\nqueue"
    )
    laptop.write("job.sub", text)
    # The line is cut once 5 MB have gone through it.
    laptop.write(
        "cut",
        f'#!/bin/sh\nstdbuf -o0 head -c 5000000 | {sshd.client_env["KUNTUR_SSH"]} "$@"',
        0o755,
    )
    failed = laptop.run("condor_submit", "job.sub", check=False, KUNTUR_SSH="./cut")
    assert failed.returncode == 1 and "connection to submit was lost" in failed.stderr
    assert "cut" not in pool.run("condor_q", "-af", "JobBatchName").stdout.split()
    pool.run("condor_rm", laptop.submit(text, KUNTUR_SSH="./cut"))  # the rest now fits


def test_condor_run(laptop):
    ran = laptop.run("condor_run", "echo $MINE.; echo 1 > made; exit 4", check=False, MINE="kept")
    assert (ran.returncode, ran.stdout, ran.stderr) == (4, ".\n", "")
    assert os.listdir(laptop / ".") == ["made"]


def test_the_python_api_and_the_bindings_share_one_login(laptop, sshd):
    laptop.write("helper.py", "def double(data): return 2 * len(data)\n")
    program = """
        import pathlib, helper, htcondor2, kuntur
        echo = {"executable": "/bin/echo", "arguments": "hi", "output": "out"}
        assert kuntur.wait(kuntur.submit(echo))[0]["ExitCode"] == 0
        assert pathlib.Path("out").read_text() == "hi\\n"
        with kuntur.Executor() as executor:
            assert list(executor.map(helper.double, ["a", "b" * 10**5])) == [2, 2 * 10**5]
            assert isinstance(executor.submit(int, "x").exception(), ValueError)
        schedd = htcondor2.Schedd()
        made = schedd.submit(htcondor2.Submit(echo | {"output": "other", "log": "log"}))
        for event in htcondor2.JobEventLog("log").events(None):
            if event.type == htcondor2.JobEventType.JOB_TERMINATED:
                break
        schedd.retrieve(made.cluster())
        assert pathlib.Path("other").read_text() == "hi\\n"
    """
    logins = sshd.logins()
    laptop.run(sys.executable, "-c", textwrap.dedent(program))
    assert sshd.logins() == logins + 1


def test_a_dag_runs_in_a_copy_of_its_folder_and_goes_on_from_its_rescue_file(laptop, sshd):
    laptop.write("x.dag", "JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B\nSCRIPT POST A post.sh\n")
    laptop.write("a.sub", "executable = /bin/date\narguments = +%N\noutput = out/a\nqueue")
    laptop.write("b.sub", "executable = b.sh\ninput = out/a\noutput = out/b\nqueue")
    laptop.write("post.sh", "#!/bin/sh\necho theirs > notes\n", 0o755)
    laptop.write("b.sh", "#!/bin/sh\nexit 1\n", 0o755)
    laptop.write("notes", "mine\n")
    laptop.write(".env", "secret")
    assert "Sending 6 files" in laptop.run("condor_submit_dag", "x.dag").stderr
    assert not list(sshd.home.glob("kuntur-dags/*/.env"))
    failed = laptop.run("kuntur", "watch", "x.dag", check=False)
    assert failed.returncode == 1 and f"(cd {laptop.cwd} && condor_submit_dag" in failed.stdout
    assert (laptop / "notes").read_text() == "mine\n"
    assert (laptop / "notes.from-host").read_text() == "theirs\n"
    first = (laptop / "out/a").read_text()
    laptop.write("b.sh", "#!/bin/sh\ncat\n", 0o755)
    again = laptop.run("condor_submit_dag", "x.dag")
    assert "Running rescue DAG 1" in again.stdout and "Sending 2 files" in again.stderr
    laptop.run("condor_wait", "x.dag.dagman.log")
    assert (laptop / "out/b").read_text() == first
    (next(sshd.home.glob("kuntur-dags/*")) / "late").touch()
    laptop.run("condor_transfer_data", "-all")
    assert (laptop / "late").exists()


def test_a_dag_that_would_not_arrive_whole_is_refused(laptop):
    laptop.write("x.dag", "JOB A ../a.sub\n")
    assert "would not reach" in laptop.run("condor_submit_dag", "x.dag", check=False).stderr
    laptop.write("x.dag", "JOB A a.sub\n")
    limit = {"_CONDOR_DAGMAN_MAX_FOLDER_MB": "0"}
    laptop.write("a.sub", "executable = run.sh\nqueue", 0o600)
    laptop.write("run.sh", "", 0o700)
    assert "MB to send" in laptop.run("condor_submit_dag", "x.dag", check=False, **limit).stderr
    laptop.write("id_rsa", "secret", 0o600)
    assert (
        "only you can read id_rsa," in laptop.run("condor_submit_dag", "x.dag", check=False).stderr
    )


def test_settings_are_the_hosts(laptop, pool):
    asked = ("condor_config_val", "UID_DOMAIN", "ARCH", "OPSYS", "NUM_CPUS", "SPOOL")
    assert laptop.run(*asked, KUNTUR_HOME="/none").stdout == pool.run(*asked).stdout
    assert "slot1@" in laptop.run("condor_status").stdout


def test_commands_that_manage_a_pool_touch_neither_host(laptop, pool):
    for command in (["kuntur", "down"], ["condor_reconfig"], ["kuntur", "web"]):
        refused = laptop.run(*command, check=False, KUNTUR_HOME=str(pool.home))
        assert refused.returncode == 1 and f"ssh -t submit {' '.join(command)}" in refused.stderr


def test_each_failure_to_connect_is_named(laptop, sshd, pool, tmp_path):
    def complaint(host, **variables):
        result = laptop.run("condor_q", check=False, KUNTUR_HOST=host, **variables)
        assert result.returncode == 1 and "Traceback" not in result.stderr
        return result.stderr

    assert "is no host" in complaint("-oProxyCommand=false")
    assert "Cannot run missing-ssh" in complaint("submit", KUNTUR_SSH="missing-ssh")
    assert "Permission denied" in complaint("no-such-user@submit")
    elsewhere, program = f"ssh://submit{tmp_path}", tmp_path / "kuntur"
    if not os.path.exists("/usr/local/bin/kuntur"):
        assert "no `kuntur` on the PATH" in complaint(elsewhere)
    program.symlink_to(pool.home / "kuntur")
    assert f"On {elsewhere}: No pool is running" in complaint(elsewhere)
    program.unlink()
    program.write_text("#!/bin/sh\necho \"Error: No such command 'relay'.\" >&2; exit 1\n")
    program.chmod(0o755)
    assert f"Upgrade Kuntur on {elsewhere}" in complaint(elsewhere)
    greeting = r"\0kuntur-relay\n\0\0\0\7\223\143\2439.0\200"  # [99, "9.0", {}]
    program.write_text(f"#!/bin/sh\nprintf '{greeting}'\n")
    assert "with Kuntur 9.0 on" in (newer := complaint(elsewhere)) and "on this computer." in newer


def test_an_environment_is_resolved_here_and_sent_to_the_host(laptop):
    make_wheel(laptop / "wheels", "alpha", "1.0")
    laptop.write("requirements.txt", "alpha\n")
    text = "executable = alpha\npython_environment = requirements.txt\noutput = out\nlog = log"
    cluster = laptop.submit(f"{text}\nqueue", **offline_variables(laptop.cwd))
    laptop.run("condor_wait", "log")
    laptop.run("condor_transfer_data", cluster, check=False)
    assert (laptop / "out").read_text() == "1.0\n"
