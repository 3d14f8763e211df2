import pytest

from kuntur.scheduler.schedd.attempts.leases import awaits_order, reconcile
from kuntur.scheduler.schedd.jobs import Attempt, AttemptState
from kuntur.shared.collector.machines import Heartbeat, HeldAttempts

HEARTBEAT = Heartbeat(
    "new", 9, 1, [], {"s": HeldAttempts(5, [4]), "other": HeldAttempts(99, [5, 6])}
)


@pytest.mark.parametrize(
    ("number", "incarnation", "state", "finding"),
    [
        (4, "new", AttemptState.RUNNING, "held"),
        (4, "old", AttemptState.RUNNING, "held"),
        (5, "new", AttemptState.OFFERED, "missing"),
        (6, "new", AttemptState.OFFERED, "unseen"),
        (6, "old", AttemptState.OFFERED, "missing"),
        (3, "old", AttemptState.COMMITTING, None),
    ],
)
def test_an_attempt_is_missing_only_when_it_can_never_start(number, incarnation, state, finding):
    findings = reconcile([Attempt(number, "m", incarnation, "slot1@m", state)], HEARTBEAT, "s")
    found = {name: numbers for name, numbers in findings._asdict().items() if numbers}
    assert found == ({finding: [number]} if finding else {})


@pytest.mark.parametrize(("desired", "repeated"), [("run", False), ("suspend", True)])
def test_a_machines_own_suspension_is_neither_fought_nor_taken_for_the_users(desired, repeated):
    facts = {"desired_state": desired, "phase": "suspended", "by_policy": True}
    assert awaits_order(Attempt(1, "m", "i", "s", AttemptState.RUNNING, **facts)) == repeated
