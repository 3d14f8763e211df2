"""The startd's side of the protocol, as a real process on real brokers."""

import asyncio
import os
import signal
import time

import psutil
import pytest
from support.machine import CONTROL, SCHEDD, Rig
from support.waiting import eventually

from kuntur.shared.collector.machines import HeldAttempts
from kuntur.shared.protocol.orders import ConfirmEnded, Drain, Order, RenewLeases
from kuntur.shared.protocol.reports import AdminOrderReply, Ended, Exit, Progress

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def play(brokers, tmp_path):
    """`@play()` runs the coroutine function beneath it against a fresh startd."""

    brokers.clear_queues()

    def with_config(*config):
        async def run(scene):
            async with Rig(brokers, tmp_path, config) as rig:
                await scene(rig)

        return lambda scene: asyncio.run(run(scene))

    return with_config


def activities(heartbeat):
    return [slot["Activity"].strip('"') for slot in heartbeat.slots]


def test_a_result_is_repeated_and_its_slot_held_until_confirmed(play):
    @play()
    async def scene(rig):
        matches = await rig.matches("echo once >> ran; exit 3", RequestMemory="200")
        attempt = rig.publish(matches)
        ended = await rig.ended(attempt)
        assert (ended.outcome, ended.exit) == ("exited", Exit(code=3))
        assert ended.start.slot == "slot1_1@m1"
        assert ended.start.provisioned == {"Cpus": 1, "Memory": 256, "Disk": 1024}
        rig.publish(matches)
        await eventually(lambda: len(rig.about(attempt, Ended)) > 1)
        assert set(map(repr, rig.about(attempt, Ended))) == {repr(ended)}
        held = await rig.heartbeat()
        assert held.schedds == {SCHEDD: HeldAttempts(attempt, [attempt])}
        assert activities(held) == ["Idle", "Busy"]
        assert os.listdir(ended.start.scratch)

        rig.tell(ConfirmEnded([attempt]))
        freed = await rig.heartbeat(lambda beat: len(beat.slots) == 1)
        assert freed.schedds == {SCHEDD: HeldAttempts(attempt, [])}
        await eventually(lambda: not os.listdir(rig.folder / "execute" / "m1"))
        rig.reports.clear()
        rig.publish(matches)
        assert (await rig.ended(attempt)).outcome == "refused"
        assert await rig.file("ran") == "once\n"


def test_matches_are_checked_again(play):
    @play('START = Owner != "bob"')
    async def scene(rig):
        async def refusal(matches):
            attempt = rig.publish(matches)
            ended = await rig.ended(attempt)
            assert ended.outcome == "refused"
            await rig.heartbeat(lambda beat: beat.schedds == {SCHEDD: HeldAttempts(attempt, [])})
            return ended.reason

        assert "more than" in await refusal(await rig.matches("", RequestCpus="3"))
        assert "job's Req" in await refusal(await rig.matches("", Requirements="Memory > 9999"))
        assert "slot's Req" in await refusal(await rig.matches("", Owner='"bob"'))
        stale = await rig.matches("")
        stale.incarnation = "earlier"
        assert "heartbeat" in await refusal(stale)

        overtaken = await rig.matches("")
        rig.tell(Order(overtaken.matches[0].attempt, "kill"))
        assert (await rig.ended(overtaken.matches[0].attempt)).outcome == "refused"
        rig.reports.clear()
        assert "too late" in await refusal(overtaken)

        fenced = await rig.matches("")
        fence = fenced.matches[0].attempt
        rig.tell(RenewLeases(fenced.incarnation, 1, [], fence))
        await rig.heartbeat(lambda beat: beat.schedds[SCHEDD].mark == fence)
        assert "too late" in await refusal(fenced)


def test_only_the_negotiator_matches_and_only_the_schedd_orders(play):
    @play()
    async def scene(rig):
        running = await rig.run(UNTIL_GO)
        await rig.reaches(running, "running")
        rig.tell(await rig.matches("touch ran"))
        rig.negotiator.send(CONTROL, Order(running, "kill"))
        rig.tell(Order(running, "suspend"))
        await rig.reaches(running, "suspended")
        beat = await rig.heartbeat(lambda beat: "Suspended" in activities(beat))
        assert beat.schedds == {SCHEDD: HeldAttempts(running, [running])}
        rig.tell(Order(running, "run"))
        (rig.folder / "go").touch()
        assert (await rig.ended(running)).exit == Exit(code=0)


def test_a_job_that_will_not_leave_is_killed_after_its_vacate_time(play):
    @play()
    async def scene(rig):
        script = f"trap 'echo asked > asked' USR1; echo up > up; {UNTIL_GO}"
        attempt = await rig.run(script, KillSig='"SIGUSR1"', JobMaxVacateTime="2")
        await rig.file("up")
        rig.tell(Order(attempt, "vacate"))
        await rig.file("asked")
        ended = await rig.ended(attempt)
        assert (ended.outcome, ended.exit) == ("evicted", Exit(signal=9))


