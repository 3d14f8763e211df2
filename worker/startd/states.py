"""HTCondor's states and activities, and how an owner's policy moves a slot among them.

Nothing here reads a clock or an ad: `holds` says whether an expression of the policy is true.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...shared.client.requests import Speed
from ..starter.controls import Leaving, Stage

Holds = Callable[[str], bool]


class Shown(NamedTuple):
    state: str
    activity: str


OWNER = Shown("Owner", "Idle")
UNCLAIMED = Shown("Unclaimed", "Idle")


class Standing(NamedTuple):
    """What the machine has decided about a job. Only a suspension is ever taken back."""

    suspended: bool = False
    unwanted: bool = False  # PREEMPT was true
    dismissed: bool = False  # by condor_vacate


WELCOME = Standing()


class Facts(NamedTuple):
    stage: Stage
    frozen: bool = False  # by condor_suspend, which is not the policy's to undo
    leaving: Leaving = ""
    drain: Speed | None = None


def vacant(before: Shown, holds: Holds, *, draining: bool, machine_is_empty: bool) -> Shown:
    """Where a slot without a job goes next."""
    if draining:
        return Shown("Drained", "Idle" if machine_is_empty else "Retiring")
    # Policies tell a free slot by its State, so IS_OWNER means nothing while that is Drained.
    return OWNER if before.state == "Drained" or holds("IS_OWNER") else UNCLAIMED


def occupied(standing: Standing, facts: Facts) -> Shown:
    if facts.leaving:
        return Shown("Preempting", facts.leaving)
    if facts.stage == "matched":
        return Shown("Matched", "Idle")
    if facts.stage != "finished" and (standing.suspended or facts.frozen):
        return Shown("Claimed", "Suspended")
    return Shown("Claimed", "Retiring" if _must_go(standing, facts) else "Busy")


def step(
    standing: Standing, facts: Facts, holds: Holds, has_retired: Callable[[Standing], bool]
) -> tuple[Standing, Leaving]:
    """A job's next standing, and how it is to leave, if it is."""
    if facts.stage == "finished" or facts.leaving == "Killing":
        return standing, facts.leaving
    if facts.drain == "fast":
        return standing, "Killing"
    if facts.leaving:
        return standing, "Killing" if holds("KILL") else "Vacating"
    may_suspend = holds("WANT_SUSPEND")
    # As in HTCondor, a machine that would rather suspend a job does so before it evicts it.
    if (standing.suspended or facts.frozen or not may_suspend) and holds("PREEMPT"):
        standing = standing._replace(unwanted=True)
    if _must_go(standing, facts) and (
        facts.stage != "running" or facts.drain == "quick" or has_retired(standing)
    ):
        return standing, "Vacating" if gets_time_to_save(standing, holds) else "Killing"
    suspended = not holds("CONTINUE") if standing.suspended else may_suspend and holds("SUSPEND")
    return standing._replace(suspended=suspended), ""


def gets_time_to_save(standing: Standing, holds: Holds) -> bool:
    return not standing.unwanted or holds("WANT_VACATE")


def _must_go(standing: Standing, facts: Facts) -> bool:
    return standing.unwanted or standing.dismissed or facts.drain is not None
