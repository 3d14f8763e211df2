from kuntur.shared.collector.machines import HeldAttempts
from kuntur.worker.startd.heartbeats import HeartbeatState


def test_a_number_is_open_once_and_marks_are_by_schedd():
    state = HeartbeatState("first")
    assert [state.raise_mark("a", number) for number in (5, 5, 4, 6)] == [True, False, False, True]
    assert state.raise_mark("b", 1)


def test_the_mark_outlives_the_attempts():
    state = HeartbeatState("first")
    state.hold("a", 7)
    state.hold("a", 3)
    assert state.held_attempts() == {"a": HeldAttempts(7, [3, 7])}
    state.release("a", 7)
    state.release("a", 3)
    assert state.held_attempts() == {"a": HeldAttempts(7, [])}


def test_only_this_incarnations_recent_beats_are_known():
    state = HeartbeatState("first")
    beats = [state.next_beat(float(now)) for now in range(30_000)]
    assert state.sent_at("first", beats[-2]) == 29_998
    assert state.sent_at("other", beats[-2]) is None
    assert state.sent_at("first", beats[-1] + 1) is None
    assert state.sent_at("first", beats[0]) is None