def test_a_confirmation_ends_what_still_runs(play):
    @play()
    async def scene(rig):
        attempt = await rig.run(f"echo $$ > pid; {UNTIL_GO}")
        pid = int(await rig.file("pid"))
        rig.tell(ConfirmEnded([attempt]))
        await rig.heartbeat(lambda beat: beat.schedds == {SCHEDD: HeldAttempts(attempt, [])})
        assert not psutil.pid_exists(pid)


def test_only_a_renewed_lease_lasts(play):
    @play()
    async def scene(rig):
        kept = await rig.run(UNTIL_GO, JobLeaseDuration="5")
        waiting = await rig.run("", JobLeaseDuration="6", DeferralTime="time() + 600")
        assert (await rig.reaches(waiting, "input")).start is None
        while not rig.about(waiting, Ended):
            beat = await rig.heartbeat()
            rig.tell(RenewLeases(beat.incarnation, beat.beat, [kept]))
            await asyncio.sleep(0.2)
        assert "lease" in (await rig.ended(waiting)).reason
        assert not rig.about(kept, Ended)
        assert rig.about(kept, Progress)[-1].usage.processes >= 1
        ended = await rig.ended(kept)
        assert (ended.outcome, ended.reason) == ("evicted", "the job's lease ran out")
        await rig.heartbeat(lambda beat: beat.schedds[SCHEDD].attempts == [])


def test_adopting_a_result_spares_the_job_that_has_its_cgroup_now(play):
    @play()
    async def scene(rig):
        done = await rig.run("true")
        await rig.ended(done)
        successor = await rig.run(UNTIL_GO)
        await rig.reaches(successor, "running")
        await rig.stop(signal.SIGKILL)
        await rig.start()
        rig.tell(ConfirmEnded([done]))
        await rig.heartbeat(lambda beat: beat.schedds[SCHEDD].attempts == [successor])
        (rig.folder / "go").touch()
        assert (await rig.ended(successor)).exit == Exit(0)


def test_a_new_startd_adopts_jobs_results_and_stop_reasons(play):
    @play("NUM_CPUS = 3")
    async def scene(rig):
        running = await rig.run(f"{UNTIL_GO}; exit 4")
        finished = await rig.run("exit 5")
        vacated = await rig.run(f"trap 'exit 0' TERM; echo up > up; {UNTIL_GO}")
        await rig.file("up")
        rig.tell(Order(vacated, "vacate"))
        await asyncio.gather(rig.ended(finished), rig.ended(vacated))
        stray = rig.folder / "execute" / "m1" / "dir_stray"
        stray.mkdir()
        await rig.stop(signal.SIGKILL)
        rig.reports.clear()

        first = await rig.start()
        assert first.schedds[SCHEDD].attempts == [running, finished, vacated]
        assert first.slots[0]["Cpus"] == "0"
        (rig.folder / "go").touch()
        assert (await rig.ended(running)).exit == Exit(code=4)
        assert (await rig.ended(finished)).exit == Exit(code=5)
        assert (await rig.ended(vacated)).outcome == "evicted"
        rig.tell(ConfirmEnded([running, finished, vacated]))
        await eventually(lambda: not os.listdir(stray.parent))


def test_it_outlasts_a_measurement_without_descriptors(play):
    @play()
    async def scene(rig):
        first, startd = await rig.heartbeat(), psutil.Process(rig.process.pid)
        await eventually(lambda: not startd.children(), "its probes to end")
        limits = startd.rlimit(psutil.RLIMIT_NOFILE)
        startd.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
        await rig.heartbeat(lambda beat: beat.beat > first.beat + 9)  # one every other second
        startd.rlimit(psutil.RLIMIT_NOFILE, limits)
        assert (await rig.ended(await rig.run("true"))).exit == Exit(0)


def test_a_final_stop_evicts_and_leaves_nothing(play):
    @play()
    async def scene(rig):
        attempt = await rig.run(f"trap '' TERM; echo $$ $PPID > pids; {UNTIL_GO}")
        pids = map(int, (await rig.file("pids")).split())
        processes = list(map(psutil.Process, pids))
        assert await rig.stop(signal.SIGQUIT) == 0
        assert (await rig.ended(attempt)).reason == "the machine is shutting down"
        await eventually(lambda: not any(each.is_running() for each in processes))
        assert await rig.machine() is None
        assert not os.listdir(rig.folder / "execute" / "m1")


def test_a_reconfiguration_is_advertised_and_spares_running_jobs(play):
    @play()
    async def scene(rig):
        attempt = await rig.run(UNTIL_GO)
        await rig.reaches(attempt, "running")
        rig.configure(["NUM_SLOTS = 2", "STARTD_ATTRS = Room", "Room = 12"])
        rig.process.send_signal(signal.SIGHUP)
        beat = await rig.heartbeat(lambda beat: beat.slots[0]["SlotType"] == '"Static"')
        assert [slot["Name"] for slot in beat.slots] == ['"slot2@m1"', '"slot1_1@m1"']
        assert (await rig.machine()).ad["Room"] == "12"
        (rig.folder / "go").touch()
        assert (await rig.ended(attempt)).exit == Exit(code=0)


