"""Options and helpers of the commands that set up and manage a pool."""

from functools import partial

import click

from ..options import Duration

_MAX_SECONDS = 30 * 24 * 3600

say = partial(click.echo, err=True)

systemd_option = click.option(
    "--systemd/--no-systemd",
    default=True,
    help="Without systemd, no unit is installed and nothing is started: run `kuntur master`.",
)

lifetime_option = click.option(
    "--lifetime",
    type=Duration(1, _MAX_SECONDS, whole=True),
    default="1h",
    show_default=True,
    metavar="DURATION",
    help="How long the token can be used.",
)
