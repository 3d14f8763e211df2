"""Gangs among serial jobs, in a simulated pool."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.negotiating import SimulatedPool


class GangPool(SimulatedPool):
    """Counts in nodes, and checks that every offer is for a whole gang."""

    def __init__(self, *config_lines):
        super().__init__(*config_lines)
        self.parts = {}
        self.seated = []

    def submit_gangs(self, user, count, *parts, seconds=100):
        """Each part is (nodes, attributes)."""
        jobs = self.submit(user, 0, seconds=seconds)
        self.parts[jobs] = tuple((jobs.ad.own() | ad, nodes) for nodes, ad in parts)
        jobs.waiting = count * sum(nodes for nodes, _ in parts)
        jobs.ad.update(parts[0][1] if len(parts) == 1 else {})
        self.announce(jobs)
        return jobs

    def _demand(self, jobs):
        demand = super()._demand(jobs)
        demand.parts = self.parts.get(jobs, ())
        return demand

    def _answer(self, schedd, offers):
        gangs = {}
        for offer in offers:
            if self.jobs[offer.autocluster] in self.parts:
                gangs.setdefault((offer.autocluster, offer.gang or offer.id), []).append(
                    offer.machine
                )
        for (group, _), machines in gangs.items():
            assert len(machines) == sum(nodes for _, nodes in self.parts[self.jobs[group]])
            self.seated.append(machines)
        super()._answer(schedd, offers)


def cores(count):
    return {"RequestCpus": str(count)}


def pool_of(*sizes, config=(), static=False):
    pool = GangPool(*config)
    for size in sizes:
        pool.add_machine(size, static=static)
    return pool


@pytest.mark.slow
@settings(derandomize=True, max_examples=20, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 2)), min_size=1, max_size=3),
    st.sampled_from(["ann", "bob"]),
    st.integers(0, 1000),
)
def test_gangs_neither_block_each_other_nor_starve(shapes, user, seed):
    pool, draw = pool_of(4, 4, 4), random.Random(seed)
    pool.submit("ann", 12, seconds=lambda: draw.uniform(20, 100))
    pool.run()
    gangs = [pool.submit_gangs(user, 1, (nodes, cores(size))) for nodes, size in shapes]
    serial = pool.submit("ann", 10_000, seconds=lambda: draw.uniform(20, 100))
    pool.run(1200)
    assert [gang.started for gang in gangs] == [nodes for nodes, _ in shapes]
    assert serial.running == 12


def test_a_gang_that_can_never_run_keeps_nothing():
    pool = pool_of(4, 4)
    gang = pool.submit_gangs("bob", 1, (3, cores(3)))
    serial = pool.submit("ann", 1000, seconds=10)
    pool.run(100)
    assert (gang.started, serial.running, serial.started) == (0, 8, 88)


def test_slots_are_given_back_when_the_gang_is_removed():
    pool = pool_of(1, 1, 1, static=True)
    pool.submit("ann", 1)
    pool.run()
    gang = pool.submit_gangs("bob", 1, (3, cores(1)))
    serial = pool.submit("ann", 1000, seconds=10)
    pool.run(100)
    assert (gang.started, serial.running) == (0, 0)
    gang.waiting = 0
    pool.announce(gang)
    pool.run()
    assert serial.running == 2


def test_a_choosy_node_is_seated_before_the_others():
    pool = pool_of(1)
    pool.add_machine(2, Special="true")
    choosy = {"Requirements": "TARGET.Special"}
    pool.submit_gangs("ann", 1, (2, {}), (1, choosy))
    pool.run()
    assert pool.seated == [["m1", "m0", "m1"]]


def test_limits_count_every_node():
    pool = pool_of(8, config=["XSW_LIMIT = 5"])
    gangs = pool.submit_gangs("ann", 2, (3, {"ConcurrencyLimits": '"xsw"'}))
    pool.run(50)
    assert gangs.running == 3
    pool.run(100)
    assert gangs.started == 6
