import asyncio
import errno
import os
import random
from unittest import mock

import pytest
from support.transfers import names_in, with_rig, write_files
from support.waiting import eventually

from kuntur.shared.errors import os_error
from kuntur.shared.protocol.reports import Exit
from kuntur.worker.staging.shadow_link import StagingError

MIB = 2**20


async def hold_of(run):
    with pytest.raises(StagingError) as raised:
        await run.staging.stage_in()
    return raised.value.hold


@with_rig
async def test_files_and_folders_arrive_with_their_modes(rig):
    large = random.Random(1).randbytes(3 * MIB + 5)
    odd_name = os.fsdecode(b"caf\xe9 1")
    write_files(
        rig.iwd, {"prog": "#!", "in": "", "d/sub/a": "a", "e/b": large, f"e/{odd_name}": "c"}
    )
    (rig.iwd / "d/link").symlink_to("sub/a")
    (rig.iwd / "d/empty").mkdir()
    os.mkfifo(rig.iwd / "d/pipe")
    (rig.iwd / "e/b").chmod(0o440)
    (rig.iwd / "d/sub").chmod(0o750)
    run = rig.job(Cmd=f"{rig.iwd}/prog", TransferExecutable=True, In="in", TransferInput="d, e/")
    await run.staging.stage_in()
    folder = ["d", "d/empty", "d/link", "d/sub", "d/sub/a"]
    assert names_in(run.scratch) == ["b", odd_name, *folder, "in", "prog"]
    assert (run.scratch / "b").read_bytes() == large
    assert not (run.scratch / "d/link").is_symlink()
    modes = [(run.scratch / name).stat().st_mode & 0o777 for name in ("b", "d/sub", "prog")]
    assert modes == [0o440, 0o750, 0o755]
    assert run.staging.input_bytes == len(large) + 5
    assert await run.staging.stage_out(Exit(0)) == ()


@with_rig
async def test_relative_paths_can_be_kept(rig):
    write_files(rig.iwd, {"a/b/c": "", "a/b/unsent": "", "d/e/f": "", "g/h": ""})
    listed = f"./a/b/c, d/e/, {rig.iwd}/g/h, ../iwd/g"
    run = rig.job(TransferInput=listed, PreserveRelativePaths=True)
    await run.staging.stage_in()
    assert names_in(run.scratch) == ["a", "a/b", "a/b/c", "d", "d/e", "d/e/f", "g", "g/h", "h"]


@with_rig
async def test_many_files_travel_both_ways(rig):
    contents = {f"many/{n % 7}/{n}": str(n) * 100 for n in range(300)}
    write_files(rig.iwd, contents)
    run = rig.job(TransferInput="many", TransferOutput="many", TransferOutputRemaps="many=back/all")
    await run.staging.stage_in()
    assert await run.finish() is None
    back = {name: (rig.iwd / name.replace("many", "back/all")).read_text() for name in contents}
    assert back == contents
    assert not any(".kuntur" in name for name in rig.names())


@with_rig
async def test_an_input_that_cannot_be_sent_holds_the_job(rig):
    write_files(rig.iwd, {"real/a": ""})
    (rig.iwd / "link").symlink_to("real")
    os.mkfifo(rig.iwd / "pipe")
    for name, number in [("lost", errno.ENOENT), ("pipe", errno.EINVAL)]:
        hold = await hold_of(rig.job(TransferInput=f"link/, {name}"))
        assert (hold.code, hold.subcode) == (13, number)
        assert f"{rig.iwd}/{name}" in hold.reason


@with_rig
async def test_an_input_that_changes_on_the_way_arrives_in_one_version(rig):
    write_files(rig.iwd, {"data": b"a" * 40 * MIB})
    run = rig.job(TransferInput="data")
    copy = run.scratch / "data"
    staging_in = asyncio.create_task(run.staging.stage_in())
    while not (copy.exists() and copy.stat().st_size):  # noqa: ASYNC110
        await asyncio.sleep(0)
    with (rig.iwd / "data").open("r+b") as file:
        file.write(b"b" * 40 * MIB)
    await staging_in
    assert copy.read_bytes() == b"b" * 40 * MIB


@with_rig
async def test_a_cancelled_transfer_leaves_the_link_and_no_descriptor(rig):
    write_files(rig.iwd, {"data": bytes(40 * MIB), "small": "s"})
    await rig.job(TransferInput="small").staging.stage_in()
    descriptors = len(os.listdir("/proc/self/fd"))
    run = rig.job(TransferInput="data")
    staging_in = asyncio.create_task(run.staging.stage_in())
    await eventually((run.scratch / "data").exists)
    staging_in.cancel()
    await asyncio.wait([staging_in])
    again = rig.job(TransferInput="data")
    await again.staging.stage_in()
    assert (again.scratch / "data").stat().st_size == 40 * MIB
    assert len(os.listdir("/proc/self/fd")) == descriptors


@with_rig
async def test_inputs_over_the_jobs_limit_hold_it_before_they_are_sent(rig):
    write_files(rig.iwd, {"a": bytes(MIB), "b": "x"})
    await rig.job(TransferInput="a", MaxTransferInputMB=1).staging.stage_in()
    run = rig.job(TransferInput="a, b", MaxTransferInputMB=1)
    assert (await hold_of(run)).code == 32
    assert not (run.scratch / "a").exists()


@with_rig
async def test_a_full_scratch_disk_is_the_machines_trouble(rig):
    write_files(rig.iwd, {"in": bytes(MIB)})
    run = rig.job(TransferInput="in")
    full = mock.patch("os.pwrite", side_effect=os_error(errno.ENOSPC))
    with full, pytest.raises(StagingError, match="No space left") as raised:
        await run.staging.stage_in()
    assert raised.value.hold is None
