"""The inputs of `build`: a submit description, and options for reading it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from ..job.submission import Cluster
from ..macros import Location, MacroError, Source

Item = str | Mapping[str, object]


class ItemTable(NamedTuple):
    """A table that a program gives in place of items. Macros in its cells are not expanded."""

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
    items: Iterable[Item] | ItemTable | None = None  # a set of macros, or an $(Item), for each job
    ignores_queue: bool = False  # one job for each of `items`, whatever its queue statement says
    first_job_only: bool = False  # whatever its queue statements say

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
        """A description from keys and values. A line break in a value starts no new command."""
        return cls(macros=[(name, macro_text(value)) for name, value in commands.items()])

    def as_interactive(self) -> Self:
        """For `condor_submit -interactive`. An empty output must not replace a real run's."""
        forced = [("MY.InteractiveJob", "true"), ("output", ""), ("error", "")]
        return self._replace(
            macros=[("description", "interactive job"), *self.macros],
            overrides=[*self.overrides, *forced],
            first_job_only=True,
        )


def macro_text(value: object) -> str:
    if isinstance(value, bytes):
        return os.fsdecode(value)
    return "" if value is None else str(value).strip()


def _issue_warning(message: str) -> None:
    import warnings

    warnings.warn(message, stacklevel=2)


class SubmitOptions(NamedTuple):
    """How `build` reads a description: the caller's folder, environment and command-line flags."""

    warn: Callable[[str], None] = _issue_warning  # called once for each distinct warning
    directory: str = "."  # where relative paths start
    environ: Mapping[str, str] = os.environ
    dry_run: bool = False  # skip the file checks, and translate features that cannot run yet
    check_files: bool = True
    warn_unused: bool = True
    max_jobs: int | None = None
    single_cluster: bool = False
    python_version: str = ""  # the only one that a `python_environment` may have, such as 3.12
    dag: str = ""  # the outermost DAG file, if these are a node's jobs
    recorded: Sequence[str] = ()  # macros that jobs record as variables, such as a node's VARS
    # Called whenever a cluster has grown by many jobs, which can then be sent on ahead.
    on_growth: Callable[[Cluster], None] | None = None
