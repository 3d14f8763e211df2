"""When allocations are asked for and given back."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.deploy.borrowed.batch.planner import (
    BLOCKED_SECONDS,
    STEADY_SECONDS,
    AllocationCounts,
    AllocationPlanner,
    IdleJobs,
    allocations_needed,
)

rooms = st.dictionaries(st.sampled_from("abc"), st.integers(1, 8))
idle_jobs = st.builds(IdleJobs, st.integers(1, 60), st.integers(0, 8), rooms, st.just(1))
demands = st.dictionaries(st.sampled_from("xyz"), idle_jobs)
limits = st.integers(1, 6)
seeded = settings(derandomize=True, deadline=None)


@seeded
@given(idle_jobs, limits)
def test_one_kind_of_job_needs_what_free_slots_do_not_hold(jobs, limit):
    left = max(0, jobs.waiting - sum(jobs.room.values()))
    expected = min(limit, math.ceil(left / jobs.per_allocation)) if jobs.per_allocation else 0
    assert allocations_needed([jobs], limit) == expected


def test_kinds_of_job_share_allocations_and_free_slots():
    assert allocations_needed([IdleJobs(1, 4, {})] * 4, 9) == 1
    assert allocations_needed([IdleJobs(2, 2, {"a": 2}), IdleJobs(4, 4, {"a": 4})], 9) == 1


def test_a_gang_too_large_for_all_allocations_asks_for_none():
    assert allocations_needed([IdleJobs(8, 4, {}, together=8)], 2) == 2
    assert allocations_needed([IdleJobs(9, 4, {}, together=9)], 2) == 0


@seeded
@given(limits, st.lists(st.tuples(demands, st.sampled_from(["", "start", "join", "end"]))))
def test_the_limit_holds_and_pending_allocations_go_with_the_demand(limit, steps):
    planner, (pending, starting, joined) = AllocationPlanner(limit, 0), (0, 0, 0)
    quiet = [({}, "")] * (STEADY_SECONDS + 1)
    for now, (demand, event) in enumerate([*steps, *quiet], 1):
        if event == "start" and pending:
            pending, starting = pending - 1, starting + 1
        elif event == "join" and starting:
            starting, joined = starting - 1, joined + 1
        elif event == "end" and joined:
            joined -= 1
        held = AllocationCounts(pending, starting, joined)
        change = planner.decide(demand, held, bool(joined), 3 * now)
        pending += change
        assert pending >= 0
        assert pending + starting + joined <= limit
        if change > 0:
            assert pending + starting <= allocations_needed(demand.values(), limit)
    assert pending == 0


def decisions(demand, held, seconds, planner, begin=0):
    return [planner.decide(demand, held, bool(held.joined), begin + n) for n in range(seconds)]


def test_an_empty_pool_asks_at_once_but_jobs_that_may_have_started_must_be_seen_to_wait():
    planner, demand = AllocationPlanner(5, 0), {"x": IdleJobs(4, 4, {})}
    assert decisions(demand, AllocationCounts(0, 0, 0), 1, planner) == [1]
    assert not any(decisions(demand, AllocationCounts(0, 1, 0), 30, planner, 1))
    later = decisions(demand, AllocationCounts(0, 0, 1), STEADY_SECONDS + 1, planner, 31)
    assert later == [0] * STEADY_SECONDS + [1]


def test_a_restart_does_not_cancel_before_the_schedd_has_spoken():
    changes = decisions({}, AllocationCounts(2, 0, 0), STEADY_SECONDS + 1, AllocationPlanner(5, 0))
    assert changes == [0] * STEADY_SECONDS + [-2]


def test_jobs_that_leave_free_slots_unused_get_no_more():
    demand, planner = {"x": IdleJobs(100, 4, {"a": 2})}, AllocationPlanner(5, 0)
    seconds = BLOCKED_SECONDS + STEADY_SECONDS + 1
    assert decisions(demand, AllocationCounts(4, 0, 1), seconds, planner)[-1] == -4
