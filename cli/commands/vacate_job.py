"""condor_vacate_job"""

from typing import Any

import click

from ..actions import act, action_options
from ..options import CondorCommand, option


@click.command(cls=CondorCommand)
@option("-fast", shortest="-f", is_flag=True, help="Kill the jobs at once.")
@action_options
def command(fast: bool, **options: Any) -> None:
    """Take running jobs off their machines, to start again later.

    A job gets its kill_sig and time to save its work, and then is idle in the queue.
    """
    act("kill" if fast else "vacate", **options)
