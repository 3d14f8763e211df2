"""kuntur relay: the program that a laptop's ssh starts on the submit host."""

import os

import click

from ...shared.client.relay import serve


@click.command()
def command() -> None:
    """Serve a laptop's commands on this submit host.

    Commands start it through ssh when KUNTUR_HOST is set there. It passes their requests to the
    schedd, as the user who logged in, and ends with the connection.
    """
    if os.isatty(0):
        raise click.UsageError("ssh starts this. On your laptop, set KUNTUR_HOST=user@host.")
    serve()
