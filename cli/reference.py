"""What man pages and completion scripts say of a command, read from its click definition."""

import inspect
from typing import NamedTuple

import click

from .commands import command_names, load_command, program_name


class Entry(NamedTuple):
    """An option."""

    names: list[str]
    value: str  # what follows it, or empty for a flag
    help: str


class Reference(NamedTuple):
    name: str  # after `kuntur`
    program: str
    summary: str
    usage: str
    paragraphs: list[str]
    options: list[Entry]


def describe(name: str, program: str, command: click.Command) -> Reference:
    context = click.Context(command, info_name=program, **command.context_settings)
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    options = [
        Entry(
            [*each.opts, *each.secondary_opts],
            "" if each.is_flag else each.make_metavar(context),
            each.help or "",
        )
        for each in command.get_params(context)
        if isinstance(each, click.Option) and not each.hidden
    ]
    summary = " ".join(paragraphs[0].split()).removesuffix(".")
    usage = " ".join(command.collect_usage_pieces(context))
    return Reference(name, program, summary, usage, paragraphs, options)


def describe_all() -> list[Reference]:
    return [
        describe(name, program_name(name), command)
        for name in command_names()
        if (command := load_command(name))
    ]
