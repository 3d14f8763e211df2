"""condor_hold"""

from typing import Any

import click

from ..actions import act, action_options, reason_option
from ..options import CondorCommand, option


@click.command(cls=CondorCommand)
@reason_option("HoldReason")
@option("-subcode", shortest="-s", default=0, metavar="N", help="Set the HoldReasonSubCode.")
@action_options
def command(**options: Any) -> None:
    """Hold jobs, so that they do not run until they are released.

    A running job is stopped, and starts afresh after condor_release.
    """
    act("hold", **options)
