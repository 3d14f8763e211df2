import asyncio
import errno
import os
import random
import tempfile
from pathlib import Path
from unittest.mock import patch
from zlib import crc32

import pytest
from msgspec.structs import replace
from support.transfers import with_rig, write_files
from support.waiting import eventually

from kuntur.shared.brokers.amqp_link import AmqpLink
from kuntur.shared.protocol.reports import Ended, Exit
from kuntur.shared.protocol.shadow import EventsLogged, LookupAttempt
from kuntur.shared.protocol.transfer import InputChunk, OutputFile, ReadInput
from kuntur.worker.staging.shadow_link import ShadowClient, ShadowFileError, StagingError

LARGE = random.Random(4).randbytes(12 * 2**20 + 3)


def whole(name, data=b"x"):
    return OutputFile(name, len(data), checksum=crc32(data), data=data)


@with_rig
async def test_a_report_without_files_is_only_passed_on(rig):
    report = Ended(rig.job().number, "exited", exit=Exit(0))
    relayed = await rig.report(report)
    assert (relayed.machine, relayed.report) == ("m1", report)
    assert rig.heard == [relayed]
    assert rig.agents.existing() == []


@with_rig
async def test_the_schedd_is_told_again_after_it_comes_back(rig):
    run = rig.job()
    await run.report_exit((whole("a"),))
    rig.shadow.schedd.logged("5-0")
    await rig.hears(EventsLogged)
    since = len(rig.heard)
    rig.hang_up()
    assert await rig.hears(EventsLogged, since) == EventsLogged("5-0")
    assert await rig.hears(LookupAttempt, since) == LookupAttempt(run.number)


@with_rig
async def test_nothing_shows_before_the_commit_and_each_step_can_be_repeated(rig):
    write_files(rig.iwd, {"a": "old"})
    run = rig.job(TransferOutput="a, tree")
    write_files(run.scratch, {"a": "new", "tree/b": LARGE})
    (run.scratch / "a").chmod(0o444)
    outputs = await run.staging.stage_out(Exit(0))
    relayed = await run.report_exit(outputs)
    assert [name for name in rig.names() if not name.startswith(".kuntur-")] == ["a"]
    assert (rig.iwd / "a").read_text() == "old"
    await rig.stop_shadow()
    await rig.start_shadow()
    assert await run.report_exit(outputs) == relayed
    for renames in (relayed.renames[:2], relayed.renames, relayed.renames):
        assert (await rig.commit(run.number, renames)).hold is None
    assert rig.names() == ["a", "tree", "tree/b"]
    assert (rig.iwd / "a").read_text() == "new"
    rig.end(run.number)
    await eventually(lambda: not os.listdir(rig.journals))


@with_rig
async def test_jobs_can_return_to_one_new_folder(rig):
    runs = [rig.job(TransferOutput="results") for _ in range(2)]
    received = []
    for index, run in enumerate(runs):
        write_files(run.scratch, {f"results/{index}": ""})
        received.append(await run.report_exit(await run.staging.stage_out(Exit(0))))
    for run, relayed in zip(runs, received, strict=True):
        assert (await rig.commit(run.number, relayed.renames)).hold is None
    assert rig.names() == ["results", "results/0", "results/1"]


@with_rig
async def test_a_machine_cannot_return_more_than_the_jobs_limit(rig):
    run = rig.job(MaxTransferOutputMB=1)
    relayed = await run.report_exit((whole("a", LARGE[:700_000]), whole("b", LARGE[:700_000])))
    assert relayed.report.hold.code == 33
    assert len(rig.names()) <= 1


@with_rig
async def test_a_commit_that_fails_holds_the_job_and_keeps_the_rest(rig):
    run = rig.job()
    relayed = await run.report_exit((whole("a"), whole("b")))
    (rig.iwd / "a").mkdir()
    hold = (await rig.commit(run.number, relayed.renames)).hold
    assert (hold.code, hold.subcode) == (12, errno.EISDIR)
    rig.end(run.number)
    await eventually(lambda: rig.names() == ["a", "b"])


@with_rig
async def test_an_attempt_that_died_while_the_shadow_was_away_leaves_nothing(rig):
    run = rig.job(TransferOutput="tree")
    write_files(run.scratch, {"tree/a": LARGE})
    await run.report_exit(await run.staging.stage_out(Exit(0)))
    assert len(rig.names()) == 2
    await rig.stop_shadow()
    del rig.known[run.number]
    await rig.start_shadow()
    await eventually(lambda: not rig.names() and not os.listdir(rig.journals))


