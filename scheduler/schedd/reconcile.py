"""Comparing the schedd's attempts on a machine with that machine's heartbeat."""

from collections.abc import Iterable
from typing import NamedTuple

from ...shared.collector.machines import Heartbeat, Holdings
from .job import Attempt, AttemptState

_NOTHING = Holdings(mark=0, attempts=[])


class Findings(NamedTuple):
    held: list[int]
    missing: list[int]  # certain not to run, now or later
    unseen: list[int]  # their matches may still arrive


def reconcile(
    attempts: Iterable[Attempt], heartbeat: Heartbeat, schedd: str, *, may_be_old: bool = False
) -> Findings:
    """The heartbeat must have been read after these attempts were granted.

    Until its startd is seen to beat again it `may_be_old`: a failover of Redis can bring back that
    of an earlier startd, which knows nothing of what the present one runs.
    """
    holdings = heartbeat.schedds.get(schedd, _NOTHING)
    held = set(holdings.attempts)
    findings = Findings([], [], [])
    for attempt in attempts:
        if attempt.number in held:
            findings.held.append(attempt.number)
        elif attempt.state is AttemptState.COMMITTING:
            continue  # its machine has no more to do with it
        elif attempt.number <= holdings.mark or (
            attempt.incarnation != heartbeat.incarnation and not may_be_old
        ):
            findings.missing.append(attempt.number)
        else:
            findings.unseen.append(attempt.number)
    return findings


def is_unheeded(attempt: Attempt) -> bool:
    """Whether the machine has yet to report what the schedd wishes of it."""
    if attempt.state is AttemptState.RUNNING:
        by_wish = attempt.phase == "suspended" and not attempt.by_policy
        return (attempt.wish == "suspend") != by_wish
    return attempt.state is AttemptState.STOPPING
