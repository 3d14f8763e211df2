"""condor_rm"""

from typing import Any

import click

from ..actions import act, action_options, reason_option
from ..options import CondorCommand, option


@click.command(cls=CondorCommand)
@option(
    "-forcex", shortest="-f", is_flag=True, help="Drop removed (X) jobs from the queue at once."
)
@reason_option("RemoveReason")
@action_options
def command(forcex: bool, **options: Any) -> None:
    """Remove jobs from the queue.

    A running job's whole process tree is ended. A job with leave_in_queue stays in the queue as X
    until it is removed again with -forcex.
    """
    act("forcex" if forcex else "remove", **options)
