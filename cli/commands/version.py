"""condor_version: prints the version and the platform."""

import click

from ...shared.system.os_release import architecture, operating_system
from ..options import CondorCommand, flag, unsupported
from ..views.version import version_lines


@click.command(cls=CondorCommand)
@flag("-arch", shortest="-a", help="Print only the kind of processor.")
@flag("-opsys", shortest="-o", help="Print only the operating system.")
@unsupported("-syscall", "Its standard universe makes no remote system calls.", shortest="-s")
def command(arch: bool, opsys: bool) -> None:
    """Show the version and the platform.

    The version that comes first is that of the HTCondor release whose behaviour Kuntur follows,
    since scripts choose features by it. Kuntur's own is the PackageID.
    """
    parts = [architecture()] * arch + [operating_system()] * opsys
    print(*(parts or version_lines()), sep="\n")
