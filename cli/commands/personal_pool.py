"""kuntur up"""

import os
from functools import partial

import click

from ...scheduler.queue_losses import how_to_dismiss, read_losses
from ...shared.config import pool_home
from ...shared.config.settings.pool import SPOOL
from ..pool import lifecycle
from ..pool.choices import Choices
from ..pool.home import Home, file_errors_explained
from ..pool.logout import login_of
from ..pool.status import running_status

_MAX_WORKERS = 64


@click.command()
@click.option("--cpus", type=click.IntRange(1, 2**20), metavar="N", help="Cores for each worker.")
@click.option(
    "--memory", type=click.IntRange(1, 2**40), metavar="MB", help="Memory for each worker, in MiB."
)
@click.option(
    "--workers",
    type=click.IntRange(1, _MAX_WORKERS),
    metavar="N",
    help="How many machines the pool has, all on this host. A new pool has one.",
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    help="Settings in HTCondor's syntax. After editing the file, run condor_reconfig.",
)
def command(cpus: int | None, memory: int | None, workers: int | None, config: str | None) -> None:
    """Start a personal pool in the background, and return when a job could run.

    The pool lives in $KUNTUR_HOME (default ~/.local/state/kuntur), runs jobs as you, and lets in
    only you. A stopped pool is resumed with its queue, and keeps its earlier options unless new
    ones are given. Without --cpus and --memory, the workers share this host equally.

    Redis and RabbitMQ are the installed ones, or else are fetched once from conda-forge.
    """
    home = Home(pool_home())
    asked = Choices(cpus, memory, workers, config and os.path.abspath(config))
    with file_errors_explained():
        started = lifecycle.up(home, asked, partial(click.echo, err=True))
        login = login_of(running_status(home).master.pid)
    spool = home.load_config()[SPOOL]
    if losses := read_losses(spool):
        click.echo("\n".join(["Warning:", *losses, how_to_dismiss(spool)]), err=True)
    if login and login.ends_at_logout:
        click.echo(f"Warning: the pool will stop when you log out. {login.advice}", err=True)
    count = Choices.read(home).workers or 1
    click.echo(
        f"The pool is {'up' if started else 'already up'} in {home.path}, "
        f"with {count} worker{'s' * (count > 1)}. Stop it with: kuntur down"
    )
