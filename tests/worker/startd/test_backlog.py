import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd
from kuntur.worker.startd.backlog import MachineBacklogs, MatchedJob


def matched(attempt, time=0.0, name="g"):
    return MatchedJob("s", attempt, name, ClassAd(), 0.0, time)


def after_runs(seconds, count=100, succeeded=True):
    """A backlog whose one slot has run so many jobs, and holds attempt 1000 from time 0."""
    backlog = MachineBacklogs()
    backlog.jobs_per_slot, backlog.longest_wait = 32, 1.0
    for attempt in range(count):
        backlog.note_start(matched(attempt), "slot1@m", -seconds)
        backlog.note_end("s", attempt, 0.0, succeeded=succeeded)
        backlog.leave("s", attempt)
    backlog.note_start(matched(1000), "slot1@m", 0.0)
    return backlog


def successor_of(backlog, attempt, fits=lambda _: True, now=0.0):
    return backlog.take_successor("s", attempt, fits, now)


def size(backlog, now=0.0):
    return sum(request.size for request in backlog.requests(now))


@pytest.mark.parametrize(("seconds", "expected"), [(0.001, 32), (0.0625, 4), (0.3, 0)])
def test_a_backlog_is_sized_to_last_a_quarter_of_the_longest_wait(seconds, expected):
    assert size(after_runs(seconds)) == expected


def test_it_starts_small_and_a_machine_that_fails_jobs_draws_none():
    assert size(after_runs(0.001, count=1)) == 4
    assert size(after_runs(0.001, succeeded=False)) == 0


def test_jobs_go_back_and_no_more_are_wanted_once_the_job_ahead_proves_long():
    backlog = after_runs(0.001)
    assert backlog.add(matched(1001, 0.1)) and backlog.add(matched(1002, 0.2))
    assert (backlog.next_expiry(), list(backlog.expire(1.0))) == (1.1, [])
    assert [each.attempt for each in backlog.expire(1.1)] == [1001, 1002]
    assert (size(backlog, 1.1), backlog.next_expiry()) == (0, None)


def test_a_slot_passes_only_to_a_job_of_the_same_group():
    backlog = after_runs(0.001)
    backlog.note_start(matched(1001, name="other"), "slot1@m", 0.0)
    backlog.add(matched(1002))
    assert successor_of(backlog, 1001) is None
    assert successor_of(backlog, 1000).attempt == 1002


def test_smaller_jobs_overtake_one_that_does_not_fit_but_not_for_long():
    backlog = after_runs(0.001)
    for attempt in (1001, 1002, 1003):
        backlog.add(matched(attempt))

    def is_small(job):
        return job.attempt != 1001

    assert successor_of(backlog, 1000, is_small, now=0.4).attempt == 1002
    assert successor_of(backlog, 1000, is_small, now=0.6) is None
    assert successor_of(backlog, 1000, now=0.7).attempt == 1001


def test_slots_whose_jobs_have_proved_long_do_not_add_to_the_size():
    backlog = after_runs(0.001)
    backlog.note_start(matched(1001), "slot1@m", 60.0)
    assert size(backlog, 60.0) == 32


def test_a_refill_that_finds_the_slots_just_freed_waits_for_the_next_match():
    backlog = after_runs(0.001)
    backlog.leave("s", 1000)
    assert backlog.add(matched(1001)) and size(backlog) == 32
    backlog.note_start(matched(1002), "slot1@m", 0.0)
    assert successor_of(backlog, 1002).attempt == 1001


def test_a_job_goes_back_if_that_match_never_comes():
    backlog = after_runs(0.001)
    backlog.longest_wait = 3600
    backlog.leave("s", 1000)
    backlog.add(matched(1001))
    assert [each.attempt for each in backlog.expire(6.0)] == [1001]
    assert not backlog.add(matched(1002))


STEPS = ("begin", "add", "end", "leave", "withdraw", "recall", "expire")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.sampled_from("ab"), st.integers(0, 9))))
def test_each_job_leaves_once_and_none_waits_too_long(steps):
    backlog = MachineBacklogs()
    backlog.jobs_per_slot, backlog.longest_wait = 32, 1.0
    holders, waiting, now = {}, {}, 0.0

    def leave(jobs):
        for each in filter(None, jobs):
            del waiting[each.attempt]

    for attempt, (step, name, choice) in enumerate(steps):
        now += 0.2
        holder = list(holders)[choice % len(holders)] if holders else -1
        if step == "begin":
            backlog.note_start(matched(attempt, now, name), "slot1@m", now)
            holders[attempt] = name
        elif step == "add" and backlog.add(matched(attempt, now, name)):
            waiting[attempt] = name, now
        elif step in ("end", "leave"):
            backlog.note_end("s", holder, now, succeeded=True)
            if step == "end" and (successor := successor_of(backlog, holder)):
                assert successor.backlog_name == holders[holder]
                leave([successor])
                backlog.note_start(successor, "slot1@m", now)
                holders[successor.attempt] = successor.backlog_name
            leave(backlog.leave("s", holder))
            holders.pop(holder, None)
        elif step == "withdraw":
            leave([backlog.withdraw("s", attempt - choice)])
        elif step == "recall":
            leave(backlog.recall(("s", name)))
        elif step == "expire":
            leave(backlog.expire(now))
            assert all(now < since + 1.0 for _, since in waiting.values())
        assert sum(each.waiting for each in backlog.requests(now)) == len(waiting)
