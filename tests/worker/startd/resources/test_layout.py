import pytest

from kuntur.worker.startd.resources.layout import LayoutError, divide, machine_totals, slot_types


def slots_of(config):
    slots = divide(machine_totals(config, 0), slot_types(config))
    return [(*slot.resources.values(), slot.partitionable) for slot in slots]


def test_the_default_is_one_partitionable_slot(configured):
    assert slots_of(configured()) == [(4, 8000, 100000, True)]


def test_reserves_are_kept_from_jobs(configured):
    config = configured("RESERVED_MEMORY = 1000", "RESERVED_DISK = 10")
    assert slots_of(config) == [(4, 7000, 89760, True)]


def test_num_slots_gives_equal_static_slots(configured):
    assert slots_of(configured("NUM_SLOTS = 2")) == [(2, 4000, 50000, False)] * 2


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ("1/4", (1, 2000, 25000)),
        ("auto", (4, 8000, 100000)),
        ("cpus=1, ram=25%, swap=1/4, disk=10%", (1, 2000, 10000)),
        ("CPUs = 2 Mem = 2 GB", (2, 2048, 100000)),
        ("c=auto, m=2*512, 12.5%", (4, 1024, 12500)),
        ("disk=1M, 10%", (1, 800, 1024)),
    ],
)
def test_spellings_of_a_share(configured, shares, expected):
    config = configured(f"SLOT_TYPE_1 = {shares}", "NUM_SLOTS_TYPE_1 = 1")
    assert slots_of(config) == [(*expected, False)]


def test_auto_divides_what_other_types_leave(configured):
    config = configured(
        "SLOT_TYPE_10 = cpus=2, memory=6000",
        "NUM_SLOTS_TYPE_10 = 1",
        "SLOT_TYPE_10_PARTITIONABLE = true",
        "NUM_SLOTS_TYPE_2 = 2",
    )
    assert slots_of(config) == [(1, 1000, 33333, False)] * 2 + [(2, 6000, 33333, True)]


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ("cpus=3", r"need 6 cores \(SLOT_TYPE_1: 2 x 3\), but the machine has 4"),
        ("memory=60%", "need 9600 MiB of memory"),
        ("cpus=0", "SLOT_TYPE_1 gives a slot 0 cores"),
        ("tapes=1", r"condor_config.*5.*SLOT_TYPE_1: `tapes` is not a resource"),
        ("memory=lots", "`lots` is not an amount"),
        ("memory=1/0", "`1/0` is not an amount"),
        ("2", "needs a resource's name"),
    ],
)
def test_mistakes_are_named(configured, shares, message):
    with pytest.raises(LayoutError, match=message):
        slots_of(configured(f"SLOT_TYPE_1 = {shares}", "NUM_SLOTS_TYPE_1 = 2"))


@pytest.mark.parametrize(("count", "message"), [(5, "need 5 cores"), (10**12, "at most 4096")])
def test_too_many_slots(configured, count, message):
    with pytest.raises(LayoutError, match=message):
        slots_of(configured(f"NUM_SLOTS = {count}"))
