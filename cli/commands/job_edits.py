"""condor_qedit and condor_prio, which change the attributes of queued jobs."""

import itertools
import re
from collections.abc import Iterator, Sequence

import click

from ...shared.classad import Attributes, literal
from ...shared.client import ActionResult, RefusedError, Schedd, Selection
from ...shared.client.job_ads import job_id
from ...shared.client.selection import expression, is_id, narrowed, select
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ..common_options import constraint_option, schedd_options
from ..options import CondorCommand, flag, option, unsupported, without_effect

_NOTHING_SET = "Transaction failed.  No attributes were set."
_ADJUSTMENT = re.compile(r"[+-][0-9]{1,10}")
_PRIORITY = click.IntRange(-(2**31), 2**31 - 1)


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]... NAME VALUE...")
@constraint_option()
@option("-owner", shortest="-o", metavar="USER", help="Only this user's jobs.")
@option("-jobids", shortest="-j", default="", metavar="ID,...", help="These jobs and clusters.")
@flag("-all", "everything", help="Every job that you may edit.")
@schedd_options
@without_effect("-forward", "Edits always take effect in the queue.", shortest="-f")
@unsupported("-dry-run", "condor_q shows which jobs a selection takes in.", shortest="-dr")
@unsupported("-edits", "Give each NAME and VALUE on the command line.", shortest="-e")
def qedit(
    words: Sequence[str],
    constraints: Sequence[str],
    owner: str | None,
    jobids: str,
    everything: bool,
    name: str | None,
    pool: str | None,
) -> None:
    """Set attributes of jobs in the queue.

    Each edit is NAME VALUE or NAME=VALUE. A value is a ClassAd expression, so a string needs
    quotes that the shell leaves alone: condor_qedit 12.0 Site '"north"'. Either every attribute is
    set or none is.
    """
    targets = list(itertools.takewhile(is_id, words))
    if not (targets or constraints or owner or jobids or everything):
        targets = list(words[:1])
    changes = _changes(words[len(targets) :])
    selection = select([*targets, *jobids.replace(",", " ").split()], constraints)
    if owner:
        selection = narrowed(selection, f"Owner == {literal(owner)}")
    with Schedd(name, pool) as schedd:
        try:
            result = schedd.edit(selection, changes)
        except RefusedError as error:
            raise KunturError(f"{error}\n{_NOTHING_SET}") from None
    if not (count := result.done + result.already):
        why = "permission denied" if result.denied else "no job matches"
        raise KunturError(
            f'Failed to set attribute "{next(iter(changes))}" {_described(selection)}: {why}.\n'
            "Queue transaction failed.  No attributes were set."
        )
    for attribute in sorted(changes, key=str.lower):
        print(f'Set attribute "{attribute}" for {count} matching jobs.')


def _changes(words: Sequence[str]) -> Attributes:
    changes = {}
    for name, value in _pairs(iter(words)):
        if not re.fullmatch(r"(?a)[A-Za-z_]\w*", name):
            problem = f'illegal attribute-name specified for attribute "{name}".'
            raise KunturError(f"Update aborted, {problem}\n{_NOTHING_SET}")
        try:
            changes[name] = expression(value, "the value's")
        except KunturError as error:
            problem = f"illegal value for : {name}\n{error}"
            raise KunturError(f"Update aborted, {problem}\n{_NOTHING_SET}") from None
    if not changes:
        raise click.UsageError("name the jobs, and then an attribute and its value")
    return changes


def _pairs(words: Iterator[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        name, equals, attached = word.partition("=")
        value = attached if equals else next(words, None)
        if value is None:
            raise click.UsageError(f"expression required after attribute {name}")
        yield name.strip(), value


def _described(selection: Selection) -> str:
    jobs = [f"job {cluster}.{proc}" for cluster, proc in selection.jobs]
    clusters = [f"cluster {cluster}" for cluster in selection.clusters]
    named = ", ".join([*jobs, *clusters, *(f"user {owner}" for owner in selection.owners)])
    return f"for {named}" if named else f"by constraint ({selection.constraint or 'true'})"


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[+N | -N] [CLUSTER | CLUSTER.PROC | USER]...")
@option("-p", "priority", type=_PRIORITY, metavar="N", help="Set the priority to N.")
@flag("-all", "everything", shortest="-a", help="Every job that you may change.")
@constraint_option()
@schedd_options
def prio(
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
