"""One user's costly expressions take a bounded part of each cycle."""

import pytest
from support.negotiating import SimulatedPool

from kuntur.scheduler.negotiator import pool as pool_module
from kuntur.scheduler.negotiator.index import search_time
from kuntur.shared.classad.limits import meter


def ladder(rungs, bottom="TARGET.Cpus"):
    """Attributes of which A0 costs 2 ** rungs steps and more."""
    return {f"A{n}": f"A{n + 1} + A{n + 1}" for n in range(rungs)} | {f"A{rungs}": bottom}


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(pool_module, "_MATCHING_SECONDS", 0.05)
    pool = SimulatedPool()
    pool.add_machine(8)
    pool.run()
    return pool


def told(pool):
    """What the schedd hears of costly autoclusters in the next few cycles."""
    costly = {}
    for _ in range(3):
        pool.now += 2
        for offers in pool.negotiation.make_offers(pool.now).values():
            costly |= offers.costly or {}
    return costly


def test_a_costly_sweep_leaves_time_for_other_users(pool):
    for n in range(400):
        pool.submit("ann", 1, Requirements=f"A0 == -{n}", **ladder(12))
    other, steps = pool.submit("bob", 2), meter.steps
    pool.match()
    assert other.running == 2
    assert meter.steps - steps < 100 * 2**12 * 5


def test_the_users_own_other_cluster_gets_a_turn(pool):
    for n in range(400):
        pool.submit("ann", 1, Requirements=f"A0 == -{n}", **ladder(12))
    other = pool.submit("ann", 1)
    for request in pool.negotiation.requests:
        request.demand.first = (
            (2, 0) if request.autocluster == other.name else (1, int(request.autocluster))
        )
    pool.run(1)
    pool.run(1)
    assert other.running == 1


def test_every_job_of_a_costly_sweep_is_tried_in_the_end(pool):
    sweep = [
        pool.submit(
            "ann", 1, Requirements=f"A0 > 0 && {n} + A0 > 0 && A0 - A0 + {n} == 19", **ladder(9)
        )
        for n in range(20)
    ]
    pool.run(150)
    assert [jobs.running for jobs in sweep] == [0] * 19 + [1]


@pytest.mark.parametrize("name", ["Requirements", "RequestMemory"])
def test_the_schedd_is_told_of_a_job_that_is_too_costly(pool, name):
    jobs = pool.submit("ann", 5, **{name: "A0 > 0"}, **ladder(30))
    assert told(pool) in ({jobs.name: name}, {jobs.name: "A0"})
    assert not told(pool)


def test_so_it_is_of_one_whose_search_never_ends(pool, monkeypatch):
    monkeypatch.setattr(search_time, "_MAX_SEARCH_SECONDS", 0)
    for n in range(100):
        pool.add_machine(9 + n)
    jobs = pool.submit("ann", 1, Requirements="A0 < 0", **ladder(13))
    assert told(pool) == {jobs.name: "A0"}


def test_a_machines_costly_attribute_is_not_held_against_a_job(pool):
    pool.add_machine(8, **ladder(30, "1"))
    pool.submit("ann", 1, Requirements="TARGET.A0 > 0")
    assert not told(pool)
