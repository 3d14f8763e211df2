import pytest

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client.slot_ads import slots_named
from kuntur.shared.errors import KunturError

SLOTS = [
    ClassAd({"Name": literal(name), "Machine": literal(name.partition("@")[2])})
    for name in ("slot1@a.lab", "slot1_1@a.lab", "slot1@b", "slot1@b.lab", "slot1@c.x", "slot1@c.y")
]


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("A", ["slot1@a.lab", "slot1_1@a.lab"]),
        ("<a.lab:0?alias=a.lab>", ["slot1@a.lab", "slot1_1@a.lab"]),
        ("slot1_1@a", ["slot1_1@a.lab"]),
        ("b", ["slot1@b"]),
    ],
)
def test_names(name, found):
    assert [slot.string("Name") for slot in slots_named(SLOTS, name)] == found


@pytest.mark.parametrize(("name", "message"), [("c", "any of c.x, c.y"), ("a.l", "unknown host")])
def test_no_machine_is_guessed(name, message):
    with pytest.raises(KunturError, match=message):
        slots_named(SLOTS, name)
