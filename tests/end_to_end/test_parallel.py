"""Parallel jobs on two workers of four cores, and real MPI and PVM programs."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.pool import Pool
from support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"

# Notes each start, then waits for a file.
PATIENT = """
echo $$ >> {folder}/pids.$_CONDOR_PROCNO
until [ -e {folder}/go ]; do sleep 0.1; done
echo done $_CONDOR_PROCNO
"""


class LoopbackPool(Pool):
    """In a network namespace with loopback alone, since Open MPI listens on every address."""

    def start(self):
        alone = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
        return self.run(*alone, "kuntur", "up", *self._options)


@pytest.fixture(scope="module")
def loopback_pool(needs_root, need_programs, tmp_path_factory):
    need_programs("ip", "unshare")
    with LoopbackPool(tmp_path_factory.mktemp("loopback"), workers=2, cpus=2) as pool:
        yield pool


@pytest.fixture
def pool(reconfigurable_pool):
    return reconfigurable_pool


def submit(pool, folder, script, *lines, queue="queue"):
    (folder / "node").write_text(f"#!/bin/sh\n{script.replace('{folder}', str(folder))}")
    (folder / "node").chmod(0o755)
    common = "universe = parallel\nexecutable = node\nlog = log\noutput = out.$(Node)"
    return pool.submit("\n".join([common, "should_transfer_files = YES", *lines, queue]), folder)


def finish(pool, folder, log="log"):
    pool.run("condor_wait", "-wait", 120, folder / log)


def events(folder):
    return re.findall(r"^(\d{3}) \(", (folder / "log").read_text(), re.MULTILINE)


def attributes(pool, command, job, *names):
    return pool.run(command, job, "-af", *names).stdout.split()


def past(pool, job, *names):
    return wait_until(lambda: attributes(pool, "condor_history", job, *names), "the history")


def pids(folder):
    return [int(pid) for file in folder.glob("pids.*") for pid in file.read_text().split()]


def alive(folder):
    return [pid for pid in pids(folder) if Path(f"/proc/{pid}").exists()]


def wait_for_status(pool, job, status):
    wait_until(lambda: attributes(pool, "condor_q", job, "JobStatus") == [str(status)], "a status")


def test_nodes_have_their_own_numbers_and_files(pool, tmp_path):
    for node in range(3):
        (tmp_path / f"in.{node}").write_text(f"input {node}\n")
    script = "echo $_CONDOR_PROCNO $_CONDOR_NPROCS $1; cat in.* > made.$1; exit $((7 + $1))"
    lines = ["machine_count = 3", "arguments = $(Node)", "transfer_input_files = in.$(Node)"]
    job = submit(pool, tmp_path, script, *lines, '+ParallelShutdownPolicy = "WAIT_FOR_ALL"')
    finish(pool, tmp_path)
    for node in range(3):
        assert (tmp_path / f"out.{node}").read_text() == f"{node} 3 {node}\n"
        assert (tmp_path / f"made.{node}").read_text() == f"input {node}\n"
    logged = [event for event in events(tmp_path) if event != "006"]
    assert sorted(logged) == ["000", "001", "005", *["014"] * 3, *["015"] * 3]
    assert logged[-1] == "005"
    *numbers, hosts = past(pool, job, "JobUniverse", "ExitCode", "NumJobStarts", "LastRemoteHosts")
    assert (numbers, len(set(hosts.split(",")))) == (["11", "7", "1"], 3)


def test_the_jobs_of_a_cluster_are_one_gang_that_ends_with_node_0(pool, tmp_path):
    script = 'echo $1 $_CONDOR_PROCNO $_CONDOR_NPROCS; [ "$1" = head ] || exec sleep 300'
    parts = "arguments = head\nmachine_count = 1\nqueue\narguments = hand\nmachine_count = 2\nqueue"
    job = submit(pool, tmp_path, script, queue=parts)
    finish(pool, tmp_path)
    printed = [(tmp_path / f"out.{node}").read_text() for node in range(3)]
    assert printed == ["head 0 3\n", "hand 1 3\n", "hand 2 3\n"]
    assert past(pool, job, "JobStatus", "ExitCode") == ["4", "0"] * 2


def test_no_node_starts_if_one_cannot(pool, tmp_path):
    (tmp_path / "in.0").touch()
    job = submit(pool, tmp_path, PATIENT, "machine_count = 2", "transfer_input_files = in.$(Node)")
    wait_for_status(pool, job, 5)
    reason = " ".join(attributes(pool, "condor_q", job, "HoldReason"))
    assert reason.startswith("Node 1: ")
    assert "in.1" in reason
    assert pids(tmp_path) == []


def test_gangs_that_do_not_fit_together_take_turns(pool, tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
        submit(pool, folder, PATIENT, "machine_count = 3", "request_cpus = 2")
    wait_until(lambda: len(pids(folders[0])) == 3, "the first gang")
    assert pids(folders[1]) == []
    for folder in folders:
        (folder / "go").touch()
        finish(pool, folder)
        assert len(pids(folder)) == 3


def test_losing_a_node_ends_the_attempt_everywhere(pool, tmp_path):
    job = submit(pool, tmp_path, PATIENT, "machine_count = 2", "request_cpus = 3")
    wait_for_status(pool, job, 2)
    first = wait_until(lambda: len(pids(tmp_path)) == 2 and pids(tmp_path), "both nodes")
    slots = attributes(pool, "condor_q", job, "RemoteHosts")[0].split(",")
    pool.run("condor_vacate", "-name", slots[1].partition("@")[2])
    wait_until(lambda: len(pids(tmp_path)) > 2, "the next attempt")
    assert set(first).isdisjoint(alive(tmp_path))
    (tmp_path / "go").touch()
    finish(pool, tmp_path)
    assert events(tmp_path).count("004") == 1
    assert past(pool, job, "NumJobStarts", "ExitCode") == ["2", "0"]


def test_a_gang_obeys_orders_and_outlives_its_schedd(pool, tmp_path):
    job = submit(pool, tmp_path, "echo here\n" + PATIENT, "machine_count = 2", "request_cpus = 3")
    wait_for_status(pool, job, 2)
    pool.run("condor_hold", job)
    wait_until(lambda: not alive(tmp_path), "the nodes to leave")
    pool.run("condor_release", job)
    wait_for_status(pool, job, 2)
    running = wait_until(lambda: len(alive(tmp_path)) == 2 and alive(tmp_path), "both nodes")
    pool.run("condor_suspend", job)
    wait_for_status(pool, job, 7)

    old = pool.pid("schedd")
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: pool.run("condor_continue", job, check=False).returncode == 0, "a schedd")
    wait_for_status(pool, job, 2)
    assert alive(tmp_path) == running
    assert pool.run("condor_tail", f"{job}.0").stdout == "here\n"
    pool.run("condor_rm", job)
    finish(pool, tmp_path)
    assert (alive(tmp_path), events(tmp_path)[-1]) == ([], "009")


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("machine_count = 2000\nqueue", "at most 1024"),
        ("machine_count = 600\nqueue 2", "1024 nodes in all"),
        ("machine_count = 1\nmax_idle = 1\nqueue 2", "max_idle"),
        ("machine_count = 1\ncheckpoint_exit_code = 85\nqueue", "checkpoint_exit_code"),
        ("machine_count = 1\nqueue\nuniverse = vanilla\nqueue", "another universe"),
        ("universe = mpi\nqueue", "the mpi universe needs machine_count"),
    ],
)
def test_what_cannot_run_as_a_gang_is_refused(pool, lines, complaint):
    text = f"universe = parallel\nexecutable = /bin/true\n{lines}\n"
    result = pool.run("condor_submit", "-", input=text, check=False)
    assert result.returncode == 1
    assert complaint in result.stderr


def run_example(pool, folder, example, name, *compiler):
    for suffix in (".c", ".sub"):
        shutil.copy(EXAMPLES / example / f"{name}{suffix}", folder)
    subprocess.run([compiler[0], "-o", name, f"{name}.c", *compiler[1:]], cwd=folder, check=True)
    job = pool.submit((folder / f"{name}.sub").read_text(), folder)
    finish(pool, folder, f"{name}.log")
    code, slots = past(pool, job, "ExitCode", "LastRemoteHosts")
    assert code == "0", (folder / f"{name}.err").read_text()
    assert len({slot.partition("@")[2] for slot in slots.split(",")}) == 2
    return sorted((folder / f"{name}.out").read_text().splitlines())


def test_mpi_reduces_over_two_workers(need_programs, loopback_pool, tmp_path):
    need_programs("mpicc", "mpirun")
    folder = tmp_path / "with blank"
    folder.mkdir()
    printed = run_example(loopback_pool, folder, "mpi", "pi", "mpicc")
    assert printed == [f"rank {rank} of 4: pi is 3.141593" for rank in range(4)]


def test_mpi_processes_run_inside_their_own_nodes(need_programs, loopback_pool, tmp_path):
    need_programs("mpirun")
    script = 'echo $OMPI_COMM_WORLD_RANK $_CONDOR_PROCNO "$1" > seen.$_CONDOR_PROCNO'
    lines = ["universe = mpi", "machine_count = 3", "arguments = \"'node $(Node); x'\""]
    submit(loopback_pool, tmp_path, script, *lines)
    finish(loopback_pool, tmp_path)
    for node in range(3):
        assert (tmp_path / f"seen.{node}").read_text() == f"{node} {node} node {node}; x\n"


def test_pvm_tasks_answer_from_every_node(need_programs, loopback_pool, tmp_path):
    need_programs("cc", "pvm")
    printed = run_example(loopback_pool, tmp_path, "pvm", "squares", "cc", "-lpvm3")
    assert printed == [f"host {n - 1}: {n} squared is {n * n}" for n in (2, 3, 4)]


@pytest.mark.parametrize(("universe", "program"), [("mpi", "mpirun"), ("pvm", "pvm")])
def test_a_launched_job_leaves_nothing_when_removed(
    need_programs, loopback_pool, tmp_path, universe, program
):
    need_programs(program)
    job = submit(loopback_pool, tmp_path, PATIENT, f"universe = {universe}", "machine_count = 2")
    wait_until(lambda: pids(tmp_path), "the program")
    loopback_pool.run("condor_rm", job)
    finish(loopback_pool, tmp_path)
    assert alive(tmp_path) == []
