"""What the commands that manage a shared pool's hosts have in common."""

from functools import partial

import click

say = partial(click.echo, err=True)

systemd_option = click.option(
    "--systemd/--no-systemd",
    default=True,
    help="Without systemd, no unit is installed and nothing is started: run `kuntur master`.",
)
