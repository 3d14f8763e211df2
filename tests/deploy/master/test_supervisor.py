"""The supervisor, with small real processes."""

import asyncio
import dataclasses
import functools
import multiprocessing
import os
import signal
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.waiting import eventually

from kuntur.deploy.master import logfiles
from kuntur.deploy.master.supervisor import (
    Service,
    ServiceSupervisor,
    StartError,
    SupervisionPolicy,
)
from kuntur.shared.daemon.processes import Process

POLICY = SupervisionPolicy(
    silence_seconds=60,
    backoff_factor=2,
    backoff_ceiling=8,
    recover_seconds=10,
    stop_seconds=30,
    log_bytes=1024,
)

DAEMON = """
import os, signal, subprocess, sys, time
from kuntur.shared.daemon.notify import notify

def note(what):
    with open("notes", "a") as notes:
        print(sys.argv[1], what, file=notes)

signal.signal(signal.SIGHUP, lambda *_: note("reloaded"))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(note("stopped")))
{setup}
notify("READY=1")
while True:
    notify("WATCHDOG=1")
    time.sleep(0.05)
"""


def in_own_process(test):
    """A supervisor reaps and kills all of its process's children, pytest's pools included."""

    @functools.wraps(test)
    def run(**fixtures):
        process = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(test(**fixtures))
        )
        process.start()
        process.join()
        assert process.exitcode == 0, "see the captured stderr"

    return run


def service(folder, label, setup="", **options):
    command = [sys.executable, "-c", DAEMON.format(setup=setup), label]
    return Service("daemon", label, command, os.environ, folder, folder / label, **options)


@pytest.fixture
def supervise():
    class Supervising:
        def __init__(self, *services, **policy):
            changed = dataclasses.replace(POLICY, **policy)
            self.supervisor = ServiceSupervisor(services, changed, lambda: None)

        async def __aenter__(self):
            return self.supervisor

        async def __aexit__(self, *_):
            await self.supervisor.stop()
            await self.supervisor.kill_descendants()

    return Supervising


def notes(folder):
    path = folder / "notes"
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.slow
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@in_own_process
async def test_a_dead_or_frozen_process_is_replaced(supervise, tmp_path, fault):
    async with supervise(service(tmp_path, "a"), silence_seconds=1) as supervisor:
        await supervisor.start(60)
        first = supervisor.runs["a"]
        first.process.send(fault)
        await eventually(lambda: (run := supervisor.runs.get("a", first)) != first and run.ready_at)
        assert not first.process.is_alive


@in_own_process
async def test_services_start_and_stop_in_order(supervise, tmp_path):
    async with supervise(
        service(tmp_path, "user", "note('started')", after=["server"]),
        service(tmp_path, "server", "time.sleep(0.2); note('started')", stop_order=1),
    ) as supervisor:
        await supervisor.start(60)
    assert notes(tmp_path) == ["server started", "user started", "user stopped", "server stopped"]


@in_own_process
async def test_a_reload_waits_until_the_process_can_take_it(supervise, tmp_path):
    services = service(tmp_path, "a", reloads=True), service(tmp_path, "b")
    async with supervise(*services) as supervisor:
        starting = asyncio.create_task(supervisor.start(60))
        while not supervisor.runs:  # noqa: ASYNC110
            await asyncio.sleep(0)
        supervisor.reload(POLICY)
        await starting
        assert await eventually(lambda: notes(tmp_path)) == ["a reloaded"]


@in_own_process
async def test_a_failed_start_says_who_why_and_where(supervise, tmp_path):
    (tmp_path / "bad").write_text("from an earlier run\n")
    services = service(tmp_path, "good"), service(tmp_path, "bad", "sys.exit('no such knob')")
    async with supervise(*services) as supervisor:
        with pytest.raises(StartError) as failure:
            await supervisor.start(60)
    assert str(failure.value) == (
        f"bad exited with status 1:\n    no such knob\nIts log is {tmp_path / 'bad'}"
    )


@in_own_process
async def test_a_service_that_never_gets_ready_is_named(supervise, tmp_path):
    async with supervise(service(tmp_path, "slow", "time.sleep(60)")) as supervisor:
        with pytest.raises(StartError, match=r"slow was not ready after 0\.2 s"):
            await supervisor.start(0.2)


@in_own_process
async def test_without_insisting_a_late_service_is_kept_like_any_other(supervise, tmp_path):
    async with supervise(service(tmp_path, "slow", "time.sleep(60)")) as supervisor:
        await supervisor.start(0.2, must_be_ready=False)
        first = supervisor.runs["slow"]
        first.process.send(signal.SIGKILL)
        await eventually(lambda: supervisor.runs.get("slow", first) is not first, "a restart")


@in_own_process
async def test_a_stop_that_is_not_final_sends_sigterm(supervise, tmp_path):
    async with supervise(service(tmp_path, "a", stop_signal=signal.SIGKILL)) as supervisor:
        await supervisor.start(60)
        await supervisor.stop(final=False)
    assert (tmp_path / "notes").read_text() == "a stopped\n"


@in_own_process
async def test_nothing_outlasts_the_stop(supervise, tmp_path):
    setup = (
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "note(subprocess.Popen(['sleep', '60'], start_new_session=True).pid)"
    )
    async with supervise(service(tmp_path, "a", setup), stop_seconds=0.2) as supervisor:
        await supervisor.start(60)
        detached = Process.of(int(notes(tmp_path)[0].split()[1]))
        processes = [supervisor.runs["a"].process, detached]
        assert all(process.is_alive for process in processes)
    assert not any(process.is_alive for process in processes)


def test_a_reused_number_is_another_process():
    assert Process.of(os.getpid()).is_alive
    assert not Process(os.getpid(), "another birth").is_alive


def test_restarts_back_off_until_the_process_has_served_a_while():
    delays = [POLICY.restart_delay(None, None)]
    for served in (None, 1, None, 9, None, 10, None):
        delays.append(POLICY.restart_delay(delays[-1], served))
    assert delays == [0, 1, 2, 4, 8, 8, 0, 1]


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.none() | st.floats(0, 9.9), min_size=1))
def test_a_crash_loop_never_speeds_up_or_passes_the_ceiling(lives):
    delay = 0
    for served in lives:
        previous, delay = delay, POLICY.restart_delay(delay, served)
        assert max(previous, 1) <= delay <= POLICY.backoff_ceiling


def test_a_writer_carries_on_across_rotation(tmp_path):
    log = tmp_path / "a.log"
    with log.open("ab", buffering=0) as writer:
        writer.write(b"old lines\n")
        logfiles.rotate(log, 10)
        assert not (tmp_path / "a.log.old").exists()
        logfiles.rotate(log, 9)
        writer.write(b"new\n")
    assert (log.read_text(), (tmp_path / "a.log.old").read_text()) == ("new\n", "old lines\n")


def test_last_words_prefer_the_logged_error(tmp_path):
    log = tmp_path / "a.log"
    log.write_text('{"level": "error", "event": "failed", "error": "why"}\n{"level": "info"}\n')
    assert logfiles.last_error(log, 0) == "why"
