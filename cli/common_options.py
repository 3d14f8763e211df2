"""Options that many commands share: -constraint, -limit, -name, -pool and -version."""

from collections.abc import Callable

import click

from .options import Callback, flag, option, stacked, unsupported, without_effect


def show_version(context: click.Context, _option: click.Parameter, given: bool) -> None:
    if given:
        from .views.version import version_lines

        print(*version_lines(), sep="\n")
        context.exit()


def _none_unless_positive(_: click.Context, _option: click.Parameter, n: int | None) -> int | None:
    return n if n and n > 0 else None


def limit_option(*names: str, shortest: str, help: str) -> Callable[[Callback], Callback]:
    """A number of ads. Zero or less means no limit, and reaches the command as None."""
    return option(
        *names, shortest=shortest, type=int, metavar="N", callback=_none_unless_positive, help=help
    )


def constraint_option(shortest: str = "-c") -> Callable[[Callback], Callback]:
    return option(
        "-constraint",
        "constraints",
        shortest=shortest,
        multiple=True,
        metavar="EXPR",
        help="Only those for which this ClassAd expression is true. May be repeated.",
    )


name_option = option(
    "-name", shortest="-n", metavar="SCHEDD", help="Ask this schedd, not the local one."
)
pool_option = option(
    "-pool", shortest="-p", metavar="HOST", help="The central manager of the pool to ask."
)

pool_options = stacked(
    pool_option,
    flag(
        "-version",
        shortest="-v",
        is_eager=True,
        expose_value=False,
        callback=show_version,
        help="Show the version and exit.",
    ),
    without_effect("-debug", "The daemons' logs say what they did.", shortest="-de"),
)

schedd_options = stacked(
    name_option,
    unsupported("-address", "Name the schedd with -name.", shortest="-ad"),
    pool_options,
)
