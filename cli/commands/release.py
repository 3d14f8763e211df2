"""condor_release"""

from typing import Any

import click

from ..actions import act, action_options, reason_option
from ..options import CondorCommand


@click.command(cls=CondorCommand)
@reason_option("ReleaseReason")
@action_options
def command(**options: Any) -> None:
    """Release held jobs, so that they can run again.

    condor_q -hold says why each was held, and condor_qedit can put that right first.
    """
    act("release", **options)
