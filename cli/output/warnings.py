"""Prints a command's warnings, at once or when the command ends."""

import sys
from collections.abc import Callable

import click


def warn(text: str) -> None:
    click.echo(f"WARNING: {text}", err=True)


def warnings_last() -> Callable[[str], None]:
    """Return a function that collects warnings, to be printed when the command ends in any way.

    Workflow tools merge stderr into stdout, and take the first word for the job's id.
    """
    warnings: list[str] = []

    def show() -> None:
        try:
            sys.stdout.flush()
        finally:
            for warning in warnings:
                warn(warning)

    click.get_current_context().call_on_close(show)
    return warnings.append
