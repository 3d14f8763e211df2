"""What condor_rm, condor_hold and their kin have in common: whom they act on, and what they say."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import click

from ..shared.classad import literal
from ..shared.client import Action, ActionResult, Schedd, Selection
from ..shared.job.ids import JobId
from .options import option, stacked, unsupported
from .selecting import all_of, constraint_option, is_id, job_id, schedd_options, select


class _Wording(NamedTuple):
    verb: str
    done: str
    wrong_state: str


_WORDINGS: dict[Action, _Wording] = {
    "remove": _Wording("remove", "marked for removal", "already marked for removal"),
    "forcex": _Wording(
        "remove",
        "removed locally (remote state unknown)",
        "not in `X' state to be forcibly removed",
    ),
    "hold": _Wording("hold", "held", "is removed or completed and cannot be held"),
    "release": _Wording("release", "released", "not held to be released"),
    "suspend": _Wording("suspend", "suspended", "not running to be suspended"),
    "continue": _Wording("continue", "continued", "not running to be continued"),
    "vacate": _Wording("vacate", "vacated", "not running to be vacated"),
    "kill": _Wording("fast-vacate", "fast-vacated", "not running to be fast-vacated"),
}

action_options = stacked(
    click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]..."),
    constraint_option(),
    option(
        "-all", "everything", shortest="-a", is_flag=True, help="Every job that you may act on."
    ),
    option("-totals", shortest="-t", is_flag=True, help="Also count the jobs by outcome."),
    unsupported("-long", "Use -totals.", shortest="-l"),
    schedd_options,
)


def reason_option(attribute: str) -> stacked:
    help = f"Record this as the {attribute}."
    return stacked(option("-reason", shortest="-r", default="", metavar="TEXT", help=help))


def act(
    action: Action,
    *,
    words: Sequence[str],
    constraints: Sequence[str],
    everything: bool,
    totals: bool,
    name: str | None,
    pool: str | None,
    reason: str = "",
    subcode: int = 0,
) -> None:
    if everything and (words or constraints):
        raise click.UsageError("-all cannot go with jobs, users or -constraint")
    if not (everything or words or constraints):
        raise click.UsageError("You did not specify any jobs")
    # A script's `$cluster.$proc` with an empty variable must not reach the whole cluster.
    if cut_short := next((word for word in words if word.endswith(".") and is_id(word)), None):
        raise click.UsageError(f"{cut_short} lacks its process number")
    named = select(words, constraints)
    with Schedd(name, pool) as schedd:
        order = _Order(schedd, action, reason, subcode, totals)
        outcomes = [order.on_jobs(named)] if named.jobs else []
        outcomes += [order.on_group(*group) for group in _groups(named, all_of(constraints))]
    if not all(outcomes):
        click.get_current_context().exit(1)


def _groups(named: Selection, typed: str) -> list[tuple[Selection, str]]:
    """What is selected besides single jobs, and how messages describe it."""
    terms = [f"ClusterId == {cluster}" for cluster in named.clusters]
    terms += [f"Owner == {literal(owner)}" for owner in named.owners]
    if named.jobs and not terms:
        return []
    if typed or len(terms) > 1:
        description = f" matching constraint ({all_of([typed, ' || '.join(terms)])})"
    elif named.clusters:
        description = f" in cluster {named.clusters[0]}"
    else:
        description = f' of user "{named.owners[0]}"' if named.owners else ""
    return [(named._replace(jobs=()), description)]


class _Order:
    def __init__(
        self, schedd: Schedd, action: Action, reason: str, subcode: int, totals: bool
    ) -> None:
        self._schedd = schedd
        self._action = action
        self._reason = reason
        self._subcode = subcode
        self._totals = totals
        self._wording = _WORDINGS[action]

    def on_group(self, selection: Selection, description: str) -> bool:
        result = self._send(selection)
        self._count(result)
        if result.done:
            print(f"All jobs{description} have been {self._wording.done}")
        elif not selection.clusters and self._is_queue_empty():
            # Scripts begin with `condor_rm -all`, which HTCondor does not count as a failure.
            _complain("There are no jobs in the queue")
            return True
        else:
            _complain(f"\nCouldn't find/{self._wording.verb} all jobs{description}")
        return result.done > 0

    def on_jobs(self, named: Selection) -> bool:
        """As in HTCondor, it is a success if any of them is acted on."""
        results: dict[tuple[int, int], ActionResult] = {}
        total = ActionResult()
        for alike in self._alike(named._replace(clusters=(), owners=())):
            result = self._send(Selection(jobs=alike))
            results.update(dict.fromkeys(alike, result))
            total = ActionResult(*map(sum, zip(total, result, strict=True)))
        self._count(total, missing=len(named.jobs) - sum(total))
        if not total.done:
            _complain("")
        for job in named.jobs:
            self._report(JobId(*job), results.get(job, ActionResult()))
        return total.done > 0

    def _is_queue_empty(self) -> bool:
        return not list(self._schedd.query(Selection(), ["ProcId"], 1))

    def _alike(self, selection: Selection) -> list[list[JobId]]:
        """Groups whose members will meet one fate, so that each group takes one request.

        Idle jobs come first: otherwise they could start on the slots that the others give up.
        """
        groups: dict[tuple[int, str, int], list[JobId]] = {}
        needed = ["ClusterId", "ProcId", "JobStatus", "Owner", "HoldReasonCode"]
        for job in self._schedd.query(selection, needed):
            key = job.integer("JobStatus"), job.string("Owner"), job.integer("HoldReasonCode")
            groups.setdefault(key, []).append(job_id(job))
        return [groups[key] for key in sorted(groups)]

    def _send(self, selection: Selection) -> ActionResult:
        return self._schedd.act(self._action, selection, self._reason, self._subcode)

    def _report(self, job: JobId, result: ActionResult) -> None:
        if result.done:
            print(f"Job {job} {self._wording.done}")
        elif result.denied:
            _complain(f"Permission denied to {self._wording.verb} job {job}")
        elif result.already and self._action == "hold":
            _complain(f"Job {job} already held")
        else:
            _complain(f"Job {job} {self._wording.wrong_state if any(result) else 'not found'}")

    def _count(self, result: ActionResult, missing: int = 0) -> None:
        if self._totals:
            print(
                f"{result.done} Succeeded, 0 Failed, {missing} Not Found, "
                f"{result.wrong_state} Bad Status, {result.already} Already Done, "
                f"{result.denied} Permission Denied"
            )


def _complain(message: str) -> None:
    sys.stdout.flush()
    print(message, file=sys.stderr)
