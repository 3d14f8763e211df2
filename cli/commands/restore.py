"""kuntur restore"""

from functools import partial
from pathlib import Path

import click

from ..pool.home import file_errors_explained


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace a queue or a history that has jobs.")
def command(file: Path, force: bool) -> None:
    """Put back what `kuntur backup` saved, into a pool that is stopped or new.

    Jobs that were running, or have finished since, run again. Jobs that were submitted since are
    gone, and new jobs get higher ids than those had.
    """
    from ..backup.host import this_host
    from ..backup.operations import restore

    say = partial(click.echo, err=True)
    with file_errors_explained(), this_host(say, create=True) as host:
        contents = restore(host, file, force=force, say=say)
    click.echo(f"Restored {contents}. The pool can be started now.")
