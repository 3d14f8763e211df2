"""kuntur down"""

from functools import partial

import click

from ...shared.config import pool_home
from ...shared.config.detected import uses_site
from ..pool import lifecycle
from ..pool.evictions import tell_of_evictions
from ..pool.home import Home, file_errors_explained
from ..pool.status import read_status


@click.command()
def command() -> None:
    """Stop the personal pool, and leave no process behind.

    The queue and the history are kept. Running jobs are named and evicted, and run again after
    `kuntur up`.
    """
    home = Home(pool_home())
    with file_errors_explained():
        if (status := read_status(home)) and any(
            e.process and e.process.is_alive for e in status.entries
        ):
            tell_of_evictions(home, click.echo)
        was_running = lifecycle.down(home, partial(click.echo, err=True))
    if was_running:
        click.echo("The pool is down. Its queue and history are kept for the next `kuntur up`.")
    elif uses_site():
        click.echo("You run no personal pool. Root stops this host's shared one with: kuntur stop")
    else:
        click.echo(f"No pool is running in {home.path}. Start one with: kuntur up")
