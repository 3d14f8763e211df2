"""kuntur workers: adds, lists and removes a personal pool's sources of borrowed workers."""

import json
import sys
from pathlib import Path

import click
import msgspec

from ...deploy.borrowed import control
from ...deploy.borrowed.records import read_source_records
from ...deploy.borrowed.ssh.options import SshLogin, SshOptions, source_name
from ...deploy.home import Home, PoolError, file_errors_explained
from ...deploy.master.control import no_pool, running_status
from ...shared.client.text import printable
from ...shared.config import load_config, pool_home
from ...shared.macros.source import decode
from ...shared.system.ssh import SshDestination
from ..output.table import Column, print_lines, table
from ._deploy import say
from ._workers_slurm import add_slurm, resume

_MAX_SETTINGS_BYTES = 2**15


@click.group()
def command() -> None:
    """Borrow workers for your personal pool, from machines on which you have no root.

    `kuntur workers add ssh HOST...` runs a worker on each host. A host needs only Python 3.11 or
    later. Your ssh configuration is used, or the command line in KUNTUR_SSH.

    `kuntur workers add slurm` asks Slurm for allocations while jobs wait, with a worker in each.

    Each is a source of workers, which the pool keeps going, also after `kuntur down` and
    `kuntur up`. `kuntur workers list` shows the sources, and `kuntur workers remove NAME` ends one.
    """


@command.group()
def add() -> None:
    """Add a source of workers."""


add.add_command(add_slurm)
command.add_command(resume)


@add.command()
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
@click.option("--cpus", type=click.IntRange(1, 2**20), metavar="N", help="Cores, if not all.")
@click.option("--memory", type=click.IntRange(1, 2**40), metavar="MB", help="MiB, if not all.")
@click.option("--python", default="", metavar="PATH", help="The host's Python, if not on its PATH.")
@click.option(
    "--scratch", default="", metavar="FOLDER", help="Where jobs run, if not $TMPDIR or /var/tmp."
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Settings for the worker, in HTCondor's syntax. The file is copied now.",
)
def ssh(
    hosts: tuple[str, ...],
    cpus: int | None,
    memory: int | None,
    python: str,
    scratch: str,
    config: Path | None,
) -> None:
    """Run a worker on each HOST, which is [USER@]NAME[:PORT], and return when they have joined.

    The login must need no password. A host that fails is not added, and the exit status is then 1.
    """
    home, sizes = Home(pool_home()), {"NUM_CPUS": cpus, "MEMORY": memory}
    destinations = dict.fromkeys(map(SshDestination.parse, hosts))
    running_status(home)
    with file_errors_explained():
        settings = _settings_in(config) if config else ""
        settings += "".join(f"{name} = {value}\n" for name, value in sizes.items() if value)
        known = {r.options.get("host"): r for r in read_source_records(home).values()}
        added, failed = [], False
        for destination in destinations:
            options = SshOptions(
                str(destination), SshLogin.here(destination), python, scratch, settings
            )
            stored = msgspec.to_builtins(options)
            if (earlier := known.get(options.host)) is None:
                added.append(control.add_source(home, source_name(destination), "ssh", stored, say))
            elif earlier.removed:
                say(f"{earlier.name} is still being removed. Try again in a moment.")
                failed = True
            elif all(earlier.options[key] == stored[key] for key in _CHOSEN):
                # The user may have a new agent, or another KUNTUR_SSH.
                renewed = earlier.options | {"login": stored["login"]}
                msgspec.structs.replace(earlier, options=renewed).write(home)
                click.echo(f"{earlier.name} is a source already. See: kuntur workers list")
            else:
                say(f"{earlier.name} is a source already, with other options. Remove it first.")
                failed = True
        for status in control.each_started(home, added, say):
            name = status.name
            if status.state == "ready":
                click.echo(f"{name} has joined the pool.")
            else:
                say("\n".join(map(printable, f"{name} is not added: {status.text}".splitlines())))
                control.remove_source(home, name, say)
                failed = True
    sys.exit(int(failed))


_CHOSEN = ("python", "scratch", "settings")


def _settings_in(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_SETTINGS_BYTES + 1)
    if len(data) > _MAX_SETTINGS_BYTES:
        raise PoolError(f"{path} is larger than a worker's limit of {_MAX_SETTINGS_BYTES} bytes.")
    config = load_config(path, subsystem="STARTD", environ={})
    config.check()  # here, where an error can name the user's own file and line
    for warning in config.warnings:
        say(f"Warning: {warning}")
    return decode(data).encode(errors="replace").decode() + "\n\n"


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
def show(as_json: bool) -> None:
    """Show each source, how many workers it has in the pool, and how it is doing."""
    home = Home(pool_home())
    if not home.options.exists():
        raise no_pool(home)
    with file_errors_explained():
        statuses = control.source_statuses(home)
    if as_json:
        shown = ("name", "kind", "state", "text", "workers")
        click.echo(json.dumps([{key: getattr(s, key) for key in shown} for s in statuses]))
    elif statuses:
        columns = [Column(each) for each in ("NAME", "KIND", "WORKERS", "STATE", "DETAILS")]
        rows = [(s.name, s.kind, str(s.workers), s.state, s.text) for s in statuses]
        print_lines(table(columns, rows))
    else:
        click.echo("The pool borrows no workers. Add some with: kuntur workers add ssh HOST")


@command.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def remove(names: tuple[str, ...]) -> None:
    """End a source's workers, and forget it. Their jobs are evicted, and run elsewhere."""
    home = Home(pool_home())
    with file_errors_explained():
        for name in dict.fromkeys(control.find_source(home, each) for each in names):
            control.remove_source(home, name, say)
            click.echo(f"{name} is removed.")
