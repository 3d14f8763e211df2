"""Reads a job's arguments and environment.

`Arguments` and `Environment` are in the quoted notation of `quoting`. The older `Args` is in the
plain one, and `Env` is separated by semicolons.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ..quoting import QuotingError, join_quoted, split_plain, split_quoted

if TYPE_CHECKING:
    from ..classad import ClassAd


def job_arguments(ad: "ClassAd") -> list[str]:
    """What follows the program's name on the job's command line."""
    return split_quoted(ad.string("Arguments")) or split_plain(ad.string("Args"))


def job_environment(ad: "ClassAd") -> dict[str, str]:
    """The variables that the job's owner asked for."""
    return parse_environment(ad.string("Environment"), ad.string("Env"))


def parse_environment(quoted: str, delimited: str) -> dict[str, str]:
    return parse_quoted(quoted) or parse_delimited(delimited)


def parse_quoted(text: str) -> dict[str, str]:
    return parse_entries(split_quoted(text))


def parse_delimited(text: str) -> dict[str, str]:
    entries = (entry.lstrip() for entry in text.replace("\n", ";").split(";"))
    return parse_entries(filter(None, entries))


def format_quoted(variables: Mapping[str, str]) -> str:
    """The inverse of `parse_quoted`."""
    return join_quoted(f"{name}={value}" for name, value in variables.items())


def parse_entries(entries: Iterable[str]) -> dict[str, str]:
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (name and equals):
            raise QuotingError(f"the environment entry `{entry[:200]}` is not NAME=value")
        variables[name] = value
    return variables
