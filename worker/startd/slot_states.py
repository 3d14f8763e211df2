"""HTCondor's states and activities, and how an owner's policy moves a slot among them.

Nothing here reads a clock or an ad: `is_true` says whether an expression of the policy is true.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...shared.protocol.client.pool import AfterDrain, Speed
from ...shared.protocol.codec import WireRecord

IsTrue = Callable[[str], bool]
JobStage = Literal["matched", "preparing", "running", "finished"]
Leaving = Literal["", "Vacating", "Killing"]  # the activities of the Preempting state


class SlotState(NamedTuple):
    """A slot's State and Activity attributes."""

    state: str
    activity: str


OWNER = SlotState("Owner", "Idle")
UNCLAIMED = SlotState("Unclaimed", "Idle")


class PolicyDecision(NamedTuple):
    """What the machine has decided about a job. Only a suspension is ever taken back."""

    suspended: bool = False
    preempted: bool = False  # PREEMPT was true
    vacated_by_admin: bool = False


UNDISTURBED = PolicyDecision()


class DrainState(WireRecord):
    """A drain that an administrator has ordered."""

    id: str
    speed: Speed
    reason: str
    then: AfterDrain
    since: int


@dataclass
class PolicyDecisions:
    """The machine's drain and its decisions about jobs. The `PolicyEnforcer` makes them."""

    drain: DrainState | None = None
    by_job: dict[str, PolicyDecision] = field(default_factory=dict)  # by key, unless UNDISTURBED
    shutdown: Speed | None = None  # of condor_off, which the master repeats, so it is not stored

    @property
    def eviction_speed(self) -> Speed | None:
        """How fast all jobs must leave, if they must."""
        return self.drain.speed if self.drain and self.shutdown != "fast" else self.shutdown


class ClaimStatus(NamedTuple):
    """What the policy needs to know of a claimed slot, besides its own expressions."""

    stage: JobStage
    suspended_by_schedd: bool = False  # by condor_suspend, which the policy cannot undo
    leaving: Leaving = ""
    drain: Speed | None = None


def free_slot_state(
    before: SlotState, is_true: IsTrue, *, draining: bool, machine_is_empty: bool
) -> SlotState:
    """Return the next state of a slot without a job."""
    if draining:
        return SlotState("Drained", "Idle" if machine_is_empty else "Retiring")
    # Policies tell a free slot by its State, so IS_OWNER means nothing while that is Drained.
    return OWNER if before.state == "Drained" or is_true("IS_OWNER") else UNCLAIMED


def claimed_slot_state(decision: PolicyDecision, status: ClaimStatus) -> SlotState:
    if status.leaving:
        return SlotState("Preempting", status.leaving)
    if status.stage == "matched":
        return SlotState("Matched", "Idle")
    if status.stage != "finished" and (decision.suspended or status.suspended_by_schedd):
        return SlotState("Claimed", "Suspended")
    return SlotState("Claimed", "Retiring" if _must_go(decision, status) else "Busy")


def apply_policy(
    decision: PolicyDecision,
    status: ClaimStatus,
    is_true: IsTrue,
    has_retired: Callable[[PolicyDecision], bool],
) -> tuple[PolicyDecision, Leaving]:
    """Return the new decision about a job, and how it is to leave, if it is."""
    if status.stage == "finished" or status.leaving == "Killing":
        return decision, status.leaving
    if status.drain == "fast":
        return decision, "Killing"
    if status.leaving:
        return decision, "Killing" if is_true("KILL") else "Vacating"
    may_suspend = is_true("WANT_SUSPEND")
    # As in HTCondor, a machine that would rather suspend a job does so before it evicts it.
    if (decision.suspended or status.suspended_by_schedd or not may_suspend) and is_true("PREEMPT"):
        decision = decision._replace(preempted=True)
    if _must_go(decision, status) and (
        status.stage != "running" or status.drain == "quick" or has_retired(decision)
    ):
        return decision, "Vacating" if gets_vacate_time(decision, is_true) else "Killing"
    suspended = (
        not is_true("CONTINUE") if decision.suspended else may_suspend and is_true("SUSPEND")
    )
    return decision._replace(suspended=suspended), ""


def gets_vacate_time(decision: PolicyDecision, is_true: IsTrue) -> bool:
    return not decision.preempted or is_true("WANT_VACATE")


def _must_go(decision: PolicyDecision, status: ClaimStatus) -> bool:
    return decision.preempted or decision.vacated_by_admin or status.drain is not None
