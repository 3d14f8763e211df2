import asyncio
import random

import pytest
from support.transfers import with_rig, write_files
from support.waiting import eventually

from kuntur.shared.agent.types import Launch
from kuntur.shared.protocol.orders import Peek
from kuntur.shared.protocol.reports import Exit
from kuntur.worker.staging.shadow_link import StagingError

LARGE = random.Random(3).randbytes(5 * 2**20 + 9)


async def stop(task):
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


@with_rig
async def test_a_stream_goes_on_after_restarts_of_both_ends(rig):
    write_files(rig.iwd, {"out": "what an earlier attempt wrote"})
    run, out = rig.job(Out="out", StreamOut=True), rig.iwd / "out"
    write_files(run.scratch, {"_condor_stdout": "early"})
    streaming = asyncio.create_task(run.staging.stream())
    await eventually(lambda: out.read_bytes() == b"early")
    await stop(streaming)
    await rig.stop_shadow()
    write_files(run.scratch, {"_condor_stdout": b"EARLY" + LARGE})
    adopted = run.staging_on("m1", run.staging.state)
    await rig.start_shadow()
    assert await adopted.stage_out(Exit(0)) == ()
    assert out.read_bytes() == b"early" + LARGE  # what had arrived was not sent again


@with_rig
async def test_a_stream_that_the_job_truncates_ends_as_the_job_left_it(rig):
    run, err = rig.job(Err="err", StreamErr=True), rig.iwd / "err"
    write_files(run.scratch, {"_condor_stderr": "a long line"})
    streaming = asyncio.create_task(run.staging.stream())
    await eventually(lambda: err.exists() and err.read_text() == "a long line")
    await stop(streaming)
    write_files(run.scratch, {"_condor_stderr": "short"})
    await run.staging.stage_out(Exit(0))
    assert err.read_text() == "short"


@with_rig
async def test_a_stream_that_cannot_be_written_holds_the_job(rig):
    write_files(rig.iwd, {"file": ""})
    with pytest.raises(StagingError, match="file/out") as raised:
        await rig.job(Out="file/out", StreamOut=True).staging.stream()
    assert raised.value.hold.code == 9


@with_rig
async def test_stdin_arrives_while_the_job_runs(rig):
    write_files(rig.iwd, {"in": LARGE})
    run = rig.job(In="in", StreamIn=True, Out="out")
    await run.staging.stage_in()
    layout = run.staging.layout
    await rig.agent.spawn(
        Launch("cat", ["/bin/cat"], {}, layout.folder, layout.stdin, layout.stdout)
    )
    await eventually(lambda: (run.scratch / "_condor_stdout").stat().st_size == 2**20)
    run.staging = run.staging_on("m1", run.staging.state)  # as after a restart
    await run.staging.stream()
    assert (await rig.agent.wait("cat")).code == 0
    assert await run.finish() is None
    assert (rig.iwd / "out").read_bytes() == LARGE
    assert rig.names() == ["in", "out"]
    await run.staging.close()
    assert [held.key for held in await rig.agent.jobs()] == ["cat"]


@with_rig
async def test_a_job_whose_stdin_was_cut_short_does_not_complete(rig):
    write_files(rig.iwd, {"in": LARGE})
    run = rig.job(In="in", StreamIn=True)
    await run.staging.stage_in()
    [feeder] = await rig.agent.jobs()
    rig.agent.kill(feeder.key)
    await rig.agent.wait(feeder.key)
    with pytest.raises(StagingError) as raised:
        await run.staging.stage_out(Exit(0))
    assert raised.value.hold is None


@with_rig
async def test_peeking(rig):
    run = rig.job(Out="out")
    write_files(run.scratch, {"_condor_stdout": "0123456789", "sub/file": "inside"})
    write_files(rig.folder, {"outside": "private"})
    (run.scratch / "link").symlink_to("../outside")

    async def peek(source, name="", offset=None, limit=4):
        peeked = await run.staging.peek(Peek(1, run.number, source, name, offset, limit))
        return peeked.error or (peeked.offset, peeked.data)

    assert await peek("stdout") == (6, b"6789")
    assert await peek("stdout", offset=2) == (2, b"2345")
    assert await peek("stdout", offset=99) == (10, b"")
    assert await peek("stderr") == (0, b"")
    assert await peek("file", "sub/file", limit=99) == (0, b"inside")
    for name in ("../outside", f"{rig.folder}/outside", "link", "sub", "lost", "a\0"):
        assert name in await peek("file", name)
