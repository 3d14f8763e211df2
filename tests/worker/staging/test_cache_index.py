import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.worker.staging.cache import MAX_ENTRIES, CacheIndex, CacheKey


def key(name):
    return CacheKey("s1", "ann", str(name).encode())


def store(index, name, size):
    entry = index.reserve(size)
    if entry:
        index.evict()
        index.release(entry)
        index.add(entry := entry._replace(key=key(name).name))
        index.evict()
    return entry


def test_entries_that_are_being_written_take_room():
    index = CacheIndex()
    index.room = 10
    first = index.reserve(6)
    assert index.reserve(5) is None
    index.release(first)
    assert index.use(key("a")) is None
    assert index.reserve(10)


def test_dropping_a_damaged_entry_late_spares_its_successor():
    index = CacheIndex()
    index.room = 10
    damaged = store(index, "a", 3)
    index.drop(damaged)
    fresh = store(index, "a", 3)
    index.drop(damaged)
    assert (index.use(key("a")), index.stored) == (fresh, 3)


def test_the_number_of_entries_is_bounded():
    index = CacheIndex()
    index.room = 2**40
    for name in range(MAX_ENTRIES + 2):
        store(index, name, 1)
    assert index.stored == MAX_ENTRIES


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["want", "want", "room"]), st.integers(1, 12))))
def test_it_keeps_the_most_recently_used_that_fit(steps):
    index, kept = CacheIndex(), []
    index.room = 20
    for action, size in steps:
        if action == "room":
            index.room = 2 * size
            index.evict()
        elif index.use(key(size)) or store(index, size, size):
            kept = [other for other in kept if other != size] + [size]
        while sum(kept) > index.room:
            del kept[0]
        assert index.stored == sum(kept)
    assert [size for size in range(1, 13) if index.use(key(size))] == sorted(kept)
