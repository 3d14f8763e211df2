"""The probes that tell whether a machine's owner is using it."""

import asyncio
import os
import time

import pytest
from support.terminal import Terminal

from kuntur.worker.probes.owner_activity import (
    CpuReading,
    DeviceActivity,
    LoadAverage,
    Logind,
    busy_seconds,
    last_use,
    split_load,
)


def test_typing_counts_and_output_does_not_and_a_closed_terminal_is_remembered():
    devices = DeviceActivity()
    with Terminal() as terminal:
        names = ["no-such-device", terminal.name]
        terminal.print("a job's output")
        assert time.time() - devices.last_use(names, time.time()) >= 3600
        terminal.type("ls")
        typed = devices.last_use(names, time.time())
        assert time.time() - typed < 60
        assert devices.last_use(names, typed - 3600) == 0  # the clock was set back
    assert devices.last_use(["no-such-device"], time.time()) == typed


def session(**changes):
    usual = {"Remote": "no", "Type": "wayland", "Class": "user", "Active": "yes", "IdleHint": "no"}
    fields = {**usual, "IdleSinceHint": "500000000", **changes}
    return "".join(f"{name}={value}\n" for name, value in fields.items())


@pytest.mark.parametrize(
    ("sessions", "expected"),
    [
        ([session()], (900, 900)),
        ([session(IdleHint="yes")], (500, 500)),
        ([session(Active="no")], (500, 500)),
        ([session(IdleHint="yes"), session(Remote="yes", Type="x11")], (900, 500)),
        ([session(Class="greeter"), session(Type="tty"), "garbage"], (0, 0)),
    ],
)
def test_idle_hints(sessions, expected):
    assert last_use("\n".join(sessions), 900) == expected


def test_logind_is_asked_about_the_sessions_that_there_are(tmp_path, monkeypatch):
    program, sessions = tmp_path / "loginctl", tmp_path / "sessions"
    program.write_text(f"#!/bin/sh\necho \"$@\" > {tmp_path}/asked\nprintf '{session()}'\n")
    program.chmod(0o755)
    sessions.mkdir()
    monkeypatch.setenv("PATH", str(tmp_path))
    logind = Logind(str(sessions))
    asyncio.run(logind.ask(800))
    assert not (tmp_path / "asked").exists()
    (sessions / "c2").touch()
    (sessions / "c2.ref").touch()
    asyncio.run(logind.ask(900))
    assert (tmp_path / "asked").read_text().endswith("IdleSinceHint c2\n")
    program.unlink()
    asyncio.run(logind.ask(1000))
    assert logind.latest == (900, 900)


def test_a_job_that_stops_is_not_mistaken_for_the_owner():
    load, busy, jobs, others = LoadAverage(CpuReading(0, 0, 0)), 0, 5000, []
    for second in range(10, 900, 10):
        job_cores, owner_cores = (8 if second < 300 else 0), (1 if second > 600 else 0)
        busy, jobs = busy + 10 * (job_cores + owner_cores), jobs + 10 * job_cores
        load.record(CpuReading(second, busy, jobs))
        others.append(load.other)
    assert max(others[:60]) < 0.01
    assert others[-1] == pytest.approx(1, abs=0.02)


def test_real_work_is_measured():
    before, began = busy_seconds(), os.times().user
    while os.times().user - began < 0.2:
        sum(range(10_000))
    assert busy_seconds() - before >= 0.1


def test_load_fills_slots_in_turn():
    assert split_load(2.5, [2, 1, 1]) == [2, 0.5, 0]
    assert split_load(9, [1, 1]) == [1, 8]
    assert split_load(1, []) == []
