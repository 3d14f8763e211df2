"""The content store and the quota."""

import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.spooled.content import ContentError, ContentStore
from kuntur.scheduler.spooled.users import NoRoomError, SpoolArea
from kuntur.shared.protocol.client.spool import ContentPiece


def put(store, content):
    store.write([ContentPiece(digest := blake3(content).hexdigest(), len(content), 0, content)])
    return digest


def test_content_stays_until_its_last_holder_lets_go(tmp_path):
    store = ContentStore(tmp_path)
    shared, own, empty = put(store, b"shared"), put(store, b"own"), put(store, b"")
    store.hold("cluster-1", [shared, own, empty])
    store.hold("result-1", [shared])
    assert list(store.holders("cluster-")) == ["cluster-1"]
    store.remove_unheld()
    assert store.has(own) and store.path(empty).read_bytes() == b""
    store.release(["cluster-1"])
    store.remove_unheld()
    assert [store.has(digest) for digest in (shared, own, empty)] == [True, False, False]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 20)), max_size=12))
def test_pieces_in_any_order_give_the_content_or_nothing(tmp_path_factory, pieces):
    store, content = ContentStore(tmp_path_factory.mktemp("store")), bytes(range(20))
    digest, arrived = blake3(content).hexdigest(), 0
    for offset, length in pieces:
        data = content[offset : offset + length]
        if offset > arrived:
            with pytest.raises(ContentError):
                store.write([ContentPiece(digest, 20, offset, data)])
        else:
            store.write([ContentPiece(digest, 20, offset, data)])
            arrived = max(arrived, offset + len(data))
        assert store.has(digest) == (arrived == 20)
    assert store.path(digest).read_bytes() == content if arrived == 20 else not store.has(digest)


def test_checked_content_is_kept_and_cannot_be_changed_by_a_later_piece(tmp_path):
    store, digest = ContentStore(tmp_path), blake3(b"good").hexdigest()
    pieces = [(digest, 4, 0, b"good"), (digest, 4, 0, b"ba"), ("0" * 64, 1, 0, b"x")]
    with pytest.raises(ContentError, match="changed"):
        store.write(map(ContentPiece._make, pieces))
    assert store.path(digest).read_bytes() == b"good"


@pytest.mark.parametrize("name", ["", "../holders/x", "A" * 64, "0" * 64 + "\n"])
def test_only_a_digest_names_content(tmp_path, name):
    with pytest.raises(ContentError):
        ContentStore(tmp_path).has(name)


def test_the_quota_is_each_users_own_and_counts_writes_under_way(tmp_path):
    area = SpoolArea(tmp_path / "spooled")
    area.quota_bytes = 100_000
    ann = area.of("../ann")
    ann.claim_room(60_000)
    with pytest.raises(NoRoomError, match="MAX_SPOOL_MB_PER_USER"):
        ann.claim_room(60_000)
    digest = put(ann.store, bytes(60_000))
    ann.settle(60_000)
    with pytest.raises(NoRoomError):
        ann.check_room(60_000)
    area.of("bob").check_room(60_000)
    assert area.users() == ["../ann"] and not area.of("bob").store.has(digest)
    ann.store.remove_unheld()
    ann.check_room(60_000)
    area.reserved_bytes = 2**62
    with pytest.raises(NoRoomError, match="disk"):
        ann.check_room(1)
