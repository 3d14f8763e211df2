"""The life of one attempt, as a pure state machine: `step(state, event)`.

Nothing here does I/O or reads a clock. `runner.AttemptRunner` feeds it events, and acts on it in
two ways:

- Each *stage* names one piece of work that takes time, such as sending the outputs. The runner does
  that work and reports its end as an event. Only such an event, or adoption, changes the stage.
- *Instructions* take no time, such as killing the job. The runner carries them out at once.

Other events, such as orders, can come at any moment. docs/internals/attempts.md has a diagram.
"""

from typing import Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace

from ..agent.types import JobExit
from ..protocol.orders import Order
from ..protocol.reports import Phase
from .records import AGENT_DIED, KILLED, LEASE_EXPIRED, VACATED, StopReason

Stage = Literal[
    "new",  # provide the sandbox
    "preparing",  # fetch inputs; wait for the deferral time, and for a gang's other nodes
    "spawning",  # have the agent start the job
    "running",  # wait until all the job's processes are gone
    "reaping",  # the same, after an error in that wait
    "inspecting",  # measure what the job used, and find out what its exit means
    "checkpointing",  # send the checkpoint of a job that exited in order to be started again
    "resetting",  # fetch the inputs again, as the job's checkpoint could not be restored
    "output",  # send the outputs
    "concluding",  # write the result, and put right the files that the job wrote in place
    "releasing",  # give back the cgroup
    "unconfirmed",  # wait until the schedd has stored the result
    "cleaning",  # give back the slot, and remove the sandbox
    "done",
]
# The stages that a stop cuts short. Their work may take any length of time.
INTERRUPTIBLE: frozenset[Stage] = frozenset(["preparing", "checkpointing", "resetting", "output"])
# In these the result is fixed.
_CONCLUDED: frozenset[Stage] = frozenset(
    ["concluding", "releasing", "unconfirmed", "cleaning", "done"]
)

# While a standard universe job runs, a second series of stages saves images of its processes.
ImageStage = Literal[
    "off",
    "recovering",  # wait for a dump that an earlier startd may have begun
    "waiting",  # until the next periodic checkpoint
    "dumping",
    "sending",
    "last_dump",  # of a job that is being evicted; it is sent with the outputs
]
# CRIU stops the job in these, without the agent's knowledge. No order may continue it meanwhile.
_CRIU_HAS_JOB: frozenset[ImageStage] = frozenset(["recovering", "dumping", "last_dump"])

# How hard the attempt has been told to stop, from least to most.
Stop = Literal[
    "",
    "vacate",  # the job gets its KillSig, and time to leave
    "limit",  # it is killed, but its output so far is returned
    "kill",  # it is killed, and nothing is returned
]

Instruction = Literal[
    "signal_job",  # with `AttemptStatus.signal`, or else its KillSig
    "kill_job",
    "suspend_job",
    "continue_job",
    "freeze_cgroup",
    "thaw_cgroup",
    "count_suspension",  # the job's time counts as suspended, or as running, from now on
    "start_vacate_timer",  # unless it runs already; it ends with `VacateTimeUp`
    "cancel_vacate_timer",
    "interrupt_stage",  # the stage's work then ends with `StageDone`
    "interrupt_image_stage",
    "start_side_tasks",  # streaming, and the image stages
    "stop_side_tasks",
    "save_reason",  # so that a restarted startd does not take the job's exit for its result
    "forget_reason",
    "report_start",
    "report_result",
    "end_wait",  # of the stage "unconfirmed"
]


class AttemptPlan(Struct, frozen=True):
    """Which of the optional stages an attempt has."""

    prepares: bool = False
    sends_outputs: bool = False
    saves_images: bool = False


