"""condor_suspend"""

from typing import Any

import click

from ..actions import act, action_options
from ..options import CondorCommand


@click.command(cls=CondorCommand)
@action_options
def command(**options: Any) -> None:
    """Freeze running jobs.

    A suspended job keeps its slot and its memory until condor_continue lets it carry on.
    """
    act("suspend", **options)
