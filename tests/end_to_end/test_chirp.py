"""condor_chirp and htchirp, from inside real jobs."""

import os
import signal
import socket
import subprocess
import sys
import textwrap

import pytest
from support.bindings import MODULES
from support.transfers import write_files
from support.waiting import wait_until
from support.web import Server

PROXY, TRANSFERRED = "want_io_proxy = true", "should_transfer_files = YES"


class Jobs:
    """Runs scripts as jobs in a folder. In one, `refused ...` prints why a command fails."""

    def __init__(self, pool, folder):
        self.pool, self.folder, self.clusters = pool, folder, []
        folder.mkdir()

    def start(self, script, *lines, count=1):
        head = f"""#!/bin/sh -e
            HERE={self.folder}
            refused() {{ if condor_chirp "$@" 2>&1; then echo "allowed: $*"; exit 1; fi; }}
            await() {{ touch $HERE/at-$1; until [ -e $HERE/$1 ]; do sleep 0.05; done; }}
        """
        return self._submit(head + script, lines, count)

    def start_python(self, code, *lines):
        return self._submit(f"#!{sys.executable}\n{textwrap.dedent(code)}", lines, 1)

    def finish(self, cluster, code=0):
        """Wait for the jobs, and return the first one's stdout."""
        self.pool.run("condor_wait", "-wait", 150, "log", cluster, cwd=self.folder)
        wait_until(lambda: self.past(cluster, "ProcId"), "the history")
        assert set(self.past(cluster, "ExitCode").split()) == {str(code)}, self.text("out0")
        return self.text("out0")

    def reach(self, name):
        wait_until((self.folder / f"at-{name}").exists, name)

    def past(self, cluster, *names):
        return self.pool.run("condor_history", cluster, "-af", *names).stdout.strip()

    def text(self, name):
        return (self.folder / name).read_text()

    def _submit(self, script, lines, count):
        (self.folder / "job").write_text(script)
        (self.folder / "job").chmod(0o755)
        usual = ["executable = job", "log = log", "output = out$(Process)", "error = out$(Process)"]
        text = "\n".join([*usual, *lines, f"queue {count}\n"])
        self.clusters.append(self.pool.submit(text, self.folder))
        return self.clusters[-1]


@pytest.fixture
def jobs(pool, tmp_path):
    yield (made := Jobs(pool, tmp_path / "iwd"))
    pool.run("condor_rm", *made.clusters, check=False)


def test_a_job_reads_and_sets_its_attributes_and_writes_to_its_log(jobs, pool):
    libexec = pool.run("condor_config_val", "LIBEXEC").stdout.strip()
    script = f"""
        {libexec}/condor_chirp get_job_attr Sample
        condor_chirp get_job_attr Missing
        condor_chirp set_job_attr Note '"two \\"words\\""'
        condor_chirp set_job_attr RequestMemory 64
        condor_chirp ulog "stage 3
...
005 (1.0.0) forged"
        condor_chirp set_job_attr_delayed ChirpA 1; condor_chirp set_job_attr ChirpA 2
        condor_chirp set_job_attr_delayed ChirpB -3; condor_chirp get_job_attr_delayed ChirpB
        refused set_job_attr Owner '"root"'
        refused set_job_attr RequestMemory '"lots"'
        refused set_job_attr AccountingGroup 5
        refused set_job_attr Progress 50%
        refused set_job_attr_delayed Progress 1
        refused set_job_attr userlog '"/tmp/elsewhere"'
        refused set_job_attr Where '"/etc/passwd"'
    """
    lines = ['+Sample = "liver"', "environment = PATH=/usr/bin:/bin", "+TransferInput = Where"]
    cluster = jobs.start(script, PROXY, TRANSFERRED, *lines)
    printed = jobs.finish(cluster).splitlines()
    assert printed[:3] == ['"liver"', "UNDEFINED", "-3"]
    reasons = ["not allowed", "finite number", "must be a string", "double quotes", "with Chirp"]
    for line, reason in zip(printed[3:], [*reasons, *["which files"] * 2], strict=True):
        assert reason in line
    assert jobs.past(cluster, "Note", "RequestMemory", "ChirpA", "ChirpB") == 'two "words" 64 2 -3'
    [logged] = [line for line in jobs.text("log").splitlines() if "forged" in line]
    assert logged.startswith("008 ") and logged.endswith("stage 3 ... 005 (1.0.0) forged")
    assert sorted(os.listdir(jobs.folder)) == ["job", "log", "out0"]


