"""A machine's owner and its administrator, on a real pool."""

import os
import re
import signal

import psutil
import pytest
from support.terminal import Terminal
from support.waiting import wait_until

JOB = """#!/bin/sh
trap 'sleep 0.3; echo saved >> saves; exit 1' TERM
echo $$ >> starts
until [ -e go ]; do sleep 0.1; done
"""


class Desk:
    """One job, tied to the first of the pool's machines."""

    def __init__(self, pool, folder):
        self.pool, self.folder = pool, folder
        self.machine = min(pool.run("condor_status", "-af", "Machine").stdout.split())

    def submit(self):
        (self.folder / "job").write_text(JOB)
        (self.folder / "job").chmod(0o755)
        lines = ["executable = job", "log = log", "should_transfer_files = NO"]
        lines += [f'requirements = Machine == "{self.machine}"', "queue"]
        self.cluster = self.pool.submit("\n".join(lines), self.folder)

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def is_stopped(self):
        return psutil.Process(int(self.lines("starts")[-1])).status() == psutil.STATUS_STOPPED

    def logs(self, expected):
        def events():
            found = re.findall(r"^0\d\d(?= \()", "\n".join(self.lines("log")), re.MULTILINE)
            return " ".join(event for event in found if event != "006")

        wait_until(lambda: len(events()) >= len(expected), f"the events {expected}")
        assert events().startswith(expected)

    def starts(self, times):
        wait_until(lambda: len(self.lines("starts")) == times, f"start number {times}")

    def slots(self, *names):
        return self.pool.run("condor_status", self.machine, "-af", *names).stdout.splitlines()

    def shows(self, *expected, names=("State", "Activity")):
        wait_until(lambda: self.slots(*names) == list(expected), f"the slots to be {expected}")

    def restart_startds(self):
        before = max(self.pool.run("condor_status", "-af", "DaemonStartTime").stdout.split())
        for pid in self.pool.pids("startd"):
            os.kill(pid, signal.SIGKILL)
        everyone = ("condor_status", "-constraint", f"DaemonStartTime <= {before}", "-af", "Name")
        wait_until(lambda: not self.pool.run(*everyone).stdout, "the startds to restart")


@pytest.fixture
def desk(reconfigurable_pool, tmp_path):
    desk = Desk(reconfigurable_pool, tmp_path)
    yield desk
    reconfigurable_pool.run("condor_drain", "-cancel", desk.machine)


@pytest.fixture
def terminal():
    with Terminal() as opened:
        yield opened


def desktop(terminal, *more):
    """The host's other terminals, sessions and load are kept out of it."""
    return [
        "use POLICY : Desktop",
        f"TERMINAL_DEVICES = {terminal.name}",
        "CONSOLE_DEVICES =",
        "USE_LOGIND = false",
        "BackgroundLoad = 100000",
        "HighLoad = 100000",
        *more,
    ]


def test_a_job_gives_way_to_the_owner_and_returns_when_they_leave(terminal, desk):
    terminal.type("make")
    desk.pool.use(desktop(terminal, "MaxSuspendTime = 3"))
    desk.submit()
    desk.shows("Owner Idle")
    assert not desk.lines("starts")

    terminal.leave(3600)
    desk.starts(1)
    terminal.type("I am back")
    desk.logs("000 001 010 011 004")
    assert desk.lines("saves") == ["saved"]
    desk.shows("Owner true true", names=("State", "KeyboardIdle < 600", "ConsoleIdle >= 0"))

    terminal.leave(3600)
    desk.starts(2)
    (desk.folder / "go").touch()
    desk.logs("000 001 010 011 004 001 005")


def test_the_owner_and_the_user_do_not_undo_each_others_suspension(terminal, desk):
    run = desk.pool.run
    desk.pool.use(desktop(terminal, "CONTINUE = KeyboardIdle > $(ContinueIdleTime)"))
    desk.submit()
    desk.starts(1)
    terminal.type("ls")
    desk.shows("Owner Idle", "Claimed Suspended")
    wait_until(desk.is_stopped)
    desk.logs("000 001 010")
    since = desk.slots("EnteredCurrentActivity")[1]

    run("condor_suspend", desk.cluster)
    run("condor_continue", desk.cluster)
    desk.restart_startds()
    assert desk.is_stopped()
    assert desk.slots("EnteredCurrentActivity")[1] == since

    run("condor_suspend", desk.cluster)
    run("condor_drain", "-cancel", desk.machine)  # answered once the machine has had that order
    terminal.leave(3600)
    desk.shows("Unclaimed Idle", "Claimed Suspended")
    assert desk.is_stopped()
    run("condor_continue", desk.cluster)
    (desk.folder / "go").touch()
    desk.logs("000 001 010 011 005")


def test_a_bad_policy_is_refused_and_the_old_one_stays(desk):
    pool = desk.pool
    pool.use(["TooLong = TotalJobRunTime > 1", "use POLICY : Want_Hold_If(TooLong, 7, too long)"])
    for lines in (["START = false", "PREEMPT = 1 +"], ["STARTD_ATTRS = Room", "Room = B 12"]):
        pool.configure(lines)
        refused = pool.run("condor_reconfig", check=False)
        assert refused.returncode == 1
        assert f"{pool.config_file}, line 2" in refused.stderr
    for pid in pool.pids("startd"):
        os.kill(pid, signal.SIGHUP)
    desk.submit()
    desk.logs("000 001 012")
    held = pool.run("condor_q", "-af", "HoldReasonCode", "HoldReasonSubCode", "HoldReason").stdout
    assert re.fullmatch(r"21 7 Error from slot1_1@\S+: too long\n", held)


def test_draining_and_vacating(desk):
    run, machine = desk.pool.run, desk.machine
    desk.pool.use(["MAXJOBRETIREMENTTIME = 3600"])
    desk.submit()
    desk.starts(1)
    assert run("condor_drain", "-check", "Cpus > 99", machine, check=False).returncode == 1
    run("condor_drain", "-reason", 'new "disk"', machine.partition(".")[0])
    desk.restart_startds()
    desk.shows("Drained Retiring", "Claimed Retiring")
    assert desk.slots("Draining", "DrainReason")[0] == 'true new "disk"'
    assert "request id" in run("condor_drain", "-cancel", "-req", 1, machine, check=False).stderr
    run("condor_drain", "-cancel", machine)
    desk.shows("Unclaimed Idle", "Claimed Busy")

    run("condor_drain", "-quick", machine)
    desk.shows("Drained Idle")
    assert (len(desk.lines("starts")), desk.lines("saves")) == (1, ["saved"])
    run("condor_drain", "-cancel", machine)
    desk.starts(2)
    run("condor_drain", "-fast", "-resume-on-completion", machine)
    desk.starts(3)

    run("condor_vacate", f"slot1_1@{machine}")
    desk.shows("Unclaimed Idle", "Claimed Retiring")
    run("condor_vacate", "-fast")
    desk.starts(4)
    assert desk.lines("saves") == ["saved"]
    desk.logs("000 001 004 001 004 001 004 001")
    assert "unknown host" in run("condor_vacate", "nowhere", check=False).stderr
