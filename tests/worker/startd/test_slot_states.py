"""The state machine alone, with the policy's answers given as a set of true names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.worker.startd.slot_states import (
    OWNER,
    UNCLAIMED,
    UNDISTURBED,
    ClaimStatus,
    PolicyDecision,
    apply_policy,
    claimed_slot_state,
    free_slot_state,
)

NAMES = ["WANT_SUSPEND", "SUSPEND", "CONTINUE", "PREEMPT", "WANT_VACATE", "KILL"]
RUNNING = ClaimStatus("running")
SUSPENDED = PolicyDecision(suspended=True)


def after(decision, status, true, retired=True):
    decision, leaving = apply_policy(decision, status, set(true).__contains__, lambda _: retired)
    return decision, status._replace(leaving=leaving)


@pytest.mark.parametrize(
    ("decision", "status", "true", "retired", "shown"),
    [
        (UNDISTURBED, ClaimStatus("matched"), "", True, "Matched/Idle"),
        (UNDISTURBED, RUNNING, "SUSPEND KILL", True, "Claimed/Busy"),
        (UNDISTURBED, RUNNING, "WANT_SUSPEND SUSPEND PREEMPT", True, "Claimed/Suspended"),
        (UNDISTURBED, RUNNING, "WANT_SUSPEND PREEMPT", True, "Claimed/Busy"),
        (UNDISTURBED, RUNNING, "PREEMPT WANT_VACATE", True, "Preempting/Vacating"),
        (UNDISTURBED, RUNNING, "PREEMPT", True, "Preempting/Killing"),
        (UNDISTURBED, RUNNING, "PREEMPT", False, "Claimed/Retiring"),
        (
            UNDISTURBED,
            ClaimStatus("preparing"),
            "PREEMPT WANT_VACATE",
            False,
            "Preempting/Vacating",
        ),
        (UNDISTURBED, ClaimStatus("finished", drain="fast"), "PREEMPT", True, "Claimed/Retiring"),
        (SUSPENDED, RUNNING, "", True, "Claimed/Suspended"),
        (SUSPENDED, RUNNING, "CONTINUE", True, "Claimed/Busy"),
        (SUSPENDED, RUNNING, "WANT_SUSPEND PREEMPT WANT_VACATE", True, "Preempting/Vacating"),
        (SUSPENDED, RUNNING, "PREEMPT", False, "Claimed/Suspended"),
        (SUSPENDED, RUNNING, "PREEMPT CONTINUE", False, "Claimed/Retiring"),
        (
            SUSPENDED,
            ClaimStatus("running", suspended_by_schedd=True),
            "CONTINUE",
            True,
            "Claimed/Suspended",
        ),
        (
            PolicyDecision(preempted=True),
            RUNNING,
            "WANT_SUSPEND SUSPEND",
            False,
            "Claimed/Suspended",
        ),
        (PolicyDecision(vacated_by_admin=True), RUNNING, "", True, "Preempting/Vacating"),
        (
            UNDISTURBED,
            ClaimStatus("running", leaving="Vacating"),
            "KILL",
            True,
            "Preempting/Killing",
        ),
        (UNDISTURBED, ClaimStatus("running", drain="graceful"), "", False, "Claimed/Retiring"),
        (UNDISTURBED, ClaimStatus("running", drain="graceful"), "", True, "Preempting/Vacating"),
        (UNDISTURBED, ClaimStatus("running", drain="quick"), "", False, "Preempting/Vacating"),
        (UNDISTURBED, ClaimStatus("running", drain="fast"), "", False, "Preempting/Killing"),
    ],
)
def test_transitions(decision, status, true, retired, shown):
    assert "/".join(claimed_slot_state(*after(decision, status, true.split(), retired))) == shown


def test_a_free_slot_follows_is_owner_and_the_drain():
    def go(before, is_owner, draining=False, empty=True):
        return free_slot_state(
            before, lambda _: is_owner, draining=draining, machine_is_empty=empty
        )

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


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(MOMENTS, max_size=12))
def test_promises_hold_in_any_history(moments):
    decision, status = UNDISTURBED, RUNNING
    for true, retired, frozen, drain in moments:
        earlier, before = decision, status._replace(suspended_by_schedd=frozen, drain=drain)
        decision, status = after(earlier, before, true, retired)
        assert SEVERITY[status.leaving] >= SEVERITY[before.leaving]
        assert decision.preempted >= earlier.preempted
        assert decision.preempted == earlier.preempted or "PREEMPT" in true
        if status.leaving and not before.leaving:
            assert drain in ("quick", "fast") or (retired and (decision.preempted or drain))
        if status.leaving == "Killing" != before.leaving:
            assert drain == "fast" or "KILL" in true or "WANT_VACATE" not in true
        if decision.suspended != earlier.suspended:
            assert true >= ({"WANT_SUSPEND", "SUSPEND"} if decision.suspended else {"CONTINUE"})
        if not status.leaving:
            is_suspended = claimed_slot_state(decision, status).activity == "Suspended"
            assert is_suspended == (decision.suspended or frozen)
            assert not (retired and (decision.preempted or drain))
