"""condor_chirp's manual and `kuntur chirp`. The program itself is `shared.chirp.tool`."""

import click

from ...shared.chirp import tool
from ..options import CondorCommand


@click.command(
    cls=CondorCommand,
    context_settings={"allow_interspersed_args": False},
    help=f"""From inside a job, change its ad, add to its event log, or use files in its initialdir.

The submit file needs `want_io_proxy = true`, except for delayed updates, whose names begin with
Chirp. A VALUE is a ClassAd expression, so a string has double quotes. REMOTE is a file in the job's
initialdir on the submit host, and a LOCAL of - is stdin or stdout.

\b
{tool.USAGE}
""",
)
@click.argument("words", nargs=-1, metavar="COMMAND [ARGUMENT]...")
def command(words: tuple[str, ...]) -> None:
    click.get_current_context().exit(tool.main(list(words)))
