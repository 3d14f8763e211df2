"""kuntur doctor"""

import sys

import click

from ..site.home import this_home


@click.command()
def command() -> None:
    """Check this host, and say how to fix what is wrong.

    It checks your personal pool or, for root, the host's part of a shared pool: the configuration,
    processes, brokers, accounts, certificates, disks, cgroups, mail and jobs' users. It changes
    nothing. The exit status is 1 if a check fails, and 0 if there are at most warnings.
    """
    from ..site.doctor import examine
    from ..site.doctor.findings import Level

    failed = False
    for finding in examine(this_home()):
        click.echo(f"{finding.level:<4}  {finding.subject}: {finding.text}")
        if finding.fix:
            click.echo(f"      fix: {finding.fix}")
        failed |= finding.level is Level.FAIL
    sys.exit(int(failed))
