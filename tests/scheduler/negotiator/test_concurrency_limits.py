import pytest
from support.negotiating import SimulatedPool

CONFIG = ["LIC_LIMIT = 5", "CONCURRENCY_LIMIT_DEFAULT = 3", "CONCURRENCY_LIMIT_DEFAULT_big = 1"]


@pytest.fixture
def pool():
    pool = SimulatedPool(*CONFIG)
    pool.add_machine(16, Net='"lic"')
    return pool


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ('"lic"', 5),
        ('"LIC:2"', 2),
        ('"lic:0.5"', 10),
        ('"lic:-1"', 5),
        ('"lic:6"', 0),
        ('"lic, other"', 3),
        ('"big.one"', 1),
        ('strcat(TARGET.Net, ":2")', 2),
    ],
)
def test_a_limit_caps_its_holders_and_no_others(pool, limits, expected):
    holders, others = pool.submit("ann", 99, ConcurrencyLimits=limits), pool.submit("ann", 2)
    pool.run()
    assert (holders.running, others.running) == (expected, 2)


def test_a_freed_limit_is_used_at_once(pool):
    jobs = pool.submit("ann", 99, seconds=1, ConcurrencyLimits='"lic"')
    pool.run(3.5)
    assert (jobs.started, jobs.running) == (20, 5)


def test_a_new_negotiator_counts_jobs_on_machines_that_it_cannot_see(pool):
    jobs = pool.submit("ann", 99, ConcurrencyLimits='"lic"')
    pool.run()
    pool.machines["away"] = pool.machines["m0"]
    pool.add_machine(16)
    del pool.machines["m0"], pool.machines["away"]
    pool.restart_negotiator()
    pool.run(60)
    assert jobs.running == 5


def test_a_new_negotiator_waits_for_a_silent_schedd_then_believes_the_machines(pool):
    pool.submit("ann", 3, schedd="down", ConcurrencyLimits='"lic"')
    pool.run()
    pool.silent.add("down")
    pool.restart_negotiator()
    jobs = pool.submit("bob", 99, ConcurrencyLimits='"lic"')
    pool.run(10)
    assert jobs.running == 0
    pool.run(60)
    assert jobs.running == 2
