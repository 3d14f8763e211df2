"""condor_reconfig"""

import click

from ...shared.config import pool_home
from ..options import CondorCommand, without_effect
from ..pool import lifecycle
from ..pool.home import Home
from ..pool.status import running_status


@click.command(cls=CondorCommand)
@without_effect("-all", "Every daemon of a personal pool is always told.", shortest="-al")
@without_effect("-full", "The whole configuration is always read.", shortest="-fu")
def command() -> None:
    """Make the pool's daemons read their configuration again.

    The configuration is checked first. If it has an error, that is shown with its file and line,
    and the daemons keep the settings they have.
    """
    home = Home(pool_home())
    status = running_status(home)
    for subsystem in ("SCHEDD", "SHADOW", "NEGOTIATOR", "STARTD"):
        home.load_config(subsystem)
    for warning in home.load_config().warnings:
        click.echo(f"Warning: {warning}", err=True)
    lifecycle.reconfig(home, status)
    click.echo('Sent "Reconfig" command to local master')
