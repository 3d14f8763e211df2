"""How a command line names a schedd and its jobs."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from ..shared.client import Selection
from ..shared.errors import KunturError
from ..shared.job.ids import JobId
from .options import Callback, option, stacked, unsupported, without_effect

if TYPE_CHECKING:
    from ..shared.classad import ClassAd

_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18})?)?")


def job_id(job: "ClassAd") -> JobId:
    return JobId(job.integer("ClusterId"), job.integer("ProcId"))


def is_id(word: str) -> bool:
    return _ID.fullmatch(word) is not None


def select(words: Iterable[str], constraints: Iterable[str] = ()) -> Selection:
    """Each word is a job, a cluster or else a user. The constraints are as they were typed."""
    jobs, clusters, owners = [], [], []
    for word in dict.fromkeys(words):
        if not (found := _ID.fullmatch(word)):
            owners.append(word.partition("@")[0])
        elif found[2]:
            jobs.append(JobId(int(found[1]), int(found[2])))
        else:
            clusters.append(int(found[1]))
    return Selection(jobs, clusters, owners, all_of(map(expression, constraints)))


def expression(typed: str, role: str = "constraint") -> str:
    """An expression from a command line, where backslashes are plain, checked and in new syntax."""
    from ..shared.classad import ClassAdSyntaxError, parse  # most commands have no expression
    from ..shared.classad.formats import from_old_syntax

    text = from_old_syntax(typed)
    try:
        return str(parse(text))
    except ClassAdSyntaxError as error:
        raise KunturError(f'Error: Parse error in {role} expression "{typed}": {error}') from None


def all_of(conditions: Iterable[str]) -> str:
    given = [condition for condition in conditions if condition]
    return given[0] if len(given) == 1 else " && ".join(f"({condition})" for condition in given)


def narrowed(selection: Selection, condition: str) -> Selection:
    return selection._replace(constraint=all_of([selection.constraint, condition]))


def _show_version(context: click.Context, _option: click.Parameter, given: bool) -> None:
    if given:
        from .views.version import version_lines

        print(*version_lines(), sep="\n")
        context.exit()


def constraint_option(shortest: str = "-c") -> Callable[[Callback], Callback]:
    return option(
        "-constraint",
        "constraints",
        shortest=shortest,
        multiple=True,
        metavar="EXPR",
        help="Only those for which this ClassAd expression is true. May be repeated.",
    )


pool_options = stacked(
    option("-pool", shortest="-p", metavar="HOST", help="The central manager of the pool to ask."),
    option(
        "-version",
        shortest="-v",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_show_version,
        help="Show the version and exit.",
    ),
    without_effect("-debug", "The daemons' logs say what they did.", shortest="-de"),
)

schedd_options = stacked(
    option("-name", shortest="-n", metavar="SCHEDD", help="Ask this schedd, not the local one."),
    unsupported("-address", "Name the schedd with -name.", shortest="-ad"),
    pool_options,
)
