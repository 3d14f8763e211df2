"""kuntur backup"""

from functools import partial
from pathlib import Path

import click

from ..pool.home import PoolError, file_errors_explained


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
def command(file: Path) -> None:
    """Save this submit host's queue, history and SPOOL to FILE, while the pool runs or not.

    On a central manager, FILE also gets the negotiator's state. It holds jobs' environments, so
    only you can read it. Users' own files, the configuration and credentials are not in it.
    """
    from ..backup.host import this_host
    from ..backup.operations import back_up

    target = file.resolve()
    if not target.parent.is_dir() or (file.exists() and not file.is_file()):
        raise PoolError(f"Cannot write {file}: name a regular file in a folder that exists.")
    with file_errors_explained(), this_host(partial(click.echo, err=True), create=False) as host:
        contents = back_up(host, target)
    click.echo(f"Saved {contents} to {file}")
