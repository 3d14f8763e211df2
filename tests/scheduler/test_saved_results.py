"""The store of saved results."""

import random
import sqlite3
from contextlib import closing

import pytest

from kuntur.scheduler.spooled.results import (
    ResultStore,
    ResultStoreError,
    ResultStores,
    SavedFile,
    SavedResult,
)
from kuntur.shared.job.ids import JobId

QUOTA = 50_000
LATER = JobId(1000, 0)


def save(store, attempt, key, size=0, confirm=True, job=None, checksum=0):
    files = [SavedFile("out", size, 0o644, "file", checksum, 0, 0)]
    store.put(SavedResult(attempt, key, job or JobId(attempt, 0), 0o22, {}, [], files), size, QUOTA)
    if size:
        store.write(attempt, 0, b"x" * size)
    if confirm:
        store.confirm(attempt)


@pytest.fixture
def store(tmp_path):
    with closing(ResultStore(tmp_path / "ann")) as store:
        yield store


def test_a_result_is_found_once_its_job_has_succeeded(store):
    save(store, 1, b"k")
    save(store, 2, b"k", confirm=False)
    assert store.find(b"k", LATER).attempt == 1
    store.confirm(2)
    assert store.find(b"k", LATER).attempt == 2 and len(store.clusters()) == 1


def test_equal_jobs_of_a_cluster_keep_their_own_results(store):
    for proc in range(3):
        assert store.find(b"k", JobId(1, proc)) is None
        save(store, 10 + proc, b"k", job=JobId(1, proc))
    assert [store.find(b"k", JobId(2, proc)).job.proc for proc in range(4)] == [0, 1, 2, 0]


def test_more_replicates_run_and_take_the_place_of_none(store):
    for cluster, procs in [(1, (0, 1)), (2, (2, 3))]:
        assert [store.find(b"k", JobId(cluster, proc)) for proc in procs] == [None, None]
        for proc in procs:
            save(store, 10 + proc, b"k", job=JobId(cluster, proc), checksum=proc)
    assert [store.find(b"k", JobId(3, proc)).attempt for proc in range(4)] == [10, 11, 12, 13]


def test_the_least_recently_used_result_goes_first(store):
    save(store, 1, b"a", 20_000)
    save(store, 2, b"b", 20_000)
    store.find(b"a", LATER)
    save(store, 3, b"c", 20_000)
    with pytest.raises(ResultStoreError, match="larger"):
        save(store, 4, b"d", QUOTA)
    assert [bool(store.find(key, LATER)) for key in (b"a", b"b", b"c")] == [True, False, True]


def test_the_store_stays_within_its_quota_and_leaves_no_file_behind(store, tmp_path):
    chance = random.Random(1)
    for attempt in range(1, 300):
        key = chance.randbytes(1) if chance.random() < 0.5 else b"same"
        save(store, attempt, key, chance.choice([0, 100, 30_000]), chance.random() < 0.8)
        if chance.random() < 0.2:
            store.forget([chance.randrange(attempt)], [JobId(attempt - 1, 0)], False)
        assert sum(path.stat().st_size for path in tmp_path.glob("ann/[0-9]*")) <= QUOTA
    for attempt in range(1, 300):
        store.discard(attempt)
    save(store, 300, b"all the room", QUOTA - 5000)
    assert [path.name for path in tmp_path.glob("ann/[0-9]*")] == ["300"]


def test_damage_to_the_index_only_loses_results(tmp_path):
    stores, index = ResultStores(tmp_path), tmp_path / "ann" / "index.sqlite"
    stores.use_once("ann", lambda store: save(store, 1, b"k", 100))
    with closing(sqlite3.connect(index)) as db, db:
        db.execute("UPDATE results SET record = replace(record, '18', '19')")
    assert stores.use_once("ann", lambda store: store.find(b"k", LATER)) is None
    index.write_bytes(b"?" * 5000)
    with pytest.raises(ResultStoreError):
        stores.use_once("ann", ResultStore.clusters)
    stores.use_once("ann", lambda store: save(store, 2, b"k"))
    assert stores.use_once("ann", lambda store: store.find(b"k", LATER)).attempt == 2


def test_users_have_their_own_results(tmp_path):
    stores = ResultStores(tmp_path)
    stores.use_once("ann", lambda store: save(store, 1, b"k"))
    for other in ("bob", "../ann", "ann/."):
        assert stores.use_once(other, lambda store: store.find(b"k", LATER)) is None
    assert (tmp_path / "ann").stat().st_mode & 0o777 == 0o700


def test_outputs_are_unfinished_until_a_job_that_makes_them_succeeds(store):
    store.add_unfinished("1.0", ["/a"])
    store.add_unfinished("2.0", ["/a", "/b"])
    store.remove_unfinished("2.0", has_succeeded=False)
    assert store.are_unfinished(["/a"]) and not store.are_unfinished(["/b"])
    store.add_unfinished("3.0", ["/a"])
    store.remove_unfinished("3.0", has_succeeded=True)
    assert not store.are_unfinished(["/a"])
