"""condor_version"""

import click

from ..options import CondorCommand, option, unsupported
from ..views.version import architecture, operating_system, version_lines


@click.command(cls=CondorCommand)
@option("-arch", shortest="-a", is_flag=True, help="Print only the kind of processor.")
@option("-opsys", shortest="-o", is_flag=True, help="Print only the operating system.")
@unsupported("-syscall", "Its standard universe makes no remote system calls.", shortest="-s")
def command(arch: bool, opsys: bool) -> None:
    """Show the version and the platform.

    The version that comes first is that of the HTCondor release whose behaviour Kuntur follows,
    since scripts choose features by it. Kuntur's own is the PackageID.
    """
    parts = [architecture()] * arch + [operating_system()] * opsys
    print(*(parts or version_lines()), sep="\n")
