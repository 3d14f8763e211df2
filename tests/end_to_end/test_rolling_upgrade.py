"""A pool of the last release is upgraded host by host while jobs run. Run it with `-m upgrade`.

The tests run in order. Each run of a job writes to a ledger, which shows a lost or doubled one.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.network import Network
from support.waiting import wait_until

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(1200)]

LAST_RELEASE = "154cb1b"
CHECKOUT = Path(__file__).resolve().parents[2]
JOB = """#!/bin/sh
exec 9>>"$1/$2"
flock -n 9 || echo overlap >&9
echo start >&9
until [ -e "$1/$3" ]; do sleep 0.5; done
echo end >&9
echo "result of $2"
"""


class Site:
    """A manager and a worker, each of which runs the old release until it is upgraded."""

    def __init__(self, network):
        self.manager, self.worker = network["cm"], network["w1"]
        self.old = install_last_release(network.users.folder)
        self.ledger = network.users.folder / "ledger"
        self.ledger.mkdir()
        os.chown(self.ledger, network.users.uids["ann"], -1)

    def start_old_master(self, host):
        host.master = host.start(self.old / "kuntur", "master", log="/run/master.log")
        host.wait_until_ready()

    def upgrade(self, host):
        """Do what `kuntur setup` has systemd do."""
        host.run("kuntur", "setup", "--no-systemd")
        old = host.processes()["master"][1]
        host.shell(f"kill -TERM {old}")
        host.master.wait(300)
        host.start_master()
        wait_until(lambda: host.processes().get("master", ("", old))[1] != old, timeout=120)
        host.wait_until_ready()

    def describe(self, name, gate, *lines, count=1):
        text = [
            "executable = job.sh",
            f"arguments = {self.ledger} {name}.$(Process) {gate}",
            f"output = {name}.$(Process).out",
            f"log = {name}.log",
            *lines,
            f"queue {count}",
        ]
        self.manager.shell(f"cat >{name}.sub", user="ann", input="\n".join(text))
        return f"{name}.sub"

    def open_gate(self, gate):
        (self.ledger / gate).touch()

    def runs(self, job):
        return path.read_text().split() if (path := self.ledger / job).exists() else []

    def finish(self, name, count=1):
        """Wait for a cluster, and return the runs of each job, which has ended exactly once."""
        home = self.manager.home("ann")
        wait_until((home / f"{name}.log").exists, timeout=300)
        self.manager.run("condor_wait", "-wait", 280, f"{name}.log", user="ann")
        assert (home / f"{name}.log").read_text().count("Job terminated.") == count
        jobs = [f"{name}.{proc}" for proc in range(count)]
        for job in jobs:
            assert (home / f"{job}.out").read_text() == f"result of {job}\n"
        return [self.runs(job) for job in jobs]

    def run_sweep(self, name):
        self.manager.run("condor_submit", self.describe(name, "open", count=20), user="ann")
        assert self.finish(name, 20) == [["start", "end"]] * 20


def install_last_release(folder):
    source, venv = folder / "release", folder / "venv"
    source.mkdir()
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, venv], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", venv, source], check=True)
    return venv / "bin"


@pytest.fixture(scope="module")
def site(needs_root, need_programs):
    need_programs("git", "uv", "flock")
    with Network(["cm", "w1"], users=["ann"]) as network:
        site = Site(network)
        manager, worker, old = site.manager, site.worker, site.old
        # Jobs keep the host's /tmp, where the ledger is.
        worker.configure("NUM_CPUS = 5", "MEMORY = 8192", "MOUNT_UNDER_SCRATCH = /var/tmp")
        manager.run(old / "kuntur", "setup", "--no-systemd")
        site.start_old_master(manager)
        token = manager.run(old / "kuntur", "token", worker.name).stdout
        worker.run(old / "kuntur", "join", "--no-systemd", "-", input=token)
        site.start_old_master(worker)

        site.open_gate("open")
        manager.shell("cat >job.sh; chmod +x job.sh", user="ann", input=JOB)
        for description in (
            site.describe("past", "open"),
            site.describe("early", "first"),
            site.describe("late", "second"),
            site.describe("local", "first", "universe = local"),
            site.describe("held", "open", "hold = true"),
        ):
            manager.run(old / "condor_submit", description, user="ann")
        nodes = site.describe("parent", "first"), site.describe("child", "open")
        dag = "JOB A {}\nJOB B {}\nPARENT A CHILD B\n".format(*nodes)
        manager.shell(f"cat >x.dag; {old}/condor_submit_dag x.dag", user="ann", input=dag)
        for name in ("past", "early", "late", "local", "parent"):
            wait_until(lambda name=name: site.runs(f"{name}.0"), name, timeout=300)
        yield site


def test_an_old_worker_keeps_its_jobs_and_takes_new_ones_from_an_upgraded_manager(site):
    site.upgrade(site.manager)
    site.run_sweep("mixed")
    site.open_gate("first")
    for name in ("past", "early", "parent", "child"):
        assert site.finish(name) == [["start", "end"]]
    assert site.runs("late.0") == ["start"]
    metrics = site.manager.run("kuntur", "metrics").stdout
    assert 'kuntur_machine_up{machine="w1.lab.example"} 1.0' in metrics
    assert 'timestamp_seconds{certificate="cm.lab.example:9631"}' in metrics
    assert "\nkuntur_redis_clients " in metrics


def test_an_old_worker_takes_no_orders_yet(site):
    site.manager.shell("echo 'Room = 7' >/etc/kuntur/pool.d/room.conf")
    assert "w1.lab.example: ERROR" in site.manager.refusal("condor_reconfig", "-all")


def test_the_managers_own_jobs_start_afresh_and_end_once(site):
    assert site.finish("local") == [["start", "start", "end"]]
    site.manager.run("condor_wait", "-wait", 280, "x.dag.dagman.log", user="ann")
    assert "return value 0" in (site.manager.home("ann") / "x.dag.dagman.log").read_text()


def test_an_upgraded_worker_runs_its_jobs_again_but_never_twice_at_once(site):
    site.upgrade(site.worker)
    wait_until(lambda: site.runs("late.0") == ["start", "start"], "a second run", timeout=200)
    site.open_gate("second")
    assert site.finish("late") == [["start", "start", "end"]]
    site.run_sweep("new")
    assert site.manager.run("condor_config_val", "-name", "w1", "Room").stdout == "7\n"


def test_the_queue_and_the_history_are_whole(site):
    site.manager.run("condor_release", "-all", user="ann")
    assert site.finish("held") == [["start", "end"]]
    wait_until(lambda: not site.manager.run("condor_q", "-allusers", "-af", "ProcId").stdout)
    past = site.manager.run("condor_history", "-af", "GlobalJobId", "ExitCode").stdout.splitlines()
    assert len(past) == len(set(past)) == 48
    assert all(line.endswith(" 0") for line in past)


def test_the_pool_can_start_again_from_nothing(site):
    manager, worker = site.manager, site.worker
    for host in (worker, manager):
        host.shell("kuntur stop; rm -rf /var/lib/kuntur")
    manager.run("kuntur", "setup", "--no-systemd")
    manager.start_master()
    manager.wait_until_ready()
    token = manager.run("kuntur", "token", worker.name).stdout
    worker.run("kuntur", "join", "--no-systemd", "-", input=token)
    worker.start_master()
    assert not manager.run("condor_history", "-af", "ClusterId").stdout
    site.run_sweep("again")
    assert [host.run("condor_config_val", "Room").stdout for host in (manager, worker)] == [
        "7\n"
    ] * 2
