"""kuntur backup and kuntur restore, which save a submit host's state and put it back."""

from pathlib import Path

import click

from ...deploy.home import PoolError, file_errors_explained
from ._deploy import say


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
def backup(file: Path) -> None:
    """Save this submit host's queue, history and SPOOL to FILE, while the pool runs or not.

    On a central manager, FILE also gets the negotiator's state. It holds jobs' environments, so
    only you can read it. Users' own files, the configuration and credentials are not in it.
    """
    from ...deploy.backup import operations

    target = file.resolve()
    if not target.parent.is_dir() or (file.exists() and not file.is_file()):
        raise PoolError(f"Cannot write {file}: name a regular file in a folder that exists.")
    with file_errors_explained(), operations.this_host(say, create=False) as host:
        contents = operations.back_up(host, target)
    click.echo(f"Saved {contents} to {file}")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace a queue or a history that has jobs.")
def restore(file: Path, force: bool) -> None:
    """Put back what `kuntur backup` saved, into a pool that is stopped or new.

    Jobs that were running, or have finished since, run again. Jobs that were submitted since are
    gone, and new jobs get higher ids than those had.
    """
    from ...deploy.backup import operations

    with file_errors_explained(), operations.this_host(say, create=True) as host:
        contents = operations.restore(host, file, force=force, say=say)
    click.echo(f"Restored {contents}. The pool can be started now.")
