"""kuntur master"""

import sys

import click

from ..site.home import site_home


@click.command()
def command() -> None:
    """Run this host's part of a shared pool in the foreground, as kuntur.service does.

    Logs go to standard error as JSON lines. SIGTERM stops the daemons and leaves jobs running for
    the next master. Ctrl-C, SIGQUIT and `kuntur stop` evict the jobs too.
    """
    from ..site.master import run_master

    sys.exit(run_master(site_home()))
