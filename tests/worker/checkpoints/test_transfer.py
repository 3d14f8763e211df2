"""A checkpoint's way into SPOOL and out again. The test plays the schedd."""

import asyncio
import errno
import random

import pytest
from support.transfers import names_in, with_rig

from kuntur.shared.protocol.shadow import CheckpointCommitted, CommitCheckpoint
from kuntur.shared.transfer.errors import TransferError
from kuntur.worker.checkpoints.transfer import CheckpointLostError, CheckpointTransfer
from kuntur.worker.staging.shadow_link import UnknownAttemptError

CONTENT = random.Random(1).randbytes(5 * 2**19)
SAVING = {"SuccessCheckpointExitCode": 85}


def link(staging):
    return CheckpointTransfer(staging.shadow, staging.files)


def send(run, machine="m1"):
    (run.scratch / "archive").write_bytes(CONTENT)
    return asyncio.create_task(link(run.staging_on(machine)).send(f"{run.scratch}/archive"))


@with_rig
async def test_it_is_sent_only_once_the_schedd_has_stored_it(rig):
    run = rig.job(**SAVING)
    sending = send(run)
    keep = await rig.hears(CommitCheckpoint)
    for outage in ("shadow", "schedd"):
        since = len(rig.heard)
        if outage == "shadow":
            await rig.stop_shadow()
            await rig.start_shadow()
        else:
            rig.hang_up()
        assert await rig.hears(CommitCheckpoint, since) == keep
    assert not sending.done()
    rig.tell(CheckpointCommitted(keep.attempt, keep.serial))
    assert await sending == len(CONTENT)

    name = f"{run.number}.{keep.serial}"
    assert names_in(rig.spool.folder) == ["7.0", f"7.0/{name}"]
    later = rig.job(CheckpointName=name)
    await link(later.staging).fetch(f"{later.scratch}/back", keep.size, keep.checksum)
    assert (later.scratch / "back").read_bytes() == CONTENT
    with pytest.raises(CheckpointLostError, match="cut short"):
        await link(later.staging).fetch(f"{later.scratch}/back", 2**40, keep.checksum)


@with_rig
async def test_only_the_current_attempts_machine_can_send_one(rig):
    run = rig.job(**SAVING)
    with pytest.raises(UnknownAttemptError):
        await send(run, "m2")
    sending = send(run)
    await rig.hears(CommitCheckpoint)
    rig.end(run.number)
    with pytest.raises(UnknownAttemptError):
        await sending


@with_rig
async def test_spool_takes_none_that_is_unasked_for_or_too_large(rig):
    for job, limits, number in [
        ({}, (8, 0), errno.EACCES),
        (SAVING, (2, 0), errno.EFBIG),
        (SAVING, (8, 2**40), errno.ENOSPC),
    ]:
        rig.spool.max_mb, rig.spool.reserved_mb = limits
        with pytest.raises(TransferError) as refusal:
            await send(rig.job(**job))
        assert refusal.value.number == number
    assert not rig.spool.folder.exists()


@with_rig
async def test_a_name_in_the_ad_leads_to_no_other_file(rig):
    (rig.spool.folder / "7.0").mkdir(parents=True)
    (rig.spool.folder / "secret").write_text("of another job")
    run = rig.job(CheckpointName="../secret")
    with pytest.raises(CheckpointLostError, match="missing"):
        await link(run.staging).fetch(f"{run.scratch}/back", 14, 0)
