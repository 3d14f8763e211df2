"""condor_prio"""

import re
from collections.abc import Sequence

import click

from ...shared.client import ActionResult, Schedd, Selection
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ..options import CondorCommand, option
from ..selecting import constraint_option, job_id, schedd_options, select

_ADJUSTMENT = re.compile(r"[+-][0-9]{1,10}")
_PRIORITY = click.IntRange(-(2**31), 2**31 - 1)


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[+N | -N] [CLUSTER | CLUSTER.PROC | USER]...")
@option("-p", "priority", type=_PRIORITY, metavar="N", help="Set the priority to N.")
@option("-all", "everything", shortest="-a", is_flag=True, help="Every job that you may change.")
@constraint_option()
@schedd_options
def command(
    words: Sequence[str],
    priority: int | None,
    everything: bool,
    constraints: Sequence[str],
    name: str | None,
    pool: str | None,
) -> None:
    """Change the order in which your jobs start.

    +N raises the priority and -N lowers it. Of one user's jobs, those of higher priority start
    first; the default is 0. It makes no difference between users.
    """
    steps = [int(word) for word in words if _ADJUSTMENT.fullmatch(word)]
    targets = [word for word in words if not _ADJUSTMENT.fullmatch(word)]
    if len(steps) + (priority is not None) != 1:
        raise click.UsageError("You must specify one new priority or priority adjustment.")
    if everything == bool(targets or constraints):
        raise click.UsageError("You must specify either some jobs or -all.")
    selection = select(targets, constraints)
    with Schedd(name, pool) as schedd:
        if priority is None:
            results = _adjust(schedd, selection, steps[0])
        else:
            results = [schedd.edit(selection, {"JobPrio": str(priority)})]
    if not any(result.done or result.already for result in results):
        which = " ".join([*targets, *constraints]) or "any job"
        if any(result.denied for result in results):
            raise KunturError(f"Permission denied to set the priority of {which}.")
        raise KunturError(f"Couldn't retrieve current priority for {which}.")


def _adjust(schedd: Schedd, selection: Selection, step: int) -> list[ActionResult]:
    groups: dict[int, list[JobId]] = {}
    for job in schedd.query(selection, ["ClusterId", "ProcId", "JobPrio"]):
        groups.setdefault(job.integer("JobPrio") + step, []).append(job_id(job))
    return [
        schedd.edit(Selection(jobs=jobs), {"JobPrio": str(priority)})
        for priority, jobs in groups.items()
    ]
