"""Sweeps that look after themselves: memory, canaries, retries and bad machines."""

import json
import os
import re
import signal
import sys

import pytest
from support.shared_pool import SharedPool
from support.users import Users
from support.waiting import wait_until

HOG = """\
import sys, time
held = bytearray(b"x") * (int(sys.argv[1]) * 2**20)
time.sleep(float(sys.argv[2]))
"""


class Sweep:
    def __init__(self, pool, folder, lines, script=None):
        self.pool, self.folder = pool, folder
        if script:
            (folder / "job").write_text(f"#!/bin/sh\ncd {folder}\n{script}\n")
            (folder / "job").chmod(0o755)
            lines = f"executable = job\narguments = $(Process) $$(Machine)\n{lines}"
        self.id = pool.submit(f"log = log.$(Cluster)\n{lines}", folder)

    def queued(self, *names):
        return self.pool.run("condor_q", self.id, "-af", *names).stdout.splitlines()

    def wait_for(self, names, lines):
        wait_until(lambda: self.queued(*names.split()) == lines, f"{names} to be {lines}")

    def results(self, *names):
        self.pool.run("condor_wait", "-wait", 90, self.folder / f"log.{self.id}")
        rows = self.pool.run("condor_history", self.id, "-af", "ProcId", *names).stdout
        ordered = sorted(rows.splitlines(), key=lambda row: int(row.split()[0]))
        return [row.partition(" ")[2] for row in ordered]

    @property
    def log(self):
        return (self.folder / f"log.{self.id}").read_text()


def hogs(pool, folder, lines):
    if not (script := folder / "hog.py").exists():  # an earlier job may be reading it
        script.write_text(HOG)
    program = f"executable = {sys.executable}\ntransfer_executable = false"
    return Sweep(pool, folder, f"{program}\narguments = {script} $(use)\n{lines}")


def machines(pool):
    return sorted(set(pool.run("condor_status", "-af", "Machine").stdout.split()))


def restart_schedd(pool):
    old = pool.pid("schedd")
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: pool.pid("schedd") != old, "a new schedd")
    wait_until(lambda: not pool.run("condor_q", check=False).returncode, "an answer")


@pytest.mark.parametrize("cgroups", ["kuntur", ""])
def test_memory_grows_by_auto_and_by_steps_then_holds(reconfigurable_pool, tmp_path, cgroups):
    pool = reconfigurable_pool
    if not cgroups:
        pool.use(["BASE_CGROUP ="], restart=["startd"])
    auto = "use = 140 1.5\nrequest_memory = auto\nauto_memory_start = 100\n"
    grows = hogs(pool, tmp_path, f"{auto}queue")
    stepped = hogs(
        pool, tmp_path, "use = 140 1.5\nrequest_memory = 40\nretry_request_memory = 200\nqueue"
    )
    capped = hogs(pool, tmp_path, f"{auto}use = 140 300\nauto_memory_max = 120\nqueue")
    assert grows.results("ExitCode", "NumJobCompletions", "RequestMemory >= 200") == ["0 1 true"]
    assert "outgrew its RequestMemory" in grows.log
    assert stepped.results("ExitCode", "NumJobStarts", "RequestMemory") == ["0 2 200"]
    capped.wait_for("HoldReasonCode NumJobStarts RequestMemory", ["34 2 120"])
    assert "reached its cap of 120 MB" in capped.log