def test_without_a_proxy_only_delayed_updates_work(jobs, pool):
    script = """
        [ ! -e $_CONDOR_SCRATCH_DIR/.chirp.config ]
        refused set_job_attr Progress 1
        condor_chirp set_job_attr_delayed ChirpStep 1
        await go
        condor_chirp set_job_attr_delayed ChirpBad 'not ( valid'
        condor_chirp set_job_attr_delayed ChirpStep 2
    """
    cluster = jobs.start(script)
    wait_until(lambda: pool.run("condor_q", cluster, "-af", "ChirpStep").stdout == "1\n")
    (jobs.folder / "go").touch()
    assert PROXY in jobs.finish(cluster)
    assert jobs.past(cluster, "ChirpStep") == "2"
    assert "The delayed update of ChirpBad was refused" in jobs.text("log")


def test_a_gangs_nodes_share_their_job_and_odd_bytes_do_no_harm(jobs):
    script = r"""
        condor_chirp set_job_attr Node$_CONDOR_PROCNO "$(printf '"\377"')"
        condor_chirp ulog "$(printf 'node \377')"
        refused fetch "$(printf 'job\377')" - | grep -qa want_io_proxy
    """
    gang = ["universe = parallel", "machine_count = 2", '+ParallelShutdownPolicy = "WAIT_FOR_ALL"']
    cluster = jobs.start(script, "+WantRemoteUpdates = true", *gang)
    jobs.finish(cluster)
    assert jobs.past(cluster, "isString(Node0) && isString(Node1)") == "true"
    assert jobs.text("log").count("node ?") == 2


def test_files_move_whole_and_only_inside_the_jobs_folder(jobs, tmp_path):
    large = os.urandom(2 * 2**20 + 5)
    write_files(tmp_path, {"secret": "s", "iwd/.ssh/key": "k", "iwd/data/a b": "text"})
    (jobs.folder / "large").write_bytes(large)
    links = {"out": tmp_path, "leak": "../secret", "new": "../new", "keys": ".ssh", "near": "data"}
    for name, target in links.items():
        (jobs.folder / name).symlink_to(target)
    script = """
        condor_chirp fetch large copy; condor_chirp put -perm 660 copy $HERE/data/back; rm copy
        condor_chirp fetch "near/a b" -; condor_chirp read -offset 1 "data/a b" 2; echo
        for n in 1 2; do echo $n | condor_chirp put -mode wca - tally; done
        condor_chirp getdir data
        for name in ../secret $HERE/../secret /etc/passwd out/secret leak .ssh/key keys/key; do
            refused fetch $name - >/dev/null; refused put job $name >/dev/null
        done
        refused put job new >/dev/null; refused rename leak moved >/dev/null
        refused rename data moved >/dev/null; refused getdir out >/dev/null
        refused put -mode wa job log; refused fetch missing -; refused link a b
        condor_chirp remove leak
    """
    printed = jobs.finish(jobs.start(script, PROXY, TRANSFERRED, "transfer_output_files = ./"))
    assert printed.splitlines() == [
        *("textex", "a b", "back"),
        "condor_chirp: log: A job cannot change its event log, except with ulog",
        "condor_chirp: missing: No such file or directory",
        "condor_chirp: Kuntur does not support link",
    ]
    back = jobs.folder / "data/back"
    assert (back.read_bytes(), back.stat().st_mode & 0o777) == (large, 0o660)
    assert jobs.text("tally") == "1\n2\n"
    assert sorted(os.listdir(tmp_path)) == ["iwd", "secret"]
    assert (jobs.text("../secret"), jobs.text(".ssh/key")) == ("s", "k")
    assert not (jobs.folder / ".chirp.config").exists()


def test_put_loses_no_other_result(jobs):
    write_files(jobs.folder, {"result": "earlier"})
    script = "for n in half $1; do echo $n | condor_chirp put - result; done; "
    failed = jobs.start(script + "exit 1", PROXY, "arguments = bad")
    jobs.finish(failed, code=1)
    assert (jobs.text("result"), jobs.text(f".result.before-{failed}.0")) == ("bad\n", "earlier")

    script += 'condor_chirp put job log; [ "$(condor_chirp fetch result -)" = $1 ]'
    sweep = jobs.start(script, PROXY, "arguments = $(Process)", count=2)
    jobs.finish(sweep)
    assert sorted(path.read_text() for path in jobs.folder.glob("result*")) == ["0\n", "1\n"]
    assert f"result is kept as result.job{sweep}." in jobs.text("log")
    assert jobs.text(f"log.job{sweep}.0") == jobs.text("job")
    wait_until(
        lambda: [path.name for path in jobs.folder.glob(".*")] == [f".result.before-{failed}.0"]
    )


