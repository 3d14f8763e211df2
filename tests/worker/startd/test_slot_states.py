"""The state machine alone, with the policy's answers given as a set of true names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.worker.startd.states import (
    OWNER,
    UNCLAIMED,
    WELCOME,
    Facts,
    Standing,
    occupied,
    step,
    vacant,
)

NAMES = ["WANT_SUSPEND", "SUSPEND", "CONTINUE", "PREEMPT", "WANT_VACATE", "KILL"]
RUNNING = Facts("running")
SUSPENDED = Standing(suspended=True)


def after(standing, facts, true, retired=True):
    standing, leaving = step(standing, facts, set(true).__contains__, lambda _: retired)
    return standing, facts._replace(leaving=leaving)


@pytest.mark.parametrize(
    ("standing", "facts", "true", "retired", "shown"),
    [
        (WELCOME, Facts("matched"), "", True, "Matched/Idle"),
        (WELCOME, RUNNING, "SUSPEND KILL", True, "Claimed/Busy"),
        (WELCOME, RUNNING, "WANT_SUSPEND SUSPEND PREEMPT", True, "Claimed/Suspended"),
        (WELCOME, RUNNING, "WANT_SUSPEND PREEMPT", True, "Claimed/Busy"),
        (WELCOME, RUNNING, "PREEMPT WANT_VACATE", True, "Preempting/Vacating"),
        (WELCOME, RUNNING, "PREEMPT", True, "Preempting/Killing"),
        (WELCOME, RUNNING, "PREEMPT", False, "Claimed/Retiring"),
        (WELCOME, Facts("preparing"), "PREEMPT WANT_VACATE", False, "Preempting/Vacating"),
        (WELCOME, Facts("finished", drain="fast"), "PREEMPT", True, "Claimed/Retiring"),
        (SUSPENDED, RUNNING, "", True, "Claimed/Suspended"),
        (SUSPENDED, RUNNING, "CONTINUE", True, "Claimed/Busy"),
        (SUSPENDED, RUNNING, "WANT_SUSPEND PREEMPT WANT_VACATE", True, "Preempting/Vacating"),
        (SUSPENDED, RUNNING, "PREEMPT", False, "Claimed/Suspended"),
        (SUSPENDED, RUNNING, "PREEMPT CONTINUE", False, "Claimed/Retiring"),
        (SUSPENDED, Facts("running", frozen=True), "CONTINUE", True, "Claimed/Suspended"),
        (Standing(unwanted=True), RUNNING, "WANT_SUSPEND SUSPEND", False, "Claimed/Suspended"),
        (Standing(dismissed=True), RUNNING, "", True, "Preempting/Vacating"),
        (WELCOME, Facts("running", leaving="Vacating"), "KILL", True, "Preempting/Killing"),
        (WELCOME, Facts("running", drain="graceful"), "", False, "Claimed/Retiring"),
        (WELCOME, Facts("running", drain="graceful"), "", True, "Preempting/Vacating"),
        (WELCOME, Facts("running", drain="quick"), "", False, "Preempting/Vacating"),
        (WELCOME, Facts("running", drain="fast"), "", False, "Preempting/Killing"),
    ],
)
def test_transitions(standing, facts, true, retired, shown):
    assert "/".join(occupied(*after(standing, facts, true.split(), retired))) == shown


def test_a_free_slot_follows_is_owner_and_the_drain():
    def go(before, is_owner, draining=False, empty=True):
        return vacant(before, lambda _: is_owner, draining=draining, machine_is_empty=empty)

    assert go(UNCLAIMED, True) == OWNER
    assert go(OWNER, False) == UNCLAIMED
    assert go(OWNER, True, draining=True, empty=False) == ("Drained", "Retiring")
    assert (drained := go(UNCLAIMED, False, draining=True)) == ("Drained", "Idle")
    assert go(drained, False) == OWNER


MOMENTS = st.tuples(
    st.sets(st.sampled_from(NAMES)),
    st.booleans(),  # retired
    st.booleans(),  # frozen
    st.sampled_from([None, None, None, "graceful", "quick", "fast"]),
)
SEVERITY = {"": 0, "Vacating": 1, "Killing": 2}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(MOMENTS, max_size=12))
def test_promises_hold_in_any_history(moments):
    standing, facts = WELCOME, RUNNING
    for true, retired, frozen, drain in moments:
        earlier, before = standing, facts._replace(frozen=frozen, drain=drain)
        standing, facts = after(earlier, before, true, retired)
        assert SEVERITY[facts.leaving] >= SEVERITY[before.leaving]
        assert standing.unwanted >= earlier.unwanted
        assert standing.unwanted == earlier.unwanted or "PREEMPT" in true
        if facts.leaving and not before.leaving:
            assert drain in ("quick", "fast") or (retired and (standing.unwanted or drain))
        if facts.leaving == "Killing" != before.leaving:
            assert drain == "fast" or "KILL" in true or "WANT_VACATE" not in true
        if standing.suspended != earlier.suspended:
            assert true >= ({"WANT_SUSPEND", "SUSPEND"} if standing.suspended else {"CONTINUE"})
        if not facts.leaving:
            is_suspended = occupied(standing, facts).activity == "Suspended"
            assert is_suspended == (standing.suspended or frozen)
            assert not (retired and (standing.unwanted or drain))
