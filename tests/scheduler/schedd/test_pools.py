"""The decisions behind flocking, and behind recovery from a Redis that went back in time."""

import json

import pytest

from kuntur.scheduler.flock import HOME, locate_machine, machine_in
from kuntur.scheduler.schedd.attempts.leases import reconcile
from kuntur.scheduler.schedd.jobs import Attempt, AttemptState
from kuntur.scheduler.schedd.pools import FlockCandidates, to_confirm
from kuntur.scheduler.schedd.queue.autoclusters import Autocluster, AutoclusterKey
from kuntur.shared.collector.machines import Heartbeat, HeldAttempts
from kuntur.shared.collector.schedds import MAX_GUEST_DEMAND_CHARACTERS, parse_demands


def autocluster(**attributes):
    return Autocluster(
        AutoclusterKey(tuple({"ShouldTransferFiles": '"YES"', **attributes}.items()), False)
    )


@pytest.mark.parametrize(("pool", "name"), [(HOME, "m"), ("big", "m"), ("big", "other/m")])
def test_no_pool_can_name_anothers_machine(pool, name):
    assert locate_machine(machine_in(pool, name)) == (pool, name)


def test_jobs_overflow_only_after_waiting_without_a_break():
    candidates, first, successor = FlockCandidates(), autocluster(), autocluster()
    candidates.review([first], 10, now=0)
    candidates.review([first], 10, now=9)
    assert first not in candidates
    candidates.review([first], 10, now=10)
    assert first in candidates and successor not in candidates
    candidates.review([successor], 10, now=11)
    assert candidates.autoclusters == {}


@pytest.mark.parametrize(
    "attributes",
    [{"ShouldTransferFiles": '"NO"'}, {"WantFlocking": "false"}, {"JobUniverse": "12"}],
)
def test_some_jobs_never_overflow(attributes):
    candidates = FlockCandidates()
    candidates.review([autocluster(**attributes)], 0, now=0)
    assert candidates.autoclusters == {}


def test_a_guest_cannot_pass_for_a_local_user_or_group():
    ad = {"user": '"physics.ann@here"', "AccountingGroup": '"physics.ann"'}
    fields = {"priority": 0, "first": [1, 0], "waiting": 1, "version": [1, 1], "expands": False}
    text = json.dumps({"g": {"submitter": "physics.ann@here", "ad": ad, **fields}})
    assert parse_demands("own", text)["g"].submitter == "physics.ann@here"
    assert parse_demands("flock@lab", text)["g"].submitter == "physics_ann@flock.lab"
    for bad in ("{", '{"g": 1}', "[" * 100_000, text + " " * MAX_GUEST_DEMAND_CHARACTERS):
        assert parse_demands("flock@lab", bad) == {}


@pytest.mark.parametrize(
    ("holdings", "confirmed"),
    [
        (None, [9]),
        (HeldAttempts(7, [3, 7]), [7, 9]),
        (HeldAttempts(9, [3, 7]), [7]),
        (HeldAttempts(9, [3]), []),
    ],
)
def test_a_machine_is_clear_once_it_holds_no_orphan_and_would_take_none(holdings, confirmed):
    assert to_confirm(holdings, known={3}, forgotten=9) == confirmed


def test_an_earlier_startds_heartbeat_that_a_failover_brought_back_proves_nothing():
    attempts = [Attempt(5, "m", "present", "slot1@m", AttemptState.RUNNING)]
    heartbeat = Heartbeat("earlier", 40, 1, [], {"s": HeldAttempts(4, [])})
    assert reconcile(attempts, heartbeat, "s", may_be_old=True).missing == []
    assert reconcile(attempts, heartbeat, "s").missing == [5]