class AttemptStatus(Struct, frozen=True):
    """All that the state machine knows of an attempt."""

    plan: AttemptPlan
    stage: Stage = "new"
    image_stage: ImageStage = "off"
    phase: Phase = "input"  # as it is reported to the schedd
    stop: Stop = ""
    # The first reason to stop is the one that is reported. An error gives one without a `stop`.
    reason: StopReason | None = None
    is_reason_provisional: bool = False  # it is void if the job exits before the kill reaches it
    suspended_by_schedd: bool = False
    suspended_by_policy: bool = False
    signal: int = 0  # from the schedd's last order, as is the next field
    is_removed: bool = False
    exit: JobExit | None = None  # of the job's last run, unless that says nothing about the job
    wants_restart: bool = False  # that run exited with the job's checkpoint_exit_code
    restore_failure: str = ""
    is_confirmed: bool = False

    @property
    def is_concluded(self) -> bool:
        return self.stage in _CONCLUDED

    @property
    def is_active(self) -> bool:
        """Whether the job runs, is suspended, or is between two runs on this machine."""
        return self.phase in ("running", "suspended") and self.stage not in _CONCLUDED

    @property
    def is_finished(self) -> bool:
        """Whether the job will not run here again. Its outputs may still be on their way."""
        return self.phase == "output" or self.stage in _CONCLUDED

    @property
    def is_killed(self) -> bool:
        return self.stop in ("limit", "kill")

    @property
    def may_checkpoint(self) -> bool:
        """Whether the job is being evicted gently, and may run again."""
        is_evicted = self.reason is not None and self.reason.outcome == "evicted"
        return is_evicted and not self.is_killed and not self.is_removed


# Events that can come at any moment. The schedd's `Order` is one too.


class Vacate(Struct):
    """Ask the job to leave, and kill it if it has not left after its vacate time."""

    reason: StopReason


class Kill(Struct):
    """Stop at once, and return nothing."""

    reason: StopReason


class LimitExceeded(Struct):
    """The job uses more than it may. Without a reason, that is decided once it has ended."""

    reason: StopReason | None


class PolicySuspension(Struct):
    """The machine's policy suspends the job, or lets it continue."""

    is_suspended: bool


class LeaseExpired(Struct):
    """The schedd has not renewed the attempt's lease in time."""


class VacateTimeUp(Struct):
    """The time that the job had to leave in is over."""


class ResultConfirmed(Struct):
    """The schedd has stored the result, or wants none."""


# Events that end a stage.


class Adopted(Struct):
    """An earlier daemon started the job. It takes the place of the stages before "running"."""

    saved_reason: StopReason | None
    is_suspended: bool


class StageDone(Struct):
    """The stage's work is done, or was interrupted. With a reason, the attempt must stop."""

    reason: StopReason | None = None


class StageFailed(Struct):
    """The stage's work raised an error, after which there are no outputs to send."""

    reason: StopReason


class Spawned(Struct):
    """The job's process has started. "spawning" ends with `StageDone` if it has not."""


class JobExited(Struct):
    """All the job's processes are gone."""

    exit: JobExit
    wants_restart: bool = False


class Inspected(Struct):
    """What was found after the job's exit."""

    exceeded_limit: StopReason | None = None
    start_failure: StopReason | None = None  # the job's wrapper never got as far as the job
    restore_failure: str = ""  # why its checkpoint could not be restored


class ImageStageDone(Struct):
    """The work of an image stage is done, or was interrupted."""

    stage: ImageStage
    has_image: bool = False


AttemptEvent = (
    Order
    | Vacate
    | Kill
    | LimitExceeded
    | PolicySuspension
    | LeaseExpired
    | VacateTimeUp
    | ResultConfirmed
    | Adopted
    | StageDone
    | StageFailed
    | Spawned
    | JobExited
    | Inspected
    | ImageStageDone
)


def step(state: AttemptStatus, event: AttemptEvent) -> tuple[AttemptStatus, list[Instruction]]:
    """Return the attempt's next state, and the instructions to carry out, in order."""
    todo: list[Instruction] = []
    match event:  # the events of an ordinary job come first, for speed
        case StageDone():
            state = _next_stage(_with_reason(state, event.reason, todo), todo)
        case Spawned():
            state = _job_appeared(state, "waiting", todo)
            todo.append("report_start")
        case JobExited():
            state = _job_exited(state, event, todo)
        case Inspected():
            state = _inspected(state, event, todo)
        case ResultConfirmed():
            if state.stage == "unconfirmed":
                todo.append("end_wait")
            state = _kill(replace(state, is_confirmed=True), KILLED, todo)
        case Order():
            state = _obey(state, event, todo)
        case Vacate():
            state = _vacate(state, event.reason, todo)
        case Kill():
            state = _kill(state, event.reason, todo)
        case VacateTimeUp():
            state = _kill(state, KILLED, todo)
        case LeaseExpired():
            # The agent kills a job that runs. A finished job's outputs may yet be wanted.
            state = _kill(state, LEASE_EXPIRED, todo) if state.phase == "input" else state
        case LimitExceeded():
            state = _limit_exceeded(state, event.reason, todo)
        case PolicySuspension():
            state = replace(state, suspended_by_policy=event.is_suspended)
            state = _follow_suspension(state, todo)
        case Adopted():
            state = _adopted(state, event, todo)
        case StageFailed():
            state = _stage_failed(state, event.reason, todo)
        case ImageStageDone():
            state = _next_image_stage(state, event, todo)
        case _:
            assert_never(event)
    return state, todo


