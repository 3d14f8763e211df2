"""kuntur workers add slurm, and kuntur workers resume."""

import os
import secrets
from functools import partial

import click

from ...deploy.borrowed.batch.control import add_slurm_source, resume_source
from ...deploy.borrowed.batch.slurm import KEPT_VARIABLES
from ...deploy.borrowed.batch.system import BatchOptions
from ...deploy.borrowed.control import find_source
from ...deploy.home import Home, file_errors_explained
from ...deploy.master.control import running_status
from ...shared.config import pool_home
from ...shared.config.setting import duration
from ._deploy import say

_SHORTEST_SECONDS = 10
_LONGEST_SECONDS = 365 * 86400


def _seconds(_: click.Context, option: click.Parameter, text: str) -> int:
    if option.name == "time" and text.strip().isdecimal():
        say(f"Warning: --time {text} is in seconds. For Slurm's minutes, write {text.strip()}m.")
    try:
        seconds = duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    least = _SHORTEST_SECONDS if option.name == "time" else 0
    if not least <= seconds <= _LONGEST_SECONDS:
        raise click.BadParameter(f"it must be between {least} s and a year")
    return seconds


_count = partial(click.option, type=click.IntRange(1, 2**16), default=1, metavar="N")
_duration = partial(click.option, callback=_seconds, metavar="DURATION")


@click.command("slurm")
@_count("--cpus", help="Cores in each allocation. The default is 1.")
@_count("--max", "most", help="The most allocations at a time. The default is 1.")
@_duration("--time", default="1h", help="Each allocation's time limit. The default is 1h.")
@_duration("--idle", default="5m", help="How long one with no job is kept. The default is 5m.")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- SBATCH OPTIONS]")
def add_slurm(cpus: int, most: int, time: int, idle: int, arguments: tuple[str, ...]) -> None:
    """Ask Slurm for allocations while jobs wait, and run a worker in each.

    Choose the partition, account, memory and GPUs with sbatch's own options, after `--`.
    """
    home = Home(pool_home())
    running_status(home)
    kept = {key: value for key, value in os.environ.items() if KEPT_VARIABLES.fullmatch(key)}
    tag = f"kuntur{secrets.token_hex(2)}"
    with file_errors_explained():
        options = BatchOptions(cpus, most, time, idle, list(arguments), kept, tag)
        name, is_new = add_slurm_source(home, options, say)
    how = "added" if is_new else "a source already"
    click.echo(f"{name} is {how}. It asks for allocations while jobs wait.")


@click.command()
@click.argument("name")
def resume(name: str) -> None:
    """Let a source that was paused, because its allocations kept failing, try again."""
    home = Home(pool_home())
    with file_errors_explained():
        name = find_source(home, name)
        click.echo(f"{name} is {'resumed' if resume_source(home, name) else 'not paused'}.")
