"""A snapshot's manifest, which the submit host reads from a client."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.job.job_files import entries_of
from kuntur.shared.transfer.errors import TransferError
from kuntur.shared.transfer.manifest import SnapshotItem, decode, encode, expand_from

A, B = "a" * 64, "b" * 64
MANIFEST = {
    "/w/d": [SnapshotItem("", 0o700), SnapshotItem("caf\udce9\n", 0o600, 1, A)],
    "/w/d/x": [SnapshotItem("", 0o644, 1, A)],
    "/w/x": [SnapshotItem("", 0o644, 1, B)],
}
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "x", "..", A]), lambda inner: st.lists(inner)
)


def test_a_manifest_is_read_as_it_was_written():
    assert decode(encode(MANIFEST)) == MANIFEST


@pytest.mark.parametrize(
    "item",
    [("../x", 0, 0, A, ""), ("/x", 0, 0, A, ""), ("x", 0o4755, 0, A, ""), ("x", 0, 0, "../y", "")],
)
def test_an_item_cannot_lead_elsewhere(item):
    with pytest.raises(ValueError, match="not a file"):
        decode(json.dumps(["/w", [SnapshotItem(""), item]]).encode())


@settings(derandomize=True, max_examples=200, deadline=None)
@given(VALUES)
def test_anything_else_is_a_value_error(value):
    with suppress(ValueError):
        manifest = decode(json.dumps(["/w", value]).encode())
        assert decode(encode(manifest)) == manifest


def test_a_listed_folder_keeps_its_mode_though_a_path_led_through_it():
    found = expand_from(MANIFEST, "/w", entries_of("d/x, d", keep_paths=True))
    assert [(item.name, item.mode) for item in found][:2] == [("d", 0o700), ("d/x", 0o644)]


@pytest.mark.parametrize(("listed", "words"), [("x, d/x", "both arrive"), ("y", "not spooled")])
def test_what_a_job_cannot_get_is_named(listed, words):
    with pytest.raises(TransferError, match=words):
        expand_from(MANIFEST, "/w", entries_of(listed, keep_paths=False))