def test_a_job_that_cannot_start_is_held_with_the_cause(play):
    @play("NUM_CPUS = 8")
    async def scene(rig):
        async def held(script, **attributes):
            ended = await rig.ended(await rig.run(script, **attributes))
            assert (ended.outcome, ended.start) == ("failed", None)
            return ended.hold.code, ended.hold.reason

        code, reason = await held("#!/bin/sh\r\ntrue\r\n")
        assert (code, "CRLF" in reason, str(rig.folder / "job") in reason) == (6, True, True)
        code, reason = await held("#!/opt/none/python\n")
        assert (code, "/opt/none/python" in reason) == (6, True)
        for name, expected in [("Cmd", 6), ("Out", 7), ("In", 8), ("Iwd", 14)]:
            # The folder of an output is made, if it can be.
            missing = "/dev/null/out" if name == "Out" else rig.folder / "missing" / name
            code, reason = await held("", **{name: f'"{missing}"'})
            assert (code, str(missing) in reason) == (expected, True)
        late = str(int(time.time()) - 100)
        assert (await held("", DeferralTime=late, DeferralWindow="10"))[0] == 20
        attempt = await rig.run("", DeferralTime=late, DeferralWindow="1000")
        assert (await rig.ended(attempt)).outcome == "exited"


def test_only_a_schedd_of_its_own_pool_may_drain_a_machine(play):
    @play("TRUST_UID_DOMAIN = true", "UID_DOMAIN_SCHEDDS = *.example.org")
    async def scene(rig):
        async def drain(incarnation):
            rig.reports.clear()
            rig.tell(Drain(1, incarnation, "fast", "why", "stay"))
            (answer,) = await eventually(
                lambda: [r for r in rig.reports if type(r) is AdminOrderReply]
            )
            return answer.error

        first = (await rig.heartbeat()).incarnation
        assert "not in its UID_DOMAIN_SCHEDDS" in await drain(first)
        rig.configure([f"UID_DOMAIN_SCHEDDS = {SCHEDD}"])
        await rig.stop(signal.SIGTERM)
        second = await rig.start()
        assert "restarted" in await drain(first)
        assert second.slots[0]["State"] == '"Unclaimed"'
        assert await drain(second.incarnation) == ""
        assert "Drained state" in (await rig.ended(await rig.run("true"))).reason


def test_a_suspension_by_policy_is_reported_as_the_machines_own(play):
    @play(
        "WANT_SUSPEND = true", "SUSPEND = Room == 7", "CONTINUE = false", "STARTD_JOB_ATTRS = Room"
    )
    async def scene(rig):
        attempt = await rig.run(UNTIL_GO, Room="3 + 4")
        assert (await rig.reaches(attempt, "suspended")).by_policy
        assert (await rig.heartbeat()).slots[1]["Room"] == "7"
        rig.tell(Order(attempt, "suspend"))
        await eventually(lambda: not rig.about(attempt, Progress)[-1].by_policy)
        rig.tell(Order(attempt, "run"))
        await eventually(lambda: rig.about(attempt, Progress)[-1].by_policy)


def test_a_result_outlasts_its_lease_but_frees_its_slot(play):
    @play("")
    async def scene(rig):
        attempt = await rig.run("true", JobLeaseDuration="8")
        assert (await rig.ended(attempt)).outcome == "exited"
        await rig.heartbeat(lambda beat: len(beat.slots) > 1 and beat.schedds[SCHEDD].attempts)
        freed = await rig.heartbeat(lambda beat: len(beat.slots) == 1)
        assert freed.schedds == {SCHEDD: HeldAttempts(attempt, [attempt])}


def test_a_result_that_nobody_takes_is_dropped_in_the_end(play):
    @play("KEEP_RESULT_AFTER_LEASE = 1")
    async def scene(rig):
        unconfirmed = await rig.run("true", JobLeaseDuration="8")
        unsent = await rig.run(
            "head -c 3000000 /dev/zero >large",
            JobLeaseDuration="8",
            RequestDisk="9000",
            ShouldTransferFiles='"YES"',
            TransferExecutable="false",
        )
        assert (await rig.ended(unconfirmed)).outcome == "exited"
        await rig.reaches(unsent, "output")
        assert (await rig.ended(unsent)).outcome == "evicted"
        freed = await rig.heartbeat(lambda beat: not beat.schedds[SCHEDD].attempts)
        assert len(freed.slots) == 1
        await eventually(lambda: not os.listdir(rig.folder / "execute" / "m1"))


def test_a_job_that_keeps_stopping_its_agent_is_held(play):
    @play("BASE_CGROUP =")
    async def scene(rig):
        ended = await rig.ended(await rig.run("while sleep 0.3; do kill -STOP $PPID; done"))
        assert ended.hold.code == 34 and "keeps stopping the agent" in ended.hold.reason
