"""condor_reschedule"""

from collections.abc import Sequence

import click

from ...shared.client import Schedd
from ..options import CondorCommand, option
from ..selecting import all_of, constraint_option, expression, schedd_options


@click.command(cls=CondorCommand)
@click.argument("schedds", nargs=-1, metavar="[SCHEDD]...")
@option("-all", "everywhere", shortest="-a", is_flag=True, help="Every schedd of the pool.")
@constraint_option()
@schedd_options
def command(
    schedds: Sequence[str],
    everywhere: bool,
    constraints: Sequence[str],
    name: str | None,
    pool: str | None,
) -> None:
    """Have a schedd ask again for machines for its idle jobs.

    This is seldom needed: submissions, edits and freed slots start matching by themselves.
    """
    names = [*schedds, *([name] if name else [])]
    with Schedd(pool=pool) as local:
        if everywhere or constraints:
            ads = local.ads("schedds", all_of(map(expression, constraints)))
            names += sorted(ad.string("Name") for ad in ads)
        elif not names:
            local.reschedule()
            print('Sent "Reschedule" command to local schedd')
    for each in dict.fromkeys(names):
        with Schedd(each, pool, local.config) as schedd:
            schedd.reschedule()
        print(f'Sent "Reschedule" command to schedd {each}')
