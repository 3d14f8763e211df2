import asyncio
import os
import signal
import threading

import pytest

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.job import launch
from kuntur.shared.job.execution import kill_signal
from kuntur.shared.job.launch import command_line, launch_environment
from kuntur.shared.system.blocking import LookupCache


def job(**values):
    return ClassAd({name: literal(value) for name, value in values.items()})


def environment(ad, user="root"):
    return launch_environment(ad, user=user, scratch="/s", cwd="/w", cpus=2, slot="slot1_3@m")


def test_command_line():
    ad = job(Iwd="/w", Cmd="run", Arguments="'a b' c")
    assert command_line(ad) == ["/w/run", "a b", "c"]
    assert command_line(ad, "/s/run")[0] == "/s/run"


def test_a_job_is_told_where_it_runs():
    expected = {
        "_CONDOR_SCRATCH_DIR": "/s",
        "_CONDOR_JOB_AD": "/s/.job.ad",
        "_CONDOR_MACHINE_AD": "/s/.machine.ad",
        "_CONDOR_JOB_IWD": "/w",
        "_CONDOR_SLOT": "slot1_3",
        "TMPDIR": "/s/.kuntur-tmp",
        "OMP_NUM_THREADS": "2",
        "HOME": os.path.expanduser("~root"),
    }
    assert environment(job()).items() >= expected.items()
    assert "/usr/bin" in environment(job())["PATH"].split(":")
    assert environment(job(), "no such user")["HOME"] == "/s"


def test_a_hung_home_folder_does_not_hold_the_loop(monkeypatch):
    server = threading.Event()
    monkeypatch.setattr(launch, "_folders", LookupCache(lambda _: server.wait()))

    async def on_a_loop():
        return environment(job())["HOME"]

    assert asyncio.run(on_a_loop()) == os.path.expanduser("~root")
    server.set()


def test_the_jobs_own_variables_win_over_defaults_only():
    found = environment(job(Environment="HOME=/h OMP_NUM_THREADS=7 TMPDIR=/t _CONDOR_SLOT=x"))
    names = ("HOME", "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "TMPDIR", "_CONDOR_SLOT")
    assert [found.get(name) for name in names] == ["/h", "7", None, "/s/.kuntur-tmp", "slot1_3"]


def test_a_scheduler_job_knows_its_id():
    found = environment(job(JobUniverse=7, ClusterId=4, ProcId=1))
    assert found["CONDOR_ID"] == "4.1" and "_CONDOR_SCRATCH_DIR" not in found


@pytest.mark.parametrize(
    ("value", "number"),
    [("SIGINT", 2), ("usr1", signal.SIGUSR1), ("3", 3), (9, 9), ("SIGNONE", 15), (999, 15)],
)
def test_kill_signals(value, number):
    assert kill_signal(job(KillSig=value), "RemoveKillSig") == number


def test_a_preferred_signal_comes_first():
    assert kill_signal(job(KillSig="SIGINT", RemoveKillSig="SIGHUP"), "RemoveKillSig") == 1