# Each function below returns the new state, and adds its instructions to `todo`.
_Todo = list[Instruction]


def _next_stage(state: AttemptStatus, todo: _Todo) -> AttemptStatus:
    match state.stage:
        case "new" if state.plan.prepares and not state.reason:
            return replace(state, stage="preparing")
        case "new" | "preparing" | "spawning" | "checkpointing" | "resetting":
            return _wind_up(state, todo) if state.reason else replace(state, stage="spawning")
        case "reaping" | "output":
            return _conclude(state, todo)
        case "concluding":
            todo.append("report_result")
            return replace(state, stage="releasing")
        case "releasing" | "unconfirmed":
            return replace(state, stage="cleaning" if state.is_confirmed else "unconfirmed")
        case "cleaning":
            return replace(state, stage="done")
    raise ValueError(f"the stage {state.stage} does not end with StageDone")


def _adopted(state: AttemptStatus, event: Adopted, todo: _Todo) -> AttemptStatus:
    # If the policy and the schedd had both suspended it, the schedd repeats its order.
    if event.is_suspended and not state.suspended_by_policy:
        state = replace(state, suspended_by_schedd=True)
    if event.saved_reason:
        state = replace(state, reason=event.saved_reason, stop=state.stop or "vacate")
    state = _job_appeared(state, "recovering", todo)
    if "freeze_cgroup" not in todo:
        todo.insert(0, "thaw_cgroup")  # the last startd may have left it frozen
    return state


def _job_appeared(state: AttemptStatus, images_begin: ImageStage, todo: _Todo) -> AttemptStatus:
    """Pass on to a new or adopted process what was ordered while there was none."""
    image_stage = images_begin if state.plan.saves_images else "off"
    state = replace(state, stage="running", phase="running", image_stage=image_stage, exit=None)
    todo.append("start_side_tasks")
    if state.is_killed:
        todo.append("kill_job")
        return state
    return _ask_to_leave(state, todo) if state.reason else _follow_suspension(state, todo)


def _job_exited(state: AttemptStatus, event: JobExited, todo: _Todo) -> AttemptStatus:
    todo += "cancel_vacate_timer", "stop_side_tasks"
    return replace(
        state,
        stage="inspecting",
        image_stage="off",
        phase=state.phase if event.wants_restart else "output",
        exit=event.exit,
        wants_restart=event.wants_restart,
    )


def _inspected(state: AttemptStatus, found: Inspected, todo: _Todo) -> AttemptStatus:
    job_exit = state.exit
    assert job_exit is not None
    if state.is_reason_provisional and job_exit.code is not None:
        todo.append("forget_reason")
        state = replace(state, stop="", reason=None, is_reason_provisional=False)
    state = _with_reason(state, found.exceeded_limit, todo)
    if job_exit.lost or job_exit.lease_expired:
        return _stage_failed(state, AGENT_DIED if job_exit.lost else LEASE_EXPIRED, todo)
    if found.start_failure:
        return _stage_failed(state, found.start_failure, todo)
    if state.wants_restart and not state.reason:
        return replace(state, stage="checkpointing")
    if found.restore_failure and not state.reason:
        return replace(
            state, stage="resetting", phase="input", restore_failure=found.restore_failure
        )
    return _wind_up(state, todo)


def _wind_up(state: AttemptStatus, todo: _Todo) -> AttemptStatus:
    """The job is not to be started again. Send its outputs, if it has run and they are wanted."""
    if state.exit is None:
        return _conclude(state, todo)
    if state.plan.sends_outputs and state.stop != "kill":
        return replace(state, stage="output", phase="output")
    return _conclude(replace(state, phase="output"), todo)


def _conclude(state: AttemptStatus, todo: _Todo) -> AttemptStatus:
    if state.stop:
        todo.append("cancel_vacate_timer")
    return replace(state, stage="concluding")


def _stage_failed(state: AttemptStatus, reason: StopReason, todo: _Todo) -> AttemptStatus:
    if state.stage == "running":  # a result says that every process is gone
        state = _kill(state, reason, todo)
        todo.append("stop_side_tasks")
        return replace(state, stage="reaping", image_stage="off")
    job_exit = state.exit if state.stage == "output" else None
    return _conclude(replace(state, reason=state.reason or reason, exit=job_exit), todo)


