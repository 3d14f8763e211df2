import asyncio
from unittest.mock import patch

from support.transfers import names_in, with_rig, write_files
from support.waiting import eventually


async def read_ahead(rig, *runs):
    ahead = rig.machines["m1"].channel("s1").read_ahead
    ahead.expect([run.number for run in runs])
    await asyncio.wait(ahead._pages.values())
    return ahead


@with_rig
async def test_inputs_that_were_read_ahead_need_no_round_trip(rig):
    write_files(rig.iwd, {"a": "first", "b": "second"})
    runs = [rig.job(TransferInput=name) for name in "ab"]
    with patch("kuntur.worker.staging.shadow_link.FRESH_SECONDS", 600):
        await read_ahead(rig, *runs)
    await rig.stop_shadow()
    await asyncio.gather(*(run.staging.stage_in() for run in runs))
    assert [next(run.scratch.iterdir()).read_text() for run in runs] == ["first", "second"]


@with_rig
async def test_a_job_that_starts_late_gets_its_files_as_they_are_then(rig):
    write_files(rig.iwd, {"d/a": "old"})
    run = rig.job(TransferInput="d/")
    ahead = await read_ahead(rig, run)
    write_files(rig.iwd, {"d/a": "new", "d/b": ""})
    await eventually(lambda: not ahead._pages)
    await run.staging.stage_in()
    assert (names_in(run.scratch), (run.scratch / "a").read_text()) == (["a", "b"], "new")


@with_rig
async def test_a_file_that_was_missing_before_the_jobs_turn_does_not_hold_it(rig):
    run = rig.job(TransferInput="late")
    await read_ahead(rig, run)
    write_files(rig.iwd, {"late": "here"})
    await run.staging.stage_in()
    assert (run.scratch / "late").read_text() == "here"
