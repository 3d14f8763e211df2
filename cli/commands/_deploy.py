"""What the commands that manage a shared pool's hosts have in common."""

import sys
from functools import partial

import click

from ..site.tokens import Token

_MAX_SECONDS = 30 * 24 * 3600
_MAX_TOKEN_CHARACTERS = 2**16

say = partial(click.echo, err=True)

systemd_option = click.option(
    "--systemd/--no-systemd",
    default=True,
    help="Without systemd, no unit is installed and nothing is started: run `kuntur master`.",
)

lifetime_option = click.option(
    "--lifetime",
    type=click.IntRange(1, _MAX_SECONDS),
    default=3600,
    show_default=True,
    metavar="SECONDS",
    help="How long the token can be used.",
)


def read_token(typed: str) -> Token:
    return Token.parse(sys.stdin.read(_MAX_TOKEN_CHARACTERS) if typed == "-" else typed)
