"""Matching in bulk must give each user what matching one job at a time would."""

import random

import pytest
from support.negotiating import REQUIREMENTS, SimulatedPool

GROUPS = ("", "a.", "a.x.", "b.", "c.")


def drawn_pool(seed):
    """Jobs of one size, so that the shares do not depend on where each job goes."""
    chance = random.Random(seed)
    pool = SimulatedPool(
        "GROUP_NAMES = a, a.x, b, c",
        f"GROUP_QUOTA_DYNAMIC_a = {chance.choice((0.1, 0.5))}",
        f"GROUP_QUOTA_DYNAMIC_a.x = {chance.choice((0.2, 0.9))}",
        f"GROUP_QUOTA_b = {chance.choice((31, 90))}",
        f"GROUP_ACCEPT_SURPLUS = {chance.choice(('true', 'false'))}",
        f"LICENCE_LIMIT = {chance.choice((7, 60))}",
    )
    cpus = chance.choice((1, 2))
    for _ in range(100):
        pool.add_machine(cpus * chance.choice((1, 1, 3)))
    pool.submit("nobody", 0)
    pool.run()  # limits count once the schedd has said what it holds
    for number in range(chance.randint(1, 6)):
        user = f"{chance.choice(GROUPS)}user{number}"
        pool.edit("factor", user, 1000 * chance.choice((1, 1, 30)) * chance.uniform(1, 2))
        if chance.random() < 0.4:
            pool.edit(chance.choice(("floor", "ceiling")), user, chance.randint(1, 60))
        for _ in range(2):
            limits = chance.choice(("undefined", "undefined", '"licence"', '"licence:2"'))
            pool.submit(user, chance.choice((5, 40, 200)), cpus, ConcurrencyLimits=limits)
    return pool


def started(pool):
    pool.run()
    return [jobs.started for jobs in pool.jobs.values()]


@pytest.mark.slow
def test_shares_quotas_ceilings_floors_and_limits_come_out_as_they_do_one_at_a_time(monkeypatch):
    seeds = range(10, 30)
    monkeypatch.setattr("kuntur.scheduler.negotiator.negotiation._MATCHES_PER_PART", 30)
    in_bulk = {seed: started(drawn_pool(seed)) for seed in seeds}
    monkeypatch.setattr("kuntur.scheduler.negotiator.cycle._MAX_JOBS_PER_TURN", 1)
    assert in_bulk == {seed: started(drawn_pool(seed)) for seed in seeds}


@pytest.mark.parametrize(
    "wish", [{"Requirements": f"{REQUIREMENTS} && IsRare"}, {"Rank": "IsRare"}]
)
def test_two_users_split_the_few_machines_that_both_want_in_a_large_empty_pool(wish):
    pool = SimulatedPool()
    rare = [pool.add_machine(1, IsRare="true") for _ in range(10)]
    for _ in range(100):
        pool.add_machine(1, IsRare="false")
    first, _ = (pool.submit(user, 100, **wish) for user in ("ann", "bob"))
    pool.run()
    assert sum(job.jobs is first for each in rare for job in each.running.values()) == 5


def test_an_empty_pool_is_filled_with_far_fewer_searches_than_matches():
    pool = SimulatedPool()
    for _ in range(200):
        pool.add_machine(4)
    for user in ("ann", "bob", "cy"):
        pool.submit(user, 1000)
    free = pool.negotiation.machines.free
    before = free.stamp
    offers = pool.negotiation.make_offers(pool.now)["s"].offers
    assert free.stamp - before < len(offers) / 10


def test_jobs_that_are_matched_in_bulk_are_spread_over_the_machines():
    pool = SimulatedPool()
    machines = [pool.add_machine(16) for _ in range(50)]
    pool.submit("ann", 100)
    pool.run()
    assert {len(each.running) for each in machines} == {2}


@pytest.mark.parametrize("scarce", [{"memory": 16_000}, {"ConcurrencyLimits": '"licence"'}])
def test_what_every_job_needs_one_of_is_split_so_that_users_get_equal_cores(scarce):
    pool = SimulatedPool("LICENCE_LIMIT = 90")
    for _ in range(90):
        pool.add_machine(8, memory=16_384)
    pool.submit("nobody", 0)
    pool.run()
    wide, narrow = pool.submit("ann", 100, 8, **scarce), pool.submit("bob", 100, 1, **scarce)
    pool.run()
    assert (wide.started, narrow.started) == (10, 80)


def test_an_account_may_be_deleted_between_the_parts_of_a_cycle(monkeypatch):
    monkeypatch.setattr("kuntur.scheduler.negotiator.negotiation._MATCHES_PER_PART", 2)
    pool = SimulatedPool("GROUP_NAMES = a, b", "GROUP_QUOTA_a = 20", "GROUP_QUOTA_b = 20")
    for _ in range(40):
        pool.add_machine(1)
    removed, other = pool.submit("a.ann", 40), pool.submit("b.bob", 40)
    negotiation = pool.negotiation
    offers = negotiation.make_offers(pool.now)["s"].offers
    assert {offer.autocluster for offer in offers} == {removed.name}
    removed.waiting = 0
    pool.announce(removed)
    negotiation.expire(pool.now + 60)
    negotiation.pool.update_usage(pool.now)
    pool.edit("delete", "a.ann")
    pool.run()
    assert other.started == 20
