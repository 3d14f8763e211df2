"""A real startd that believes itself in an allocation. The test sends Slurm's signals."""

import asyncio
import os
import signal
import time

import psutil
import pytest
from support.machine import Rig
from support.waiting import eventually

from kuntur.shared.protocol.orders import ConfirmEnded
from kuntur.shared.protocol.reports import Exit

SAVES = "trap 'echo saved > state; exit 0' TERM; echo $$ > {}; while :; do sleep 0.05; done"


@pytest.fixture
def play(brokers, tmp_path):
    brokers.clear_queues()

    def with_config(*config):
        async def run(scene):
            end = f"ALLOCATION_END_TIME = {int(time.time()) + 3900}"
            async with Rig(brokers, tmp_path, [end, *config]) as rig:
                await scene(rig)

        return lambda scene: asyncio.run(run(scene))

    return with_config


def test_jobs_that_are_signalled_before_the_startd_count_as_evicted(play):
    @play()
    async def scene(rig):
        assert 3500 < int((await rig.machine()).ad["TimeToLive"]) <= 3600
        too_long = await rig.run("true", AllowedExecuteDuration="3700")
        assert (await rig.ended(too_long)).outcome == "refused"

        saves = await rig.run(SAVES.format("saves"), AllowedJobDuration="3000")
        dies = await rig.run("echo $$ > dies; exec sleep 1000")
        jobs = [psutil.Process(int(await rig.file(name))) for name in ("saves", "dies")]
        rig.process.send_signal(signal.SIGCONT)
        for process in (jobs[0].parent(), *jobs):
            process.terminate()
        await eventually(lambda: not any(job.is_running() for job in jobs))
        rig.process.terminate()
        ended = [await rig.ended(attempt) for attempt in (saves, dies)]
        assert [(each.outcome, each.exit) for each in ended] == [
            ("evicted", Exit(code=0)),
            ("evicted", Exit(signal=signal.SIGTERM)),
        ]
        assert "allocation was cancelled" in ended[0].reason
        rig.tell(ConfirmEnded([saves, dies]))
        assert await asyncio.to_thread(rig.process.wait) == 0


def test_no_job_outlives_a_startd_that_is_killed(play):
    @play()
    async def scene(rig):
        failed = await rig.run("kill $$")
        assert (await rig.ended(failed)).outcome == "exited"
        await rig.run(SAVES.format("pid"))
        pid = int(await rig.file("pid"))
        await rig.stop(signal.SIGKILL)
        await eventually(lambda: not os.path.exists(f"/proc/{pid}"), "the job's end")
