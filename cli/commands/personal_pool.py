"""kuntur up and kuntur down, which start and stop a personal pool."""

import os

import click

from ...deploy.home import Home, file_errors_explained
from ...deploy.master.control import read_status, running_status
from ...deploy.personal import lifecycle
from ...deploy.personal.lifecycle import UpOptions
from ...deploy.personal.logout import login_of
from ...scheduler.spool import how_to_dismiss, read_losses
from ...shared.config import pool_home
from ...shared.config.detected import uses_site
from ...shared.config.settings.pool import SPOOL
from ._deploy import say

_MAX_WORKERS = 64


@click.command()
@click.option("--cpus", type=click.IntRange(1, 2**20), metavar="N", help="Cores for each worker.")
@click.option(
    "--memory", type=click.IntRange(1, 2**40), metavar="MB", help="Memory for each worker, in MiB."
)
@click.option(
    "--workers",
    type=click.IntRange(0, _MAX_WORKERS),
    metavar="N",
    help="How many machines the pool has on this host. A new pool has one.",
)
@click.option(
    "--listen",
    metavar="ADDRESS",
    help="This host's name or address, with :PORT if you like, at which borrowed workers reach the "
    "pool over TLS. Those over ssh need none. `none` goes back to loopback alone.",
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    help="Settings in HTCondor's syntax. After editing the file, run condor_reconfig.",
)
def up(
    cpus: int | None,
    memory: int | None,
    workers: int | None,
    listen: str | None,
    config: str | None,
) -> None:
    """Start a personal pool in the background, and return when a job could run.

    The pool lives in $KUNTUR_HOME (default ~/.local/state/kuntur), runs jobs as you, and lets in
    only you. A stopped pool is resumed with its queue, and keeps its earlier options unless new
    ones are given. Without --cpus and --memory, the workers share this host equally.

    Redis and RabbitMQ are the installed ones, or else are fetched once from conda-forge.
    """
    home = Home(pool_home())
    asked = UpOptions(cpus, memory, workers, config and os.path.abspath(config), listen)
    with file_errors_explained():
        started = lifecycle.up(home, asked, say)
        login = login_of(running_status(home).master.pid)
    spool = home.load_config()[SPOOL]
    if losses := read_losses(spool):
        click.echo("\n".join(["Warning:", *losses, how_to_dismiss(spool)]), err=True)
    if login and login.ends_at_logout:
        click.echo(f"Warning: the pool will stop when you log out. {login.advice}", err=True)
    count = UpOptions.read(home).worker_count
    click.echo(
        f"The pool is {'up' if started else 'already up'} in {home.path}, "
        f"with {count} worker{'s' * (count != 1)}. Stop it with: kuntur down"
    )
    if sources := ", ".join(path.parent.name for path in home.source_files()):
        click.echo(f"It borrows workers from {sources}. See: kuntur workers list")
    elif not count:
        click.echo("Give it some with: kuntur workers add ssh HOST")


@click.command()
def down() -> None:
    """Stop the personal pool, and leave no process behind.

    The queue and the history are kept. Running jobs are named and evicted, and run again after
    `kuntur up`. Borrowed workers are given back, and their sources are kept.
    """
    from ...deploy.personal.evictions import report_evictions

    home = Home(pool_home())
    with file_errors_explained():
        if (status := read_status(home)) and any(e.is_alive for e in status.entries):
            report_evictions(home, click.echo)
        was_running = lifecycle.down(home, say)
    if was_running:
        click.echo("The pool is down. Its queue and history are kept for the next `kuntur up`.")
    elif uses_site():
        click.echo("You run no personal pool. Root stops this host's shared one with: kuntur stop")
    else:
        click.echo(f"No pool is running in {home.path}. Start one with: kuntur up")
