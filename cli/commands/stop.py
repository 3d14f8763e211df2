"""kuntur stop"""

import click

from ..pool.home import file_errors_explained
from ..site.home import site_home


@click.command()
def command() -> None:
    """Stop this host's part of a shared pool, together with the jobs that run on it.

    The jobs are evicted, and run again elsewhere. `systemctl stop kuntur` would leave them running.
    For a personal pool, use `kuntur down`.
    """
    from ..site import service
    from ..site.records import Host

    home = site_home()
    with file_errors_explained():
        host = Host.read(home)
        service.stop(home)
    click.echo("Any jobs that ran on this host were evicted, and will start again.")
    click.echo(f"{host.name} is stopped. Start it with: {home.start_command}")
