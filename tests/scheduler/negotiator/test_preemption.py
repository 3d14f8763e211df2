import math

import pytest
from support.campus import simulate
from support.negotiating import SimulatedPool

HOUR = 3600
AT_ONCE = "PREEMPTION_REQUIREMENTS = RemoteUserPrio > SubmitterUserPrio * 1.2"


def busy_pool(*config, cores=4, interval=5, **machine):
    pool = SimulatedPool(*config, interval=interval)
    pool.add_machine(cores, **machine)
    pool.edit("prio", "heavy", 1)
    heavy = pool.submit("heavy", 99)
    pool.run()
    return pool, heavy


def test_by_default_a_job_has_an_hours_grace_and_only_the_excess_is_preempted():
    pool, heavy = busy_pool(interval=300)
    light = pool.submit("light", 99)
    pool.run(HOUR)
    assert heavy.evicted == []
    pool.run(2 * HOUR)
    assert (heavy.running, light.running, len(heavy.evicted), light.evicted) == (1, 3, 3, [])


def test_a_user_who_is_not_much_worse_placed_is_left_alone():
    pool, heavy = busy_pool(AT_ONCE)
    pool.edit("prio", "light", 0.9)
    pool.submit("light", 99)
    pool.run(30)
    assert heavy.evicted == []


def test_preemption_can_be_turned_off():
    pool, heavy = busy_pool(AT_ONCE, "NEGOTIATOR_CONSIDER_PREEMPTION = false", Rank="TARGET.Mine")
    pool.submit("light", 1, Mine="1")
    pool.run(30)
    assert heavy.evicted == []


def test_retirement_time_protects_a_job():
    pool, heavy = busy_pool(AT_ONCE, retirement=60)
    pool.submit("light", 1)
    pool.run(100)
    assert heavy.evicted == [60]


def staggered(*config):
    pool = SimulatedPool(AT_ONCE, *config)
    pool.add_machine(4)
    pool.add_machine(4)
    pool.edit("factor", "heavy", 1e6)
    for _ in range(8):
        pool.submit("heavy", 1)
        pool.run(100)
    return pool, list(pool.jobs.values())


def test_a_large_job_takes_several_slots_of_the_machine_with_least_to_lose():
    pool, heavy = staggered()
    large = pool.submit("light", 1, cpus=2)
    pool.run(5)
    assert large.running == 1
    assert [jobs.evicted for jobs in heavy] == [[], [], [], [], [], [305], [], [105]]


def test_preemption_rank_overrules_the_waste():
    pool, heavy = staggered("PREEMPTION_RANK = TotalJobRunTime")
    pool.submit("light", 1)
    pool.run(5)
    assert [jobs.evicted for jobs in heavy] == [[805]] + [[]] * 7


def test_a_machines_rank_preempts_whatever_the_priorities_and_protects_its_favourites():
    pool, heavy = busy_pool(AT_ONCE, Rank="TARGET.Mine =?= true")
    pool.edit("factor", "owner", 1e9)
    owner = pool.submit("owner", 3, Mine="true")
    pool.run(60)
    assert (owner.running, owner.evicted, len(heavy.evicted)) == (3, [], 3)


def test_a_static_slot_is_preempted_whole():
    pool, heavy = busy_pool(AT_ONCE, static=True)
    light = pool.submit("light", 1)
    pool.run(5)
    assert (heavy.running, light.running) == (0, 1)


def test_the_victim_is_one_that_holds_what_is_lacking():
    pool = SimulatedPool(AT_ONCE)
    pool.add_machine(4, 4096)
    pool.edit("factor", "heavy", 1e6)
    fat = pool.submit("heavy", 1, memory=3072)
    pool.run(100)
    thin = pool.submit("heavy", 3)
    pool.run(100)
    pool.submit("light", 1, memory=2048)
    pool.run(5)
    assert (len(fat.evicted), thin.evicted) == (1, [])


def test_a_job_that_is_choosy_about_its_gpu_can_preempt_the_one_that_holds_it():
    pool = SimulatedPool(AT_ONCE)
    device = {"GPUs_a": '[Id = "a"; Capability = 8]', "AvailableGPUs": "{}"}
    machine = pool.add_machine(4, more={"GPUs": 1}, **device)
    pool.edit("factor", "heavy", 1e6)
    holder = pool.submit("heavy", 1, RequestGPUs="1")
    pool.run()
    machine.running[1].slot["AssignedGPUs"] = '"a"'
    pool.restart_negotiator()
    for capability, evictions in ((9, 0), (7, 1)):
        pool.submit("light", 1, RequestGPUs="1", RequireGPUs=f"Capability > {capability}")
        assert len(pool.negotiation.plan_reservations(pool.now)) == evictions
    assert holder.running == 1


