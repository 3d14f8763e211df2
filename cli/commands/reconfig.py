"""condor_reconfig: checks the configuration, and has this host's daemons read it again."""

import click

from ...deploy.home import this_home
from ...deploy.master.control import reconfig, running_status
from ...worker.startd.resources.machine_ad import check_policy
from ..options import CondorCommand, without_effect


@click.command(cls=CondorCommand)
@without_effect("-all", "Every daemon on this host is always told, and no other.", shortest="-al")
@without_effect("-full", "The whole configuration is always read.", shortest="-fu")
def command() -> None:
    """Make this host's daemons read their configuration again.

    The configuration is checked first. If it has an error, that is shown with its file and line,
    and the daemons keep the settings they have.
    """
    home = this_home()
    status = running_status(home)
    for subsystem in ("SCHEDD", "SHADOW", "NEGOTIATOR"):
        home.load_config(subsystem)
    check_policy(home.load_config("STARTD"))
    for warning in home.load_config().warnings:
        click.echo(f"Warning: {warning}", err=True)
    reconfig(home, status)
    click.echo('Sent "Reconfig" command to local master')
