"""kuntur set-aside"""

import click

from ...shared.client import Schedd
from ..machines import slots_named
from ..views.slots import set_aside_lines


@click.command()
@click.option("--end", "name", metavar="MACHINE", help="Give that machine jobs again.")
def command(name: str | None) -> None:
    """List the machines that are set aside, or take one back early.

    A machine is set aside for a while when it fails jobs which then succeed elsewhere: at first
    only for the user whose jobs they are. You may take it back for yourself, and a user in
    QUEUE_SUPER_USERS takes it back for all.
    """
    with Schedd() as schedd:
        slots = list(schedd.ads("slots"))
        if name is None:
            click.echo("\n".join(set_aside_lines(slots)) or "No machine is set aside.")
            return
        machine = name if "/" in name else slots_named(slots, name)[0].string("Machine")
        schedd.take_back(machine)
    click.echo(f"{machine} is taken back.")