@with_rig
async def test_an_old_attempt_changes_nothing(rig):
    write_files(rig.iwd, {"out": "the next attempt's"})
    run = rig.job(Out="out", StreamOut=True)
    write_files(run.scratch, {"_condor_stdout": "late"})
    rig.end(run.number)
    with pytest.raises(StagingError, match="no longer knows"):
        await run.staging.stream()
    assert (await run.report_exit((whole("a"),))).renames == ()
    assert rig.names() == ["out"]
    assert (rig.iwd / "out").read_text() == "the next attempt's"


@with_rig
async def test_a_machine_gets_only_its_own_attempts_inputs(rig):
    write_files(rig.iwd, {"data": "listed", "private": "unlisted"})
    run = rig.job(TransferInput="data")
    with pytest.raises(StagingError, match="no longer knows"):
        await run.staging_on("m2").stage_in()
    shadow = ShadowClient(rig.machines["m1"].channel("s1"), run.number)
    for name, version in [("private", "1"), (f"{rig.iwd}/private", "1"), ("private", None)]:
        with pytest.raises(ShadowFileError):
            await shadow.ask(InputChunk, ReadInput, name, version, 0)


@with_rig
async def test_what_a_machine_returns_stays_in_the_jobs_folder(rig):
    write_files(rig.folder, {"away/file": "untouched", "iwd/tree/plain": ""})
    (rig.iwd / "unlisted").symlink_to("../away")
    names = ["unlisted/file", "unlisted/new/file", "tree/../../away/file", "other"]
    for file in [
        *map(whole, names),
        replace(whole("tree/damaged"), checksum=1),
        OutputFile("tree/n"),
    ]:
        assert (await rig.job(TransferOutput="tree").finish((file,))).code == 12
    assert os.listdir(rig.folder / "away") == ["file"]
    assert (rig.folder / "away/file").read_text() == "untouched"


@pytest.mark.usefixtures("needs_root")
@with_rig
async def test_files_are_read_and_written_as_the_jobs_owner(rig):
    with tempfile.TemporaryDirectory() as name:
        iwd = Path(name)
        os.chmod(name, 0o777)
        write_files(iwd, {"secret": "", "closed/file": "root's"})
        (iwd / "secret").chmod(0o600)
        with pytest.raises(StagingError, match="Permission denied"):
            await rig.job("nobody", Iwd=name, TransferInput="secret").staging.stage_in()
        run = rig.job("nobody", Iwd=name, TransferOutputRemaps="b=closed/file")
        outputs = (replace(whole("a"), mode=0o444), whole("b"))
        await run.report_exit(outputs)
        await rig.stop_shadow()
        await rig.start_shadow()
        assert (await run.finish(outputs)).subcode == errno.EACCES
        assert (iwd / "a").owner() == "nobody"
        assert (iwd / "closed/file").read_text() == "root's"


async def there_and_back(rig, meanwhile):
    write_files(rig.iwd, {"data": LARGE, "small": "s"})
    run = rig.job(
        TransferInput="data, small", TransferOutput="data", TransferOutputRemaps="data=back"
    )
    arriving = asyncio.create_task(run.staging.stage_in())
    await meanwhile(lambda: (run.scratch / "data").exists())
    await arriving
    leaving = asyncio.create_task(run.staging.stage_out(Exit(0)))
    await meanwhile(lambda: len(rig.names()) > 2)
    return run, await leaving


@with_rig
async def test_transfers_outlast_the_shadow(rig):
    async def restart(has_begun):
        while not has_begun():  # noqa: ASYNC110
            await asyncio.sleep(0)
        await rig.stop_shadow()
        await rig.start_shadow()

    run, outputs = await there_and_back(rig, restart)
    assert await run.finish(outputs) is None
    assert (rig.iwd / "back").read_bytes() == LARGE
    assert rig.names() == ["back", "data", "small"]


@with_rig
async def test_transfers_outlast_lost_repeated_late_and_damaged_messages(rig):
    dice, send = random.Random(5), AmqpLink.send

    def unreliably(link, address, message):
        if hasattr(message, "chunk") and dice.random() < 0.1:
            message = replace(message, chunk=replace(message.chunk, data=message.chunk.data[::-1]))
        for _ in range(dice.choice([0, 1, 1, 1, 1, 2])):
            asyncio.get_running_loop().call_later(dice.random() / 20, send, link, address, message)

    with patch.object(AmqpLink, "send", unreliably):
        run, outputs = await there_and_back(rig, eventually)
    assert await run.finish(outputs) is None
    assert (rig.iwd / "back").read_bytes() == LARGE
    assert rig.names() == ["back", "data", "small"]
