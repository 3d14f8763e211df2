"""What a caller hands to `build`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from ..job.cluster import Cluster
from ..macros import Location, MacroError, Source

Item = str | Mapping[str, object]


class Frame(NamedTuple):
    """A table that a program gives in place of items. Its cells are data."""

    headings: list[str]
    rows: list[list[str]]


class Description(NamedTuple):
    """A submit file and what a command line or a program adds to it; `_replace` sets the rest."""

    text: str = ""
    name: str = "<text>"
    macros: Sequence[tuple[str, str]] = ()  # set before the text is read
    append: Sequence[str] = ()  # lines that run before each queue statement
    overrides: Sequence[tuple[str, str]] = ()  # set after those lines
    queue: str | None = None  # what follows `queue`, for a text that has no such statement
    items: Iterable[Item] | Frame | None = None  # a set of macros, or an $(Item), for each job

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(text)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_source(Source.from_file(path))

    @classmethod
    def from_source(cls, source: Source) -> Self:
        if source.was_utf16:  # HTCondor cannot read one either
            raise MacroError(
                "a submit file cannot be UTF-16; save it as UTF-8", Location(source.name)
            )
        return cls(source.text, source.name)

    @classmethod
    def from_mapping(cls, commands: Mapping[str, object]) -> Self:
        """Each value is one value: a line break in it starts no new command."""
        return cls(macros=[(name, macro_text(value)) for name, value in commands.items()])


def macro_text(value: object) -> str:
    if isinstance(value, bytes):
        return os.fsdecode(value)
    return "" if value is None else str(value).strip()


def _issue_warning(message: str) -> None:
    import warnings

    warnings.warn(message, stacklevel=2)


class Options(NamedTuple):
    warn: Callable[[str], None] = _issue_warning  # called once for each distinct warning
    directory: str = "."  # where relative paths start
    environ: Mapping[str, str] = os.environ
    dry_run: bool = False  # skip the file checks, and translate features that cannot run yet
    check_files: bool = True
    warn_unused: bool = True
    max_jobs: int | None = None
    single_cluster: bool = False
    # Called whenever a cluster has grown by many jobs, which can then be sent on ahead.
    on_growth: Callable[[Cluster], None] | None = None
