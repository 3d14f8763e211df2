"""A gang's attempt under every order of reports and orders."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.jobs import Attempt, AttemptState
from kuntur.scheduler.schedd.lifecycle import gang_nodes
from kuntur.scheduler.schedd.lifecycle.events import (
    AttemptFinished,
    AttemptLost,
    AttemptProgressed,
    OutputsReceived,
)
from kuntur.scheduler.schedd.lifecycle.gang_nodes import GangNodeState
from kuntur.shared.protocol.orders import Order
from kuntur.shared.protocol.reports import Ended, Exit, Hold, NodeContact, Progress, Start, Usage

START = Start(0, "slot1_1@m", "/scratch", {"Cpus": 2, "Memory": 128})
USAGE = Usage(seconds=5, user_cpu=1, peak_memory_kib=100)
EXITED = Ended(0, "exited", start=START, exit=Exit(0), usage=USAGE)
NEWS = {
    "ready": AttemptProgressed(
        Progress(0, "input", None, Usage(), contact=NodeContact("127.0.0.1", 1, 2))
    ),
    "running": AttemptProgressed(Progress(0, "running", START, USAGE)),
    "received": OutputsReceived(EXITED, (("/a", "/b"),)),
    "exited": AttemptFinished(EXITED, 3),
    "evicted": AttemptFinished(Ended(0, "evicted", "the owner is back"), 3),
    "refused": AttemptFinished(Ended(0, "refused", "full"), 3),
    "failed": AttemptFinished(Ended(0, "failed", hold=Hold(13, 2, "no input")), 3),
    "lost": AttemptLost("silent"),
}
STOPS = ("vacate", "kill")


class Gang:
    def __init__(self, size):
        attempts = [Attempt(n, "m", "i", "slot1@m", AttemptState.OFFERED) for n in range(size)]
        self.nodes = [GangNodeState(0, "slot1@m", attempt) for attempt in attempts]

    def hear(self, number, news, desired="run", is_leader_done=False):
        self.nodes[number] = (
            gang_nodes.advance(self.nodes[number], NEWS[news]) or self.nodes[number]
        )
        changed = gang_nodes.pass_down_order(
            self.nodes, Order(9, desired), is_leader_done=is_leader_done
        )
        self.nodes = [changed.get(n, node) for n, node in enumerate(self.nodes)]

    def ending(self, for_all=False):
        return gang_nodes.combined_result(self.nodes, 0, 9, for_all=for_all)


steps = st.tuples(
    st.integers(0, 2),
    st.sampled_from([*NEWS, *["ready", "running", "exited"] * 3]),
    st.sampled_from([*["run"] * 12, "suspend", *STOPS]),
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(steps, max_size=20), st.booleans())
def test_a_gang_starts_and_ends_as_one(steps, for_all):
    gang, ready, is_spoilt = Gang(3), set(), False
    for number, news, desired in [*steps, *((n, "exited", "run") for n in range(3))]:
        before = list(gang.nodes)
        was_live = before[number].attempt is not None
        gang.hear(number, news, desired)
        ready |= {number} if news == "ready" else set()
        result = gang.nodes[number].result
        is_spoilt |= bool(was_live and result and result.outcome != "exited")
        live = [node.attempt for node in gang.nodes if node.attempt]

        if gang_nodes.contacts_if_ready(gang.nodes):
            assert ready == {0, 1, 2}
            assert not is_spoilt
        if desired in STOPS or any(
            n.result and not n.was_stopped and not n.result.exit for n in gang.nodes
        ):
            assert all(a.desired_state in STOPS or a.state is AttemptState.COMMITTING for a in live)
        for old, new in zip(before, gang.nodes, strict=True):
            assert old.result is None or new == old
            if old.attempt and new.attempt and old.attempt.desired_state in STOPS:
                assert new.attempt.desired_state in (old.attempt.desired_state, "kill")
        assert (gang.ending(for_all) is None) == bool(live)
    if for_all:
        assert (gang.ending(for_all).outcome == "exited") == (not is_spoilt)


def test_an_exit_that_follows_the_loss_of_a_node_is_no_result():
    gang = Gang(2)
    gang.hear(1, "lost")
    gang.hear(0, "exited")
    assert (gang.ending().outcome, gang.ending().reason) == ("evicted", "Node 1: silent")


def test_nodes_that_are_dismissed_do_not_spoil_the_result():
    gang = Gang(2)
    gang.hear(0, "exited", is_leader_done=True)
    assert gang.nodes[1].attempt.desired_state == "vacate"
    gang.hear(1, "evicted")
    assert gang.ending().exit == Exit(0)


def test_a_reason_to_hold_outweighs_the_evictions_that_it_causes():
    gang = Gang(2)
    gang.hear(0, "refused")
    gang.hear(1, "failed")
    assert gang.ending().hold == Hold(13, 2, "Node 1: no input")


def test_cores_and_time_add_up_but_memory_is_one_nodes():
    gang = Gang(3)
    for number in range(3):
        assert gang_nodes.combined_progress(gang.nodes, 0, 9) is None
        gang.hear(number, "running")
    report = gang_nodes.combined_progress(gang.nodes, 0, 9)
    assert report.start.provisioned == {"Cpus": 6, "Memory": 128}
    assert (report.usage.user_cpu, report.usage.peak_memory_kib) == (3, 100)