def test_auto_memory_stops_at_the_largest_machine(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    pool.use(["RESERVED_MEMORY = 4000"], restart=["startd"])
    sweep = hogs(pool, tmp_path, "use = 120 300\nrequest_memory = auto\nqueue")
    sweep.wait_for("HoldReasonCode RequestMemory", ["34 96"])
    assert "96 MB, the most that any machine offers" in sweep.log


def test_waiting_jobs_ask_for_what_siblings_used_also_after_a_restart(
    reconfigurable_pool, tmp_path
):
    pool = reconfigurable_pool
    lines = "use = 1 0\nrequest_memory = auto\nauto_memory_start = 2GB\nqueue 3\n"
    lines += "requirements = false\nqueue 2\nrequest_memory = 2GB\nqueue"
    sweep = hogs(pool, tmp_path, lines)
    sweep.wait_for("RequestMemory", ["128", "128", "2048"])
    restart_schedd(pool)
    assert sweep.queued("RequestMemory") == ["128", "128", "2048"]
    in_full = json.loads(pool.run("condor_q", sweep.id, "-json").stdout)
    assert [job["RequestMemory"] for job in in_full] == [128, 128, 2048]
    pool.run("condor_qedit", sweep.id, "Requirements", "true")
    assert sweep.results("MemoryProvisioned")[3:] == ["128", "128", "2048"]


def test_canaries_that_fail_alike_hold_the_rest_until_released(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    script = "echo $1 >> ran; until [ -e go ]; do sleep 0.1; done; [ -e mended ] || exit 7"
    lines = "canary = 2\nmax_retries = 1\nmax_materialize = 4\nperiodic_release = true\nqueue 9"
    sweep = Sweep(pool, tmp_path, lines, script)
    sweep.wait_for("JobStatus", ["2", "2", "1", "1"])
    restart_schedd(pool)
    (tmp_path / "go").touch()
    sweep.wait_for("HoldReasonCode", ["2000"] * 4)
    assert sorted((tmp_path / "ran").read_text().split()) == ["0", "0", "1", "1"]
    assert "All 2 canary jobs failed with exit code 7" in sweep.queued("HoldReason")[0]
    told = pool.run("kuntur", "why", sweep.id).stdout
    assert "4 held [canaries-failed]" in told and "exit code 7.\n" in told
    assert f"kuntur rerun {sweep.id}\n" in told and "condor_release" not in told
    (tmp_path / "mended").touch()
    pool.run("condor_release", sweep.id)
    assert sweep.results("ExitCode") == ["7", "7", *["0"] * 7]


@pytest.mark.parametrize("script", ["exit $1", "exit $(($1 + 1))"])
def test_canaries_that_differ_let_the_rest_go_on(pool, tmp_path, script):
    sweep = Sweep(pool, tmp_path, "canary = true\nqueue 8", script)
    assert sweep.results("NumJobStarts", "NumHolds ?: 0") == ["1 0"] * 8


def test_a_canary_that_is_held_or_removed_is_replaced(pool, tmp_path):
    sweep = Sweep(pool, tmp_path, "canary = 1\nqueue 4", "exec sleep 300")
    sweep.wait_for("JobStatus", ["2", "1", "1", "1"])
    pool.run("condor_hold", f"{sweep.id}.0")
    sweep.wait_for("JobStatus", ["5", "2", "1", "1"])
    pool.run("condor_rm", f"{sweep.id}.1")
    sweep.wait_for("JobStatus", ["5", "2", "1"])
    pool.run("condor_rm", sweep.id)


def test_a_held_canary_that_succeeds_at_last_frees_the_rest(pool, tmp_path):
    lines = "canary = 1\non_exit_hold = ExitCode != 0\nqueue 3"
    sweep = Sweep(pool, tmp_path, lines, "[ -e mended ]")
    sweep.wait_for("HoldReasonCode", ["3", "2000", "2000"])
    (tmp_path / "mended").touch()
    pool.run("condor_release", f"{sweep.id}.0")
    assert sweep.results("ExitCode") == ["0"] * 3


def test_a_retry_prefers_another_machine_but_does_not_insist(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    first, second = machines(pool)
    pool.use(["RETRY_ELSEWHERE_WAIT = 300"])

    def places(lines=""):
        lines += f'\nrank = Machine == "{first}"\nmax_retries = 2\nqueue'
        assert Sweep(pool, tmp_path, lines, "echo $2 >> ran; false").results("ExitCode") == ["1"]
        return (tmp_path / "ran").read_text().split()[-3:]

    assert places() in ([first, second, first], [second, first, second])
    assert places(f'requirements = Machine == "{first}"') == [first] * 3
    pool.use(["RETRY_ELSEWHERE_WAIT = 1"])
    filler = f'executable = /bin/sleep\narguments = 300\nrequirements = Machine == "{second}"'
    Sweep(pool, tmp_path, f"{filler}\nrequest_cpus = 4\nqueue").wait_for("JobStatus", ["2"])
    assert places() == [first] * 3


def test_a_bad_machine_is_set_aside_and_costs_no_retries(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    good, bad = machines(pool)
    pool.use(["RETRY_ELSEWHERE_WAIT = 1"])
    script = f"[ $2 = {good} ] || exit 1; until [ -e go ]; do sleep 0.1; done"
    sweep = Sweep(pool, tmp_path, "max_retries = 1\nqueue 16", script)
    wait_until(lambda: sweep.log.count("requeued") >= 12, "every waiting job to fail")
    # By now the retries would have gone back to the machine, were it not suspect.
    waited = "time() - EnteredCurrentStatus > 2"
    wait_until(lambda: set(sweep.queued(waited)) == {"true"}, "the usual wait to pass")
    (tmp_path / "go").touch()
    assert sweep.results("ExitCode") == ["0"] * 16
    assert "1 1" in sweep.results("NumJobCompletions", "NumExcusedFailures")
    assert '"event": "machine_set_aside"' in pool.log("schedd")
    restart_schedd(pool)
    assert f"{bad} is set aside for " in pool.run("condor_status").stdout
    assert 'set_aside{scope="some_users"} 1' in pool.run("kuntur", "metrics").stdout
    plain = Sweep(pool, tmp_path, "queue 12", script)
    assert plain.results("ExitCode") == ["0"] * 12
    pinned = Sweep(pool, tmp_path, f'requirements = Machine == "{bad}"\nqueue', script)
    assert "[set-aside]" in pool.run("kuntur", "why", pinned.id).stdout
    pool.run("kuntur", "set-aside", "--end", bad)
    assert pinned.results("ExitCode", "NumJobStarts") == ["1 1"]
    assert pool.run("kuntur", "set-aside").stdout == "No machine is set aside.\n"


def test_siblings_bear_witness_for_jobs_without_retries(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    good, bad = machines(pool)
    sweep = Sweep(pool, tmp_path, "queue 200", f"[ $2 = {good} ]")
    assert sweep.results("ExitCode")[-20:] == ["0"] * 20
    assert f"jobs of cluster {sweep.id} kept failing" in pool.run("kuntur", "set-aside").stdout
    pool.run("kuntur", "set-aside", "--end", bad)


def test_a_spell_ends_by_itself(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    good, bad = machines(pool)
    pool.use(["SET_ASIDE_TIME = 1", "SET_ASIDE_JOBS = 1"])
    taken_back = pool.log("schedd").count("machine_taken_back")
    lines = f'max_retries = 1\nrequirements = Machine == "{bad}" || NumJobStarts > 0\nqueue'
    assert Sweep(pool, tmp_path, lines, f"[ $2 = {good} ]").results("ExitCode") == ["0"]
    wait_until(lambda: pool.log("schedd").count("machine_taken_back") > taken_back, "its end")


def test_jobs_that_fail_everywhere_set_nothing_aside(reconfigurable_pool, tmp_path):
    sweep = Sweep(reconfigurable_pool, tmp_path, "max_retries = 2\nqueue 30", "exit $(($1 % 2))")
    assert sweep.results("ExitCode", "NumJobStarts") == ["0 1", "1 3"] * 15
    assert "set aside" not in reconfigurable_pool.run("condor_status").stdout


@pytest.mark.parametrize(
    ("needs", "code"),
    [
        ("transfer_input_files = data/in", 13),
        ("output = data/out", 12),
        ("output = data/out\nstream_output = true", 12),
    ],
)
def test_the_submit_hosts_trouble_sets_nothing_aside(reconfigurable_pool, tmp_path, needs, code):
    pool, data = reconfigurable_pool, tmp_path / "data"
    first, _ = machines(pool)
    pool.use(["SET_ASIDE_JOBS = 1"])
    data.mkdir()
    (data / "in").touch()
    lines = f"""{needs}
        should_transfer_files = YES
        requirements = (Machine == "{first}") == (MY.Mended =!= true)
        periodic_release = MY.Mended
        hold = true
        queue"""
    sweep = Sweep(pool, tmp_path, lines, "echo done")
    away = data.rename(tmp_path / "away")
    data.touch()
    pool.run("condor_release", sweep.id)
    sweep.wait_for("HoldReasonCode", [str(code)])
    data.unlink()
    away.rename(data)
    pool.run("condor_qedit", sweep.id, "Mended", "true")
    pool.run("condor_release", sweep.id, check=False)  # unless its own policy was quicker
    assert sweep.results("ExitCode") == ["0"]
    assert pool.run("kuntur", "set-aside").stdout == "No machine is set aside.\n"


def test_a_crash_before_a_listed_output_uses_its_retries(pool, tmp_path):
    script = "[ -e tried ] || { touch tried; exit 1; }; echo done > $_CONDOR_SCRATCH_DIR/result"
    lines = "should_transfer_files = YES\ntransfer_output_files = result\nmax_retries = 1\nqueue"
    assert Sweep(pool, tmp_path, lines, script).results("ExitCode", "NumJobStarts") == ["0 2"]
    assert (tmp_path / "result").read_text() == "done\n"
    assert Sweep(pool, tmp_path, lines, "exit 3").results("ExitCode", "NumJobStarts") == ["3 2"]


def test_jobs_that_restart_themselves_set_nothing_aside(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    pool.use(["SET_ASIDE_JOBS = 1"])
    first, _ = machines(pool)
    lines = f'requirements = (Machine == "{first}") == (NumJobStarts == 0)\n'
    lines += "on_exit_remove = ExitCode =!= 99\nqueue 3"
    sweep = Sweep(pool, tmp_path, lines, "[ -e saved.$1 ] || { touch saved.$1; exit 99; }")
    assert sweep.results("ExitCode", "NumJobStarts") == ["0 2"] * 3
    assert "No machine is set aside" in pool.run("kuntur", "set-aside").stdout


def test_a_dags_retry_goes_elsewhere_too(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    good, bad = machines(pool)
    (tmp_path / "node.sub").write_text(
        f"executable = /usr/bin/test\narguments = $$(Machine) = {good}\n"
        f'rank = Machine == "{bad}"\nqueue\n'
    )
    (tmp_path / "d.dag").write_text("JOB A node.sub\nRETRY A 1\n")
    pool.run("condor_submit_dag", "d.dag", cwd=tmp_path)
    pool.run("condor_wait", "-wait", 90, tmp_path / "d.dag.dagman.log")
    log = (tmp_path / "d.dag.nodes.log").read_text()
    assert re.findall(r"SlotName: .*@(.*)", log) == [bad, good]


def test_only_several_users_take_a_machine_from_the_others(needs_root):
    with Users("ann", "bob", "cy") as users, SharedPool(users, workers=2) as pool:
        pool.configure(["SET_ASIDE_JOBS = 1", "SET_ASIDE_USERS = 2"])
        pool.run("condor_reconfig")
        wait_until(lambda: '"reconfigured"' in pool.log("schedd"), "the settings")
        good, bad = machines(pool)

        def frame(user):
            first_there = f'requirements = Machine == "{bad}" || NumJobStarts > 0'
            lines = ("arguments = $$(Machine)", "max_retries = 1", first_there)
            assert pool.fate(pool.script(user, "j", f"[ $1 = {good} ]", *lines))["ExitCode"] == 0

        def run_there():
            return pool.script("cy", "j", "true", f'requirements = Machine == "{bad}"')

        def take_back(user):
            return pool.run("kuntur", "set-aside", "--end", bad, user=user, check=False)

        frame("ann")
        assert pool.fate(run_there())["ExitCode"] == 0
        frame("bob")
        listed = pool.run("kuntur", "set-aside").stdout
        assert re.findall(r"for (\w+) until", listed) == ["ann", "bob"]
        assert "QUEUE_SUPER_USERS" in take_back("cy").stderr
        assert take_back("ann").returncode == 0
        frame("ann")
        assert f"{bad} is set aside for everyone" in pool.run("condor_status", user="cy").stdout
        waiting = run_there()
        assert pool.fate(pool.script("cy", "k", "true"))["LastRemoteHost"].endswith(good)
        assert pool.run("condor_q", "-all", waiting, "-af", "JobStatus").stdout == "1\n"
        assert take_back("root").returncode == 0
        assert pool.fate(waiting)["ExitCode"] == 0
