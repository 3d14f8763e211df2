"""What man pages and completion scripts say of a command, read from its click definition."""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

import click

from .catalog import command_names, load_command, program_name


class OptionReference(NamedTuple):
    """One option of a command."""

    names: list[str]
    value: str  # what follows it, or empty for a flag
    help: str


class CommandReference(NamedTuple):
    """One command: its names, its usage, its description and its options."""

    name: str  # after `kuntur`
    program: str
    summary: str
    usage: str
    paragraphs: list[str]
    options: list[OptionReference]
    subcommands: "list[CommandReference]"  # as `htcondor` has nouns, and each of those has verbs

    def with_descendants(self) -> "Iterator[CommandReference]":
        yield self
        for each in self.subcommands:
            yield from each.with_descendants()


def describe(name: str, program: str, command: click.Command) -> CommandReference:
    context = click.Context(command, info_name=program, **command.context_settings)
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    options = [
        OptionReference(
            [*each.opts, *each.secondary_opts],
            "" if each.is_flag else each.make_metavar(context),
            each.help or "",
        )
        for each in command.get_params(context)
        if isinstance(each, click.Option) and not each.hidden
    ]
    summary = " ".join(paragraphs[0].split()).removesuffix(".")
    usage = " ".join(command.collect_usage_pieces(context))
    subcommands = [
        describe(f"{name} {word}", f"{program} {word}", each)
        for word, each in (command.commands if isinstance(command, click.Group) else {}).items()
    ]
    return CommandReference(name, program, summary, usage, paragraphs, options, subcommands)


def describe_all() -> list[CommandReference]:
    return [
        describe(name, program_name(name), command)
        for name in command_names()
        if (command := load_command(name))
    ]
