"""condor_rm, condor_hold, condor_release, condor_suspend, condor_continue and condor_vacate_job."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from ...shared.classad import literal
from ...shared.client import Action, ActionResult, Schedd, Selection
from ...shared.client.job_ads import job_id
from ...shared.client.selection import all_of, is_id, select
from ...shared.job.ids import JobId
from ..common_options import constraint_option, schedd_options
from ..options import CondorCommand, flag, option, stacked, unsupported


class _Wording(NamedTuple):
    """The words in which HTCondor reports one kind of action."""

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
    flag("-all", "everything", shortest="-a", help="Every job that you may act on."),
    flag("-totals", shortest="-t", help="Also count the jobs by outcome."),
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
        runner = _ActionRunner(schedd, action, reason, subcode, totals)
        outcomes = [runner.on_jobs(named)] if named.jobs else []
        if named.clusters or named.owners or not named.jobs:
            description = _describe_group(named, all_of(constraints))
            outcomes.append(runner.on_group(named._replace(jobs=()), description))
    if not all(outcomes):
        click.get_current_context().exit(1)


def _describe_group(named: Selection, typed: str) -> str:
    """How messages describe what is selected besides single jobs."""
    terms = [f"ClusterId == {cluster}" for cluster in named.clusters]
    terms += [f"Owner == {literal(owner)}" for owner in named.owners]
    if typed or len(terms) > 1:
        return f" matching constraint ({all_of([typed, ' || '.join(terms)])})"
    if named.clusters:
        return f" in cluster {named.clusters[0]}"
    return f' of user "{named.owners[0]}"' if named.owners else ""


class _ActionRunner:
    """Sends one action to the schedd, and prints the outcome in HTCondor's words."""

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
        elif not selection.clusters and not list(self._schedd.query(Selection(), ["ProcId"], 1)):
            # Scripts begin with `condor_rm -all`, which HTCondor does not count as a failure.
            _complain("There are no jobs in the queue")
            return True
        else:
            _complain(f"\nCouldn't find/{self._wording.verb} all jobs{description}")
        return result.done > 0

    def on_jobs(self, named: Selection) -> bool:
        """Act on single jobs. As in HTCondor, it is a success if any of them is acted on."""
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

    def _alike(self, selection: Selection) -> list[list[JobId]]:
        """Group jobs that will have the same outcome, so that each group takes one request.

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


@click.command(cls=CondorCommand)
@flag("-forcex", shortest="-f", help="Drop removed (X) jobs from the queue at once.")
@reason_option("RemoveReason")
@action_options
def rm(forcex: bool, **options: Any) -> None:
    """Remove jobs from the queue.

    A running job's whole process tree is ended. A job with leave_in_queue stays in the queue as X
    until it is removed again with -forcex.
    """
    act("forcex" if forcex else "remove", **options)


@click.command(cls=CondorCommand)
@reason_option("HoldReason")
@option("-subcode", shortest="-s", default=0, metavar="N", help="Set the HoldReasonSubCode.")
@action_options
def hold(**options: Any) -> None:
    """Hold jobs, so that they do not run until they are released.

    A running job is stopped, and starts afresh after condor_release.
    """
    act("hold", **options)


@click.command(cls=CondorCommand)
@reason_option("ReleaseReason")
@action_options
def release(**options: Any) -> None:
    """Release held jobs, so that they can run again.

    condor_q -hold says why each was held, and condor_qedit can put that right first.
    """
    act("release", **options)


@click.command(cls=CondorCommand)
@action_options
def suspend(**options: Any) -> None:
    """Freeze running jobs.

    A suspended job keeps its slot and its memory until condor_continue lets it carry on.
    """
    act("suspend", **options)


@click.command(cls=CondorCommand)
@action_options
def continue_(**options: Any) -> None:
    """Let suspended jobs carry on.

    Each goes on from where condor_suspend froze it, on the same machine.
    """
    act("continue", **options)


@click.command(cls=CondorCommand)
@flag("-fast", shortest="-f", help="Kill the jobs at once.")
@action_options
def vacate_job(fast: bool, **options: Any) -> None:
    """Take running jobs off their machines, to start again later.

    A job gets its kill_sig and time to save its work, and then is idle in the queue.
    """
    act("kill" if fast else "vacate", **options)
