"""The input cache at moments that a whole pool cannot be steered to."""

import asyncio
import mmap
import os
import random
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from support.transfers import USER, with_rig, write_files
from support.waiting import eventually

from kuntur.scheduler.shadow import inputs, owners
from kuntur.scheduler.shadow.owners import owner_files
from kuntur.shared.agent.open_files import file_version
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.config.settings.startd import RESERVED_DISK
from kuntur.shared.config.settings.transfer import INPUT_CACHE_MB
from kuntur.shared.protocol.transfer import InputFile
from kuntur.shared.transfer.chunks import FileHasher
from kuntur.shared.transfer.user_files import files_of
from kuntur.worker.staging.cache import InputCache, JobInputCache

MIB = 2**20
DATA = random.Random(1).randbytes(2 * MIB + 1)


def give_cache(rig, promised=lambda: 0):
    rig.cache = InputCache(rig.folder / "cache", promised)
    rig.cache.configure({INPUT_CACHE_MB: 100, RESERVED_DISK: 0})
    return rig.cache


async def received(rig, name="data", **attributes):
    run = rig.job(TransferInput=name, **attributes)
    await run.staging.stage_in()
    return (run.scratch / Path(name).name).read_bytes()


async def until_it_has_begun(run):
    copy = run.scratch / "data"
    while not (copy.exists() and copy.stat().st_size):  # noqa: ASYNC110
        await asyncio.sleep(0)


def need_trusted_times(path):
    with path.open("rb") as file:
        if not owners.shows_every_change(file.fileno()):
            pytest.skip("the temporary folder's file system does not note every change")


@with_rig
async def test_a_shared_file_is_hashed_once_on_the_submit_host(rig):
    give_cache(rig)
    write_files(rig.iwd, {"data": DATA})
    need_trusted_times(rig.iwd / "data")
    with patch.object(owners, "FileHasher", wraps=FileHasher) as hashing:
        assert await asyncio.gather(*(received(rig) for _ in range(8))) == [DATA] * 8
        assert await received(rig) == DATA
    assert hashing.call_count == 1


@with_rig
async def test_a_change_during_the_transfer_reaches_those_who_wait_for_it(rig):
    cache = give_cache(rig)
    write_files(rig.iwd, {"data": b"a" * 30 * MIB})
    runs = [rig.job(TransferInput="data") for _ in range(3)]
    first = asyncio.create_task(runs[0].staging.stage_in())
    await until_it_has_begun(runs[0])
    others = asyncio.gather(*(run.staging.stage_in() for run in runs[1:]))
    await asyncio.sleep(0)
    with (rig.iwd / "data").open("r+b") as file:
        file.write(b"b" * 30 * MIB)
    await asyncio.gather(first, others)
    assert all((run.scratch / "data").read_bytes() == b"b" * 30 * MIB for run in runs)
    assert cache.index.stored == 30 * MIB


@with_rig
async def test_another_job_takes_over_from_one_that_is_stopped(rig):
    cache = give_cache(rig)
    write_files(rig.iwd, {"data": DATA * 15})
    run = rig.job(TransferInput="data")
    first = asyncio.create_task(run.staging.stage_in())
    await until_it_has_begun(run)
    second = asyncio.create_task(received(rig))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == DATA * 15
    assert cache.index.stored == len(DATA) * 15


@with_rig
async def test_a_write_through_a_memory_map_is_not_missed(rig):
    give_cache(rig)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory:
        for path in (rig.iwd / "data", Path(in_memory, "data")):
            path.write_bytes(DATA)
            with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
                for mark in (b"one", b"two"):  # the second leaves the file's times as they are
                    mapped[:3] = mark
                    assert await received(rig, str(path)) == mark + DATA[3:]


@with_rig
async def test_bytes_that_do_not_match_their_digest_are_not_kept_under_it(rig):
    cache = give_cache(rig)
    write_files(rig.iwd, {"data": DATA})
    version = file_version((rig.iwd / "data").stat())
    remembered = owner_files(rig.agent).digests
    remembered._remember(version, b"wrong")
    assert await received(rig) == DATA
    assert remembered.known(version) != b"wrong"
    await eventually(lambda: len(os.listdir(rig.folder / "cache")) == 1)
    assert cache.index.stored == len(DATA)


