"""The warnings of the commands that submit."""

import sys
from collections.abc import Callable

import click


def warnings_last() -> Callable[[str], None]:
    """Takes warnings, and prints them when the command ends, whether or not it succeeds.

    Workflow tools merge stderr into stdout, and take the first word for the job's id.
    """
    warnings: list[str] = []

    def show() -> None:
        try:
            sys.stdout.flush()
        finally:
            for warning in warnings:
                click.echo(f"WARNING: {warning}", err=True)

    click.get_current_context().call_on_close(show)
    return warnings.append
