"""The attempt's state machine alone, in any order of events, and in the races that matter most."""

import random

import pytest

from kuntur.shared.agent.types import JobExit
from kuntur.shared.attempt.records import KILLED, LEASE_EXPIRED, VACATED, StopReason, failure
from kuntur.shared.attempt.state_machine import (
    INTERRUPTIBLE,
    Adopted,
    AttemptPlan,
    AttemptStatus,
    ImageStageDone,
    Inspected,
    JobExited,
    Kill,
    LeaseExpired,
    LimitExceeded,
    PolicySuspension,
    ResultConfirmed,
    Spawned,
    StageDone,
    StageFailed,
    Vacate,
    VacateTimeUp,
    step,
)
from kuntur.shared.protocol.orders import Order
from kuntur.shared.protocol.reports import Hold

PREEMPTED = StopReason("evicted", "PREEMPT")
WANT_HOLD = failure("WANT_HOLD", Hold(21, 0, "WANT_HOLD"))
OVER_LIMIT = failure("too much memory", Hold(34, 102, "too much memory"))
ERROR = failure("an error", None)
SUCCESS, BY_SIGNAL = JobExit(code=0), JobExit(signal=9)
AT_ANY_MOMENT = [
    *(Order(1, desired) for desired in ("run", "run", "suspend", "suspend", "vacate", "kill")),
    Order(1, "vacate", signal=10, is_removed=True),
    Vacate(PREEMPTED),
    Vacate(WANT_HOLD),
    Kill(ERROR),
    LimitExceeded(OVER_LIMIT),
    LimitExceeded(None),
    PolicySuspension(True),
    PolicySuspension(False),
    LeaseExpired(),
    ResultConfirmed(),
]
ON_THE_PROCESS = {"signal_job", "kill_job", "suspend_job", "continue_job", "freeze_cgroup"}
DUMPS = ("dumping", "last_dump")


