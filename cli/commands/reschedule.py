"""condor_reschedule: has schedds ask for machines again."""

from collections.abc import Sequence

import click

from ...shared.client import Schedd
from ...shared.client.selection import all_of, expression
from ...shared.protocol.client.pool import Reschedule
from ..common_options import constraint_option, schedd_options
from ..options import CondorCommand, flag


@click.command(cls=CondorCommand)
@click.argument("schedds", nargs=-1, metavar="[SCHEDD]...")
@flag("-all", "everywhere", shortest="-a", help="Every schedd of the pool.")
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
            local.call(Reschedule())
            print('Sent "Reschedule" command to local schedd')
    for each in dict.fromkeys(names):
        with Schedd(each, pool, local.config) as schedd:
            schedd.call(Reschedule())
        print(f'Sent "Reschedule" command to schedd {each}')
