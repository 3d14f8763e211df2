"""condor_qedit"""

import itertools
import re
from collections.abc import Iterator, Sequence

import click

from ...shared.classad import Attributes, literal
from ...shared.client import RefusedError, Schedd, Selection
from ...shared.errors import KunturError
from ..options import CondorCommand, option, unsupported, without_effect
from ..selecting import constraint_option, expression, is_id, narrowed, schedd_options, select

_NOTHING_SET = "Transaction failed.  No attributes were set."


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]... NAME VALUE...")
@constraint_option()
@option("-owner", shortest="-o", metavar="USER", help="Only this user's jobs.")
@option("-jobids", shortest="-j", default="", metavar="ID,...", help="These jobs and clusters.")
@option("-all", "everything", is_flag=True, help="Every job that you may edit.")
@schedd_options
@without_effect("-forward", "Edits always take effect in the queue.", shortest="-f")
@unsupported("-dry-run", "condor_q shows which jobs a selection takes in.", shortest="-dr")
@unsupported("-edits", "Give each NAME and VALUE on the command line.", shortest="-e")
def command(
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
