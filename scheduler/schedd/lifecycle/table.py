"""Which rule answers which happening."""

from collections.abc import Callable
from typing import Any

from ....shared.job.status import JobStatus
from ..job import Job
from . import actions, checkpoints, faults, happenings, parallel, retries, runs, waiting
from .change import Change, Refusal

_RULES: dict[type, Callable[[Change, Any], Refusal | None]] = {
    happenings.Joined: waiting.joined,
    happenings.Hold: actions.hold,
    happenings.Release: actions.release,
    happenings.Remove: actions.remove,
    happenings.ForceOut: actions.force_out,
    happenings.Linger: actions.linger,
    happenings.Suspend: actions.suspend,
    happenings.Continue: actions.resume,
    happenings.Vacate: actions.vacate,
    happenings.Edit: actions.edit,
    happenings.Relent: retries.relent,
    happenings.Granted: runs.granted,
    happenings.Progressed: runs.progressed,
    happenings.Checkpointed: checkpoints.checkpointed,
    happenings.Landed: runs.landed,
    happenings.Finished: runs.finished,
    happenings.Lost: runs.lost,
    happenings.NodeNews: parallel.node_news,
    happenings.Faulted: faults.faulted,
}


def decide(job: Job, happening: happenings.Happening, now: float) -> Change | Refusal:
    change = Change(job, now)
    if refusal := _RULES[type(happening)](change, happening):
        return refusal
    # One report can take an idle job through a whole run, so the old status does not tell.
    turns_idle = change.status == JobStatus.IDLE and change.ad.has_own("JobStatus")
    if turns_idle and waiting.needs_attention(change.ad):
        waiting.begin(change)
    return change
