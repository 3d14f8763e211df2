"""Which environments a machine keeps, and when it offers no room for any."""

import asyncio
import os
from contextlib import nullcontext

import pytest
from blake3 import blake3
from support.agents import ME, in_event_loop
from support.negotiating import config_of
from support.waiting import eventually

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.environments.archive import pack
from kuntur.shared.job import python_environment as names
from kuntur.shared.protocol.transfer import InputChunk
from kuntur.shared.transfer.chunks import read_chunk
from kuntur.worker.environments.store import EnvironmentStore
from kuntur.worker.probes.pythons import probe_pythons
from kuntur.worker.staging.shadow_link import StagingError


class Submitted:
    """An environment of 1 MiB, and the shadow's part in sending it."""

    def __init__(self, folder):
        (folder / "tree/lib").mkdir(parents=True)
        (folder / "tree/lib/name").write_text(folder.name)
        self.archive = folder / "archive"
        _, megabytes = pack(folder / "tree", self.archive)
        data = self.archive.read_bytes()
        values = {
            names.ARCHIVE: blake3(data).hexdigest(),
            names.ARCHIVE_BYTES: len(data),
            names.UNPACKED_MB: megabytes,
        }
        self.job = ClassAd({name: literal(value) for name, value in values.items()})

    def reserve(self, _):
        return nullcontext()

    async def ask(self, _expected, _kind, offset):
        with self.archive.open("rb") as file:
            return InputChunk(read_chunk(file.fileno(), offset))

    def start(self, store, job_key):
        return store.provide(job_key, self.job, "schedd", ME, self)


def store_of(folder, promised=lambda: 0):
    return EnvironmentStore(folder / "kept", config_of("PYTHON_ENVIRONMENT_CACHE_MB = 3"), promised)


@in_event_loop
async def test_the_least_recently_used_goes_at_the_limit_and_none_that_is_in_use(tmp_path):
    promised = [0]
    store, roots = store_of(tmp_path, lambda: promised[0]), {}
    environments = {name: Submitted(tmp_path / name) for name in "abcd"}
    for name in "abcbd":
        root = await environments[name].start(store, name)
        assert roots.setdefault(name, root) == root
        if name != "a":
            store.release(name)
    assert [name for name, root in roots.items() if os.access(root, os.F_OK)] == ["a", "b", "d"]
    promised[0] = 2**60
    store.shrink_to_fit()
    await eventually(lambda: len(os.listdir(tmp_path / "kept")) == 1, "their removal")
    assert os.stat(f"{roots['a']}/lib").st_mode & 0o777 == 0o555


@in_event_loop
async def test_jobs_that_start_together_share_one_copy_and_a_damaged_one_is_not_kept(tmp_path):
    store, good, bad = store_of(tmp_path), Submitted(tmp_path / "a"), Submitted(tmp_path / "b")
    assert len(set(await asyncio.gather(*(good.start(store, key) for key in "123")))) == 1
    bad.archive.write_bytes(good.archive.read_bytes())
    with pytest.raises(StagingError, match="damaged"):
        await bad.start(store, "4")
    store.release("4")
    await eventually(lambda: len(os.listdir(tmp_path / "kept")) == 1, "its removal")


def test_a_shared_machine_offers_no_room_where_there_are_no_acls(tmp_path):
    def room(is_shared, execute):
        config = config_of(f"SHARED_POOL = {is_shared}", f"EXECUTE = {execute}")
        return probe_pythons(config)[names.MACHINE_ROOM]

    assert room(True, "/proc") == 0
    assert room(False, "/proc") == room(True, tmp_path) > 0
