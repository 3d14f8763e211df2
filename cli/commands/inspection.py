"""kuntur ps"""

import json
from collections.abc import Iterator

import click

from ..pool.status import Status, no_pool, read_status
from ..site.home import this_home


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a list of {name, pid} objects.")
def command(as_json: bool) -> None:
    """List your personal pool's processes or, for root, this host's of a shared pool.

    With no pool running, the exit status is 1, and the JSON list is empty.
    """
    home = this_home()
    status = read_status(home)
    rows = list(_rows(status)) if status else []
    if as_json:
        # epmd is a part of RabbitMQ's runtime, not a member of the pool.
        members = [{"name": kind, "pid": pid} for kind, _, pid, _ in rows if pid and kind != "epmd"]
        click.echo(json.dumps(members))
    elif rows:
        click.echo(f"{'PID':>8}  {'STATE':<8}  NAME")
        for _, label, pid, state in rows:
            click.echo(f"{pid or '-':>8}  {state:<8}  {label}")
    if not status or not rows:
        raise no_pool(home)
    if not status.master.is_alive:
        advice = f"`{home.start_command}` replaces it, and keeps running jobs"
        click.echo(f"The master is gone. {advice}.", err=True)


def _rows(status: Status) -> Iterator[tuple[str, str, int | None, str]]:
    supervised = status.master.is_alive
    if supervised:
        yield "master", "master", status.master.pid, status.phase
    for entry in status.entries:
        if entry.process and entry.process.is_alive:
            state = "running" if entry.ready else "starting"
            yield entry.kind, entry.label, entry.process.pid, state
        elif supervised and status.phase != "stopping":
            yield entry.kind, entry.label, None, "waiting"
