import random

import pytest
from support.negotiating import SimulatedPool

from kuntur.scheduler.negotiator.cycle import NegotiationCycle
from kuntur.scheduler.negotiator.queries import explain_requests

ADS = [{}, {}, {}, {"JobPrio": "1"}, {"Requirements": "TotalCpus == 2"}]
ADS += [{"RequestMemory": "Memory / 2"}, {"RequestMemory": "1000 * 3"}]


def history(seed):
    """When each job of a drawn workload starts, and which are overtaken meanwhile."""
    chance = random.Random(seed)
    pool = SimulatedPool("LICENCE_LIMIT = 2")
    for cpus in (4, 4, 2):
        pool.add_machine(cpus, memory=chance.randrange(3000, 9000))
    steps = []
    for _ in range(8):
        for _ in range(chance.randrange(15)):
            ad = chance.choice(ADS)
            size = chance.choice([1, 1, 1, 3]), chance.randrange(100, 4000)
            user, seconds = chance.choice("ab"), chance.randrange(1, 30)
            pool.submit(user, chance.choice([1, 1, 4]), *size, seconds, **ad)
        pool.run(chance.randrange(20))
        steps.append([jobs.started for jobs in pool.jobs.values()])
        requests = pool.negotiation.requests
        for submitter, queue in requests.queues.items():
            own = [each for each in requests if each.submitter == submitter and each.idle]
            assert list(queue) == sorted(own, key=lambda each: each.sort_key)
    return steps


@pytest.mark.parametrize("seed", range(4))
def test_to_pass_over_blocks_changes_no_match(seed, monkeypatch):
    monkeypatch.setattr("kuntur.scheduler.negotiator.request_queues._MAX_PER_BLOCK", 4)
    quick = history(seed)
    monkeypatch.setattr(NegotiationCycle, "_passes_over", lambda *_: False)
    assert quick == history(seed)


@pytest.mark.parametrize(
    "obstacle", [{"memory": 3000}, {"ConcurrencyLimits": '"licence"'}, {"Requirements": "Fast"}]
)
def test_a_cycle_does_not_look_at_each_of_a_long_queues_requests(obstacle, monkeypatch):
    pool = SimulatedPool("LICENCE_LIMIT = 1", interval=1000)
    pool.add_machine(4, memory=4000, Fast=str("Requirements" not in obstacle))
    pool.add_machine(1, static=True, memory=1000, Fast="true")
    for _ in range(600):
        pool.submit("ann", 1, seconds=1, **obstacle)
    pool.run()
    looks, passes_over = [], NegotiationCycle._passes_over
    monkeypatch.setattr(
        NegotiationCycle, "_passes_over", lambda *given: looks.append(1) or passes_over(*given)
    )
    pool.run(10)
    assert sum(jobs.started for jobs in pool.jobs.values()) == 11
    assert len(looks) < 10 * 300


def test_a_large_job_in_a_block_that_is_passed_over_still_earns_a_reservation(monkeypatch):
    monkeypatch.setattr("kuntur.scheduler.negotiator.request_queues._MAX_PER_BLOCK", 4)
    pool = SimulatedPool()
    pool.add_machine(4, memory=4096)
    for seconds in (1, 2, 3, 4):
        pool.submit("ann", 1, memory=1024, seconds=seconds)
    large = [pool.submit("ann", 1, memory=4000 + n, seconds=1) for n in range(8)]
    pool.submit("ann", 1000, memory=1024, seconds=4)
    pool.run(40)
    assert large[0].started


def test_why_counts_all_of_a_long_queue_that_is_ahead():
    pool = SimulatedPool()
    pool.add_machine(1)
    pool.submit("ann", 1, Requirements="false")
    last = [pool.submit("ann", 1, memory=100 + n) for n in range(200)][-1]
    pool.run()
    outlooks = explain_requests(pool.negotiation.pool, "s", [last.name], pool.now)
    assert outlooks[last.name].own_ahead == 198
