"""classad_eval: evaluate ClassAd expressions at the shell."""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from ...shared.classad import Attributes, ClassAd, ClassAdSyntaxError, literal, parse
from ...shared.classad.formats import read_ads, read_new
from ...shared.errors import KunturError


@click.command(
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
    no_args_is_help=True,
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="ARGUMENT...")
@click.pass_context
def command(context: click.Context, arguments: tuple[str, ...]) -> None:
    """Evaluate ClassAd expressions.

    Arguments act from left to right. An expression is evaluated and its value printed. An
    assignment, such as 'a = 2', 'a = 2; b = 3' or '[a = 2]', adds to the ad in which later
    expressions are evaluated. That ad is printed before a value whenever it has changed.

    \b
    -file FILE, -my-file FILE  Replace the ad with the first one in FILE, which
                               is in long, new or JSON form.
    -target-file FILE          Likewise for the ad that TARGET refers to.
    -quiet                     From here on, print only values.
    -debug                     Accepted, and has no effect.
    -help                      Show this message.

    \b
    Examples:
      classad_eval 'a = 2' 'a * 2'
      classad_eval -quiet -file job.ad -target-file machine.ad Requirements
    """
    my, target = ClassAd(), None
    quiet, changed = False, True
    remaining = iter(arguments)
    for argument in remaining:
        match argument[1:] if argument.startswith("--") else argument:
            case "-help":
                click.echo(context.get_help())
                return
            case "-quiet":
                quiet = True
            case "-debug":
                click.echo("-debug has no effect", err=True)
            case "-file" | "-my-file":
                my, changed = _read_ad(argument, remaining), True
            case "-target-file":
                target = _read_ad(argument, remaining)
            case _ if (assigned := _assignments(argument)) is not None:
                my.update(assigned)
                changed = True
            case _:
                value = parse(argument).evaluate(my, target)
                if changed and not quiet:
                    click.echo(literal(my))
                changed = False
                click.echo(literal(value))


def _read_ad(option: str, remaining: Iterator[str]) -> ClassAd:
    name = next(remaining, None)
    if name is None:
        raise KunturError(f"{option} needs the name of a file")
    try:
        text = Path(name).read_text("utf-8", "surrogateescape")
    except OSError as error:
        raise KunturError(f"cannot read {name}: {error.strerror}") from None
    ads = read_ads(text, name)
    return ClassAd(ads[0] if ads else None)


def _assignments(argument: str) -> Attributes | None:
    """What the argument assigns, or None if it is not an ad or a part of one."""
    try:
        ads = read_new(argument if argument.lstrip().startswith("[") else f"[{argument}\n]")
    except ClassAdSyntaxError:
        if re.match(r"\s*\w+\s*=(?![=?!])", argument):
            parse(argument.partition("=")[2])  # blame the value, not the "="
        return None
    return ads[0] if len(ads) == 1 and argument.strip() else None