class World:
    """Plays the runner, the agent and the disk, and checks each step against what they know."""

    def __init__(self, **plan):
        self.state = AttemptStatus(AttemptPlan(**plan))
        self.stages, self.results = [], []
        self.has_process = self.has_side_tasks = self.has_timer = self.is_confirmed = False
        self.is_stopped = self.is_killed = self.is_signalled = False
        self.saved_reason = self.last_exit = None

    def feed(self, *events):
        """Return the instructions of the last event."""
        for event in events:
            before = self.state
            self.state, instructions = step(before, event)
            self._note(event)
            for instruction in instructions:
                self._carry_out(instruction)
            if self.state.stage != before.stage or isinstance(event, StageDone):
                self._check_new_stage(event)
            self._check_step(before, event, instructions)
        return instructions

    def _note(self, event):
        if isinstance(event, Spawned | Adopted):
            self.has_process, self.last_exit = True, None
            self.is_stopped = self.is_killed = self.is_signalled = False
        if isinstance(event, Adopted):
            self.is_stopped = event.is_suspended
            self.saved_reason = event.saved_reason or self.saved_reason
        elif isinstance(event, JobExited):
            self.has_process, self.last_exit = False, event.exit
        elif isinstance(event, ResultConfirmed):
            self.is_confirmed = True
        elif isinstance(event, VacateTimeUp):
            self.has_timer = False
        if self.stages[-1:] == ["reaping"] and self.state.stage != "reaping":
            self.has_process = False

    def _carry_out(self, instruction):
        assert self.has_process or instruction not in ON_THE_PROCESS
        match instruction:
            case "suspend_job" | "continue_job":
                self.is_stopped = instruction == "suspend_job"
            case "signal_job":
                self.is_stopped, self.is_signalled = False, True
            case "kill_job":
                self.is_killed = True
            case "start_vacate_timer" | "cancel_vacate_timer":
                self.has_timer = instruction == "start_vacate_timer"
            case "start_side_tasks" | "stop_side_tasks":
                assert self.has_side_tasks == (instruction == "stop_side_tasks")
                self.has_side_tasks = not self.has_side_tasks
            case "save_reason" | "forget_reason":
                self.saved_reason = self.state.reason if instruction == "save_reason" else None
            case "interrupt_stage":
                assert self.state.stage in INTERRUPTIBLE
            case "report_result":
                assert not (self.has_process or self.has_side_tasks or self.has_timer)
                self.results.append(self.state.reason)

    def _check_new_stage(self, event):
        state = self.state
        assert isinstance(
            event, StageDone | StageFailed | Adopted | Spawned | JobExited | Inspected
        )
        self.stages.append(state.stage)
        if state.stage in ("preparing", "spawning", "checkpointing", "resetting"):
            assert not (state.reason or self.has_process or self.is_confirmed)
        elif state.stage == "output":
            assert state.plan.sends_outputs and state.stop != "kill" and not self.has_process
            assert state.exit is self.last_exit and not state.exit.lost
            assert not state.exit.lease_expired and self.stages.count("output") == 1
        elif state.stage == "concluding" and not state.reason:  # the job counts as completed
            assert state.exit is self.last_exit is not None and not state.wants_restart
            assert ("output" in self.stages) == state.plan.sends_outputs
            assert not (self.is_signalled or self.saved_reason)
        elif state.stage == "cleaning":
            assert self.is_confirmed and len(self.results) == 1

    def _check_step(self, before, event, instructions):
        state = self.state
        if before.is_concluded:
            assert (state.reason, state.exit) == (before.reason, before.exit)
            assert set(instructions) <= {"report_result", "end_wait"}
        if before.reason and state.reason != before.reason and not isinstance(event, Adopted):
            assert before.reason == OVER_LIMIT and before.exit.code is not None
        assert state.stop == "kill" or before.stop != "kill"
        assert self.saved_reason == (state.reason if state.stop else None)
        assert state.image_stage == "off" or state.stage == "running"
        if before.image_stage == state.image_stage in DUMPS:
            assert "continue_job" not in instructions and "freeze_cgroup" not in instructions
        if state.stage in INTERRUPTIBLE and state.stop == "kill" != before.stop:
            assert "interrupt_stage" in instructions
        if state.stage != "running":
            return
        if state.is_killed:
            assert self.is_killed
        elif state.reason:  # it has been asked to leave, and will not be left waiting
            assert self.has_timer
            assert (
                self.is_signalled or self.is_killed or state.image_stage in (*DUMPS, "recovering")
            )
        else:
            is_wanted = state.suspended_by_schedd or state.suspended_by_policy
            assert state.phase == ("suspended" if is_wanted else "running")
            assert self.is_stopped == is_wanted or state.image_stage in ("dumping", "recovering")


def end_of_stage(state, rng):
    """An event with which the current stage's work may end."""
    if not state.is_concluded and rng.random() < 0.04:
        return StageFailed(ERROR)
    match state.stage:
        case "new" if rng.random() < 0.25:
            return Adopted(rng.choice([None, None, PREEMPTED]), rng.random() < 0.3)
        case "spawning":
            return rng.choices([Spawned(), StageDone(), StageDone(LEASE_EXPIRED)], [10, 1, 1])[0]
        case "running":
            odd = [JobExit(lost=True), JobExit(signal=9, lease_expired=True), BY_SIGNAL]
            job_exit = rng.choice([SUCCESS] * 5 + odd)
            return JobExited(job_exit, wants_restart=job_exit is SUCCESS and rng.random() < 0.4)
        case "inspecting":
            odd = [Inspected(OVER_LIMIT), Inspected(None, ERROR), Inspected(restore_failure="bad")]
            return rng.choice([Inspected()] * 5 + odd)
        case "checkpointing":
            return StageDone(ERROR if rng.random() < 0.1 else None)
        case "unconfirmed" if not state.is_confirmed:
            return ResultConfirmed()
    return StageDone()


