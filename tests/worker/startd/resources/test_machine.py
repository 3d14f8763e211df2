import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd
from kuntur.shared.errors import KunturError
from kuntur.shared.matching.fit import fit
from kuntur.worker.startd.resources.layout import ConfiguredSlot
from kuntur.worker.startd.resources.machine import ExecuteMachine
from kuntur.worker.startd.resources.slots import SlotTable


def job(**attributes):
    return ClassAd({"Requirements": "true", **attributes})


def take(machine, name, **attributes):
    size = fit(job(**attributes), machine.free_slot(name))
    claim = machine.slots.carve(name, size, 0)
    machine.slots.occupy(claim, {})
    return claim


def show(machine, *names):
    ads = [ClassAd(attributes, machine.ad) for attributes in machine.slots.ads()]
    return [tuple(ad.evaluate(name) for name in names) for ad in ads]


def test_claims_are_carved_from_a_partitionable_slot_and_given_back(configured):
    machine = ExecuteMachine("m", configured())
    first = take(machine, "slot1@m", RequestCpus="2", RequestMemory="1000")
    take(machine, "slot1@m")
    assert show(machine, "Name", "State", "Cpus", "Memory") == [
        ("slot1@m", "Unclaimed", 1, 6848),
        ("slot1_1@m", "Claimed", 2, 1024),
        ("slot1_2@m", "Claimed", 1, 128),
    ]
    machine.slots.release(first, 0)
    assert take(machine, "slot1@m", RequestCpus="3").name == "slot1_1@m"


def test_a_static_slot_is_taken_whole(configured):
    machine = ExecuteMachine("m", configured("NUM_SLOTS = 2"))
    take(machine, "slot1@m")
    assert machine.free_slot("slot1@m") is None
    assert sorted(show(machine, "Name", "State", "Cpus")) == [
        ("slot1@m", "Claimed", 2),
        ("slot2@m", "Unclaimed", 2),
    ]


def test_startd_attrs_and_start_may_differ_by_slot(configured):
    lines = ["NUM_SLOTS = 2", "STARTD_ATTRS = Room, Unset", 'Room = "lab"', 'SLOT2_Room = "hall"']
    lines += ["SLOT1_STARTD_ATTRS = Fast", "Fast = true", 'SLOT2_START = Owner == "ann"']
    machine = ExecuteMachine("m", configured(*lines))
    assert show(machine, "Room") == [("lab",), ("hall",)]
    first, second = machine.free_slot("slot1@m"), machine.free_slot("slot2@m")
    assert first.boolean("Fast")
    assert "Fast" not in second
    assert "Unset" not in first
    assert fit(job(Owner='"bob"'), first)
    assert not fit(job(Owner='"bob"'), second)
    assert fit(job(Owner='"ann"'), second)


@pytest.mark.parametrize(
    "lines",
    [["NUM_SLOTS = 9"], ["STARTD_ATTRS = Room", "Room = 1 +"], ["STARTD_ATTRS = Memory"]],
)
def test_a_bad_configuration_changes_nothing(configured, lines):
    machine = ExecuteMachine("m", configured())
    before = machine.revision, machine.ad.own(), machine.slots.ads()
    with pytest.raises(KunturError):
        machine.configure(configured("START = false", *lines))
    assert (machine.revision, machine.ad.own(), machine.slots.ads()) == before


def test_a_new_configuration_is_a_new_revision(configured):
    machine = ExecuteMachine("m", configured("STARTD_ATTRS = Room", "Room = 1"))
    revision = machine.revision
    machine.configure(configured("START = false"))
    assert machine.revision > revision
    assert "Room" not in machine.ad
    assert not fit(job(), machine.free_slot("slot1@m"))


LAYOUTS = [
    [ConfiguredSlot(1, 0, True, {"Cpus": 4, "Memory": 1024, "Disk": 9000})],
    [ConfiguredSlot(n, 0, False, {"Cpus": 1, "Memory": 256, "Disk": 2000}) for n in (1, 2, 3, 4)],
    [ConfiguredSlot(n, 1, n == 2, {"Cpus": 2, "Memory": 512, "Disk": 4000}) for n in (1, 2)],
]
STEPS = st.tuples(st.sampled_from(["take", "take", "release", "arrange"]), st.integers(0, 11))


@settings(derandomize=True, deadline=None)
@given(st.lists(STEPS, max_size=40))
def test_no_change_of_layout_oversubscribes_or_repeats_a_name(steps):
    table, claims = SlotTable("m"), []
    for step, number in [("arrange", 0), *steps]:
        name = f"slot{number % 4 + 1}@m"
        if step == "arrange":
            table.arrange({"Cpus": 4, "Memory": 1024, "Disk": 9000}, LAYOUTS[number % 3], {}, 0)
        elif step == "release" and claims:
            table.release(claims.pop(number % len(claims)), 0)
        elif step == "take" and (free := table.free_ad(name)):
            slot = ClassAd({**free, "Requirements": "true"})
            if size := fit(job(RequestCpus=str(number % 3 + 1)), slot):
                claims.append(table.carve(name, size, 0))
                table.occupy(claims[-1], {})
        names = [ad["Name"] for ad in table.ads()]
        assert len(names) == len(set(names))
        assert sum(claim.resources["Cpus"] for claim in claims) <= 4
        assert sum(claim.resources["Memory"] for claim in claims) <= 1024