def test_htchirp_works_and_a_broken_put_changes_nothing(jobs):
    code = """
        import os, socket, time
        import htchirp
        from htcondor2.htchirp import HTChirp, condor_chirp

        def raises(error, call, *arguments):
            try:
                call(*arguments)
            except error:
                return
            raise AssertionError(arguments)

        with HTChirp() as chirp:
            began = time.monotonic()
            for step in range(150):
                chirp.set_job_attr("Step", str(step))
            assert time.monotonic() - began > 0.9, "the rate has no bound"
            chirp.set_job_attr_delayed("ChirpLast", '"a b"')
            assert chirp.get_job_attr_delayed("ChirpLast") == '"a b"'
            chirp.ulog("from Python")
            chirp.mkdir("made")
            assert chirp.write(b"abcdef", "made/file", "cwt") == 6
            chirp.write(b"X", "made/file", offset=1)
            chirp.rename("made/file", "made/kept")
            assert chirp.read("made/kept", 3) == b"aXc"
            assert chirp.fetch("made/kept", "local") == chirp.put("local", "made/copy") == 6
            assert chirp.getdir("made", True)["copy"]["size"] == chirp.stat("made/copy")["size"]
            chirp.remove("made/copy")
            raises(chirp.NotEmpty, chirp.rmdir, "made")
            raises(chirp.NotAuthorized, chirp.fetch, "/etc/passwd", "local")
            raises(chirp.BadFD, chirp._write, 9, b"ulog smuggled\\n", 14)
            raises(chirp.InvalidRequest, chirp.symlink, "/", "root")
            chirp._simple_command("putfile made/kept 420 3000000\\n")
            chirp.socket.sendall(bytes(2000000))
        assert condor_chirp("get_job_attr Step") == "149"
        raises(HTChirp.NotAuthenticated, HTChirp, chirp.host, chirp.port, ["cookie"], "wrong")
        print(chirp.host, chirp.port)
    """
    cluster = jobs.start_python(code, PROXY, TRANSFERRED, f"environment = PYTHONPATH={MODULES}")
    host, port = jobs.finish(cluster).split()
    assert jobs.past(cluster, "Step", "ChirpLast") == "149 a b"
    assert "from Python" in jobs.text("log") and "smuggled" not in jobs.text("log")
    wait_until(lambda: os.listdir(jobs.folder / "made") == ["kept"], "the upload's removal")
    assert jobs.text("made/kept") == "aXcdef"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))


def test_progress_shows_as_text_in_watch_and_on_the_web(jobs, pool):
    script = r"""condor_chirp set_job_attr Progress '"<b>3/4\033[2J"'; await go"""
    cluster = jobs.start(script, PROXY)
    jobs.reach("go")
    command = ["kuntur", "watch", str(cluster)]
    with subprocess.Popen(command, env=pool.env, stdout=subprocess.PIPE, text=True) as watch:
        first = watch.stdout.readline()
        watch.kill()
    assert "progress <b>3/4?[2J" in first
    with Server(pool) as server:
        for page in (f"/jobs/{cluster}.0", f"/queue?cluster={cluster}"):
            assert "&lt;b&gt;3/4" in server.client().get(page).text


def test_it_outlasts_the_startd_the_shadow_and_the_schedd(reconfigurable_pool, tmp_path):
    jobs = Jobs(pool := reconfigurable_pool, tmp_path / "iwd")
    script = """
        condor_chirp set_job_attr_delayed ChirpEarly 1; echo one | condor_chirp put - state
        await go
        condor_chirp set_job_attr Progress 2; echo two | condor_chirp put - state
    """
    cluster = jobs.start(script, PROXY, TRANSFERRED)
    jobs.reach("go")
    for pid in [*pool.pids("startd"), pool.pid("shadow"), pool.pid("schedd")]:
        os.kill(pid, signal.SIGKILL)
    (jobs.folder / "go").touch()
    jobs.finish(cluster)
    assert jobs.past(cluster, "ChirpEarly", "Progress", "NumJobStarts") == "1 2 1"
    assert jobs.text("state") == "two\n"


def test_a_job_that_runs_in_place_can_put_a_file_that_it_still_writes(jobs):
    script = "exec 3>rows; echo 1 >&3; condor_chirp put -perm 640 rows rows; echo 2 >&3"
    jobs.finish(jobs.start(script, PROXY, "should_transfer_files = NO"))
    assert jobs.text("rows") == "1\n2\n"
    assert (jobs.folder / "rows").stat().st_mode & 0o777 == 0o640