def _obey(state: AttemptStatus, order: Order, todo: _Todo) -> AttemptStatus:
    state = replace(state, signal=order.signal, is_removed=order.is_removed)
    if order.desired == "kill":
        return _kill(state, KILLED, todo)
    if order.desired == "vacate":
        return _vacate(state, VACATED, todo)
    return _follow_suspension(replace(state, suspended_by_schedd=order.desired == "suspend"), todo)


def _with_reason(state: AttemptStatus, reason: StopReason | None, todo: _Todo) -> AttemptStatus:
    """Record why the attempt stops, unless it has a reason already."""
    if reason is None or state.reason:
        return state
    todo.append("save_reason")
    return replace(state, reason=reason, stop="vacate")


def _vacate(state: AttemptStatus, reason: StopReason, todo: _Todo) -> AttemptStatus:
    if state.is_concluded or state.reason:
        return state
    state = _with_reason(state, reason, todo)
    if state.is_active:  # a checkpoint that is being sent gets the vacate time too
        return _ask_to_leave(state, todo)
    if state.stage in INTERRUPTIBLE:
        todo.append("interrupt_stage")
    return state


def _ask_to_leave(state: AttemptStatus, todo: _Todo) -> AttemptStatus:
    state = replace(state, phase="running")  # the agent continues a suspended job that it signals
    todo += "thaw_cgroup", "count_suspension"
    if state.image_stage in ("waiting", "sending"):
        todo.append("interrupt_image_stage")
        state = _leave_with_image(state, todo)
    elif state.stage == "running" and state.image_stage == "off":
        todo.append("signal_job")
    todo.append("start_vacate_timer")
    return state


def _kill(state: AttemptStatus, reason: StopReason, todo: _Todo) -> AttemptStatus:
    if state.is_concluded or state.stop == "kill":
        return state
    state = replace(_with_reason(state, reason, todo), stop="kill", is_reason_provisional=False)
    if state.stage == "running":
        todo.append("kill_job")
    elif state.stage in INTERRUPTIBLE:
        todo.append("interrupt_stage")
    return state


def _limit_exceeded(state: AttemptStatus, reason: StopReason | None, todo: _Todo) -> AttemptStatus:
    if not state.is_active or state.is_killed:
        return state
    if reason:
        is_first = state.reason is None
        state = _with_reason(state, reason, todo)
        state = replace(state, stop="limit", is_reason_provisional=is_first)
    if state.stage == "running":
        todo.append("kill_job")
    return state


def _follow_suspension(state: AttemptStatus, todo: _Todo) -> AttemptStatus:
    """A job is suspended while the schedd or the policy wants it so, unless it is stopping."""
    is_wanted = state.suspended_by_schedd or state.suspended_by_policy
    if is_wanted == (state.phase == "suspended") or state.reason or not state.is_active:
        return state
    if state.stage == "running" and state.image_stage not in _CRIU_HAS_JOB:
        todo += ("suspend_job", "freeze_cgroup") if is_wanted else ("continue_job", "thaw_cgroup")
    todo.append("count_suspension")
    return replace(state, phase="suspended" if is_wanted else "running")


def _next_image_stage(state: AttemptStatus, done: ImageStageDone, todo: _Todo) -> AttemptStatus:
    if done.stage != state.image_stage:  # it was interrupted, and the next has been chosen
        return state
    if done.has_image and state.may_checkpoint:
        todo.append("kill_job")  # before it does anything that it would do again after a restore
        return replace(state, image_stage="off")
    if done.stage in _CRIU_HAS_JOB:
        # The agent continues only a job that it has suspended itself.
        todo += "suspend_job", "freeze_cgroup" if state.phase == "suspended" else "continue_job"
    if state.reason:
        return _leave_with_image(state, todo)
    if done.stage == "waiting" and state.phase != "suspended":
        return replace(state, image_stage="dumping")
    return replace(state, image_stage="sending" if done.stage == "dumping" else "waiting")


def _leave_with_image(state: AttemptStatus, todo: _Todo) -> AttemptStatus:
    """A standard universe job is saved in place of being signalled, if that can be done."""
    if state.may_checkpoint and state.image_stage != "last_dump":
        return replace(state, image_stage="last_dump")
    if not state.is_killed:
        todo.append("signal_job")
    return replace(state, image_stage="off")
