"""kuntur join"""

import click

from ..pool.home import file_errors_explained
from ..site.home import site_home
from ._site_options import read_token, say, systemd_option


@click.command()
@click.argument("token")
@systemd_option
def command(token: str, systemd: bool) -> None:
    """Add this host to a shared pool, as a worker or a submit host. Needs root.

    TOKEN comes from `kuntur token` on the central manager, and says what this host is to be.
    With - it is read from standard input, where other users cannot see it.
    """
    from ..site import service
    from ..site.joining import join

    parsed = read_token(token)
    home = site_home()
    with file_errors_explained():
        unit = service.installed_unit() if systemd else None
        host = join(home, parsed, say)
        service.start(home, unit, say)
    click.echo(f"{host.name} has joined the pool of {host.manager}.")