@pytest.mark.slow
def test_any_order_of_events_ends_with_one_result():
    seen = set()
    for seed in range(4000):
        rng = random.Random(seed)
        world = World(**{name: rng.random() < 0.6 for name in AttemptPlan.__struct_fields__})
        noise = rng.choice([0.05, 0.2, 0.5])
        for _ in range(500):
            state = world.state
            if state.stage == "done":
                break
            if rng.random() < noise:
                event = rng.choice(AT_ANY_MOMENT + [VacateTimeUp()] * 3 * world.has_timer)
            elif state.image_stage != "off" and rng.random() < 0.8:
                has_image = state.image_stage in DUMPS and rng.random() < 0.6
                event = ImageStageDone(state.image_stage, has_image)
            else:
                event = end_of_stage(state, rng)
            world.feed(event)
            seen |= {world.state.stage, world.state.image_stage}
        assert world.state.stage == "done" and len(world.results) == 1, seed
    assert seen >= {*INTERRUPTIBLE, *DUMPS, "reaping", "recovering", "sending", "unconfirmed"}


def running(**plan):
    world = World(sends_outputs=True, **plan)
    world.feed(StageDone(), Spawned())
    return world


def test_an_ordinary_job():
    world = running()
    world.feed(JobExited(SUCCESS), Inspected(), StageDone(), StageDone(), StageDone())
    assert world.results == [None]
    assert world.feed(ResultConfirmed()) == ["end_wait"]
    world.feed(StageDone(), StageDone())
    assert " ".join(world.stages) == (
        "spawning running inspecting output concluding releasing unconfirmed cleaning done"
    )


@pytest.mark.parametrize(
    ("desired", "instruction"),
    [("kill", "kill_job"), ("vacate", "signal_job"), ("suspend", "suspend_job")],
)
def test_an_order_that_comes_during_the_spawn_reaches_the_new_process(desired, instruction):
    assert instruction in World().feed(StageDone(), Order(1, desired), Spawned())


@pytest.mark.parametrize(
    ("events", "job_exit", "reason", "stage"),
    [
        ([LimitExceeded(OVER_LIMIT)], BY_SIGNAL, OVER_LIMIT, "output"),
        ([LimitExceeded(OVER_LIMIT)], SUCCESS, None, "output"),
        ([LimitExceeded(OVER_LIMIT), Order(1, "kill")], SUCCESS, OVER_LIMIT, "concluding"),
        ([Vacate(WANT_HOLD), LimitExceeded(OVER_LIMIT)], SUCCESS, WANT_HOLD, "output"),
        ([Order(1, "vacate")], SUCCESS, VACATED, "output"),
        ([Order(1, "vacate"), VacateTimeUp()], BY_SIGNAL, VACATED, "concluding"),
        ([ResultConfirmed()], BY_SIGNAL, KILLED, "concluding"),
        ([LeaseExpired()], SUCCESS, None, "output"),
        ([], JobExit(signal=9, lease_expired=True), LEASE_EXPIRED, "concluding"),
    ],
)
def test_what_an_exit_means_after_a_stop(events, job_exit, reason, stage):
    world = running()
    world.feed(*events, JobExited(job_exit), Inspected())
    assert (world.state.reason, world.state.stage) == (reason, stage)


def test_a_vacate_lets_a_checkpoint_be_sent_and_then_keeps_the_job_from_restarting():
    world = running()
    world.feed(JobExited(JobExit(code=85), wants_restart=True), Inspected())
    assert "interrupt_stage" not in world.feed(Vacate(PREEMPTED))
    assert world.has_timer
    world.feed(StageDone())
    assert world.state.stage == "output" and world.state.may_checkpoint


def test_an_evicted_standard_job_is_saved_and_killed_but_a_removed_one_is_signalled():
    world = running(saves_images=True)
    assert "signal_job" not in world.feed(Vacate(PREEMPTED), ImageStageDone("waiting"))
    assert world.feed(ImageStageDone("last_dump", has_image=True)) == ["kill_job"]
    assert world.state.may_checkpoint
    assert "signal_job" in running(saves_images=True).feed(Order(1, "vacate", is_removed=True))


def test_a_standard_job_that_cannot_be_saved_is_continued_and_signalled():
    world = running(saves_images=True)
    instructions = world.feed(Vacate(PREEMPTED), ImageStageDone("last_dump"))
    assert instructions == ["suspend_job", "continue_job", "signal_job"]


def test_an_adopted_job_that_was_being_evicted_does_not_count_as_completed():
    world = World()
    world.feed(Adopted(PREEMPTED, is_suspended=False), JobExited(SUCCESS), Inspected(), StageDone())
    assert world.results == [PREEMPTED]
