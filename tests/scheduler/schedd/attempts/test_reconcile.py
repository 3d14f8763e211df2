import pytest

from kuntur.scheduler.schedd.job import Attempt, AttemptState
from kuntur.scheduler.schedd.reconcile import is_unheeded, reconcile
from kuntur.shared.collector.machines import Heartbeat, Holdings

HEARTBEAT = Heartbeat("new", 9, 1, [], {"s": Holdings(5, [4]), "other": Holdings(99, [5, 6])})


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


@pytest.mark.parametrize(("wish", "repeated"), [("run", False), ("suspend", True)])
def test_a_machines_own_suspension_is_neither_fought_nor_taken_for_the_users(wish, repeated):
    facts = {"wish": wish, "phase": "suspended", "by_policy": True}
    assert is_unheeded(Attempt(1, "m", "i", "s", AttemptState.RUNNING, **facts)) == repeated