def test_no_job_is_evicted_for_one_that_could_not_start():
    pool, heavy = busy_pool(AT_ONCE, "LIC_LIMIT = 0")
    pool.submit("light", 1, ConcurrencyLimits='"lic"')
    pool.submit("light", 1, Requirements="false")
    pool.submit("light", 1, cpus=5)
    pool.run(60)
    assert heavy.evicted == []


def test_a_group_wins_back_its_quota():
    groups = ["GROUP_NAMES = a, b", "GROUP_QUOTA_a = 2", "GROUP_QUOTA_b = 2"]
    pool = SimulatedPool(*groups, "GROUP_ACCEPT_SURPLUS = true", interval=600)
    pool.add_machine(4)
    pool.edit("factor", "b.bob", 1e6)
    borrower = pool.submit("a.ann", 99)
    pool.run()
    lender = pool.submit("b.bob", 99)
    pool.run(3 * HOUR)
    assert (borrower.running, lender.running) == (2, 2)


def stream(*config):
    pool = SimulatedPool(*config)
    pool.add_machine(4)
    lengths = iter([7, 11, 13, 17] + [19.5] * 999)
    small = pool.submit("ann", 900, seconds=lambda: next(lengths))
    pool.run()
    return pool, small


def test_a_stream_of_small_jobs_does_not_starve_a_large_one():
    for user, priority in (("bob", "0"), ("ann", "1")):
        pool, small = stream()
        large = pool.submit(user, 1, cpus=4, seconds=1, JobPrio=priority)
        pool.run(90)
        assert (large.started, small.running, small.evicted) == (1, 4, [])


def test_without_reservations_it_would():
    pool, _ = stream("MAX_RESERVED_FRACTION = 0")
    large = pool.submit("bob", 1, cpus=4)
    pool.run(300)
    assert large.started == 0


def test_no_machine_is_kept_for_a_job_that_it_could_never_run_or_that_has_gone():
    pool, small = stream()
    pool.submit("bob", 1, cpus=5)
    pool.submit("bob", 1, cpus=4, Requirements="false")
    pool.run(100)
    assert small.running == 4
    large = pool.submit("bob", 1, cpus=4)
    while small.running == 4:
        pool.run(1)
    large.waiting = 0
    pool.announce(large)
    pool.run()
    assert small.running == 4


def kept_machines(pool):
    return [each.machine.name for each in pool.negotiation.pool.reservations]


def test_the_machine_that_is_kept_is_the_one_where_the_least_part_must_end():
    pool = SimulatedPool()
    for cores in (4, 16, 8):
        pool.add_machine(cores)
    lengths = iter([5] * 3 + [math.inf] * 25 + [5] + [math.inf] * 99)
    pool.submit("ann", 99, seconds=lambda: next(lengths))
    pool.run()
    pool.submit("bob", 1, cpus=4)
    pool.run(30)
    assert kept_machines(pool) == ["m1"]


def test_a_machine_is_kept_for_a_nice_job_only_until_an_ordinary_one_wants_it():
    pool = SimulatedPool()
    pool.add_machine(4)
    lengths = iter([math.inf] + [3] * 999)
    pool.submit("nice-user.ann", 900, seconds=lambda: next(lengths))
    pool.run()
    pool.submit("nice-user.bob", 1, cpus=4)
    pool.run(60)
    assert kept_machines(pool) == ["m0"]
    ordinary = pool.submit("cy", 3)
    pool.run(10)
    assert ordinary.running == 3


def crowded_pool(interval):
    pool = SimulatedPool(interval=interval)
    for _ in range(100):
        pool.add_machine(2)
    pool.edit("prio", "heavy", 200)
    pool.submit("heavy", 999)
    pool.run(2 * HOUR)
    return pool


def test_one_interval_makes_room_on_as_many_machines_as_are_due():
    pool = crowded_pool(interval=HOUR)
    light = pool.submit("light", 40, cpus=2)
    pool.run(HOUR)
    assert light.running == 40


def test_a_newcomer_does_not_clear_the_pool_with_a_priority_that_will_not_last():
    pool = crowded_pool(interval=HOUR)
    light = pool.submit("light", 999)
    pool.run(HOUR)
    assert 100 < light.running < 190


@pytest.mark.timeout(900)  # all CPU, so a crowded host stretches it
@pytest.mark.slow
def test_a_campus_pool_is_shared_fairly_and_kept_busy():
    outcome = simulate(machines=100)
    assert outcome.busy > 0.95
    assert all(0.95 < share < 1.05 for share in outcome.shares.values()), outcome.shares
