"""condor_continue"""

from typing import Any

import click

from ..actions import act, action_options
from ..options import CondorCommand


@click.command(cls=CondorCommand)
@action_options
def command(**options: Any) -> None:
    """Let suspended jobs carry on.

    Each goes on from where condor_suspend froze it, on the same machine.
    """
    act("continue", **options)
