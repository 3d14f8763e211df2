"""`kuntur`, the command that holds all others."""

import click

from ..shared.version import VERSION
from .commands import command_names, load_command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return command_names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name)


@click.command(cls=_Commands, context_settings={"help_option_names": ["-h", "-help", "--help"]})
@click.version_option(VERSION, "--version", "-version", message="kuntur %(version)s")
def kuntur() -> None:
    """Run batch jobs with HTCondor's commands and files.

    `kuntur up` starts a personal pool. Each condor_x is also `kuntur x`, and `kuntur man x` shows
    its manual.
    """