@with_rig
async def test_a_user_of_the_same_name_at_another_schedd_is_another_owner(rig):
    cache = give_cache(rig)
    cache.shrink_to_fit()
    scratch, fetched = rig.job().scratch, []
    write_files(scratch, {"data": DATA})
    digesting = FileHasher(len(DATA))
    with (scratch / "data").open("rb") as source:
        digesting.advance(source.fileno())
    file = InputFile("data", 0o644, size=len(DATA), digest=digesting.digest())
    users = [("s1", USER), ("flock@s1", USER), ("s1", "another")]
    for schedd, owner in users * 2:

        async def fetch(who=(schedd, owner)):
            fetched.append(who)

        job = ClassAd({"Owner": literal(owner)})
        await JobInputCache(cache, files_of(rig.agent), schedd, job).provide(
            file, str(scratch), fetch
        )
    assert fetched == users


@with_rig
async def test_the_cache_gives_way_to_what_jobs_have_asked_for(rig):
    promised = 0
    cache = give_cache(rig, lambda: promised)
    write_files(rig.iwd, {"data": DATA})
    await received(rig)
    assert cache.index.stored == len(DATA)
    promised = shutil.disk_usage(rig.folder).total
    assert await received(rig) == DATA
    assert cache.index.stored == 0
    await eventually(lambda: not os.listdir(rig.folder / "cache"))


@with_rig
async def test_a_new_startd_keeps_whole_entries_and_uses_only_sound_ones(rig):
    give_cache(rig)
    write_files(rig.iwd, {"data": DATA, "damaged": DATA[::-1]})
    for name in ("data", "damaged"):
        await received(rig, name)
    files = {path.read_bytes(): path for path in (rig.folder / "cache").iterdir()}
    files[DATA[::-1]].write_bytes(bytes(len(DATA)))  # as a power cut leaves it
    write_files(rig.folder, {"cache/3.part": "half"})
    cache = give_cache(rig)
    await cache.load()
    assert set((rig.folder / "cache").iterdir()) == set(files.values())
    with patch.object(cache, "keep", wraps=cache.keep) as keep:
        assert (await received(rig), keep.call_count) == (DATA, 0)
        assert (await received(rig, "damaged"), keep.call_count) == (DATA[::-1], 1)
    assert cache.index.stored == 2 * len(DATA)


@with_rig
async def test_a_new_startd_with_less_room_drops_the_least_recently_used(rig):
    give_cache(rig)
    write_files(rig.iwd, {"data": DATA, "other": DATA[::-1]})
    for name in ("data", "other"):
        await received(rig, name)
    for path in (rig.folder / "cache").iterdir():
        os.utime(path, (1, 1))
    await received(rig)
    cache = give_cache(rig)
    cache.configure({INPUT_CACHE_MB: 3, RESERVED_DISK: 0})
    await cache.load()
    await eventually(lambda: len(os.listdir(rig.folder / "cache")) == 1)
    assert next((rig.folder / "cache").iterdir()).read_bytes() == DATA


@with_rig
async def test_a_job_does_without_a_cache_that_cannot_be_written(rig):
    cache = give_cache(rig)
    write_files(rig.folder, {"cache": "not a folder", "iwd/data": DATA})
    assert await received(rig) == DATA
    assert cache.index.stored == 0


@with_rig
async def test_a_huge_file_is_kept_only_on_a_sign_of_sharing(rig):
    cache = give_cache(rig)
    write_files(rig.iwd, {"data": DATA, "swept": DATA[::-1]})
    with patch.object(inputs, "_ALWAYS_CACHED_BYTES", MIB):
        for name, jobs, kept in [("data", 1, 0), ("data", 1, 1), ("swept", 2, 2)]:
            await received(rig, name, TotalSubmitProcs=jobs)
            assert cache.index.stored == kept * len(DATA)


def test_a_file_is_hashed_only_after_the_tick_of_its_last_change():
    fine, coarse = 1000 * 10**9 + 4_000_000, 1000 * 10**9
    assert owners.seconds_to_settle(fine, 1000.005) >= 0.01
    assert owners.seconds_to_settle(coarse, 1001.5) >= 2
    assert owners.seconds_to_settle(fine, 900) >= 0.01  # the file server's clock is ahead
    assert owners.seconds_to_settle(coarse, 1060) == 0
