"""Reads a job set file: a name, a table, and jobs that are each queued once for every row.

name = fits
iterator = table sample,seed rows.csv    # or `{`, the rows, and `}`
job input=sample fit.sub                 # or `{`, a submit description, and `}`
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..config import Config
from ..job.submission import Cluster
from ..macros import Location, Source, SourceLine
from ..macros.hints import likely_mistake, with_hint
from ..macros.source import excerpt
from .description import Description, SubmitOptions
from .item_lists import Lines
from .name_clashes import ClaimedFiles
from .reader import build
from .values import SubmitError, unquoted

_NAME = r"[^\W\d][\w.]*+"
_ALIAS = rf"{_NAME}\s*+=\s*+{_NAME}"
_ITERATOR = re.compile(rf"=\s*+table\s++({_NAME}(?:\s*+,\s*+{_NAME})*+)(?=[\s{{])\s*+(.+)", re.I)
_JOB = re.compile(rf"({_ALIAS}(?:(?:\s*+,\s*+|\s++){_ALIAS})*+(?![^\s{{]))?+\s*+(.+)")
_OPENS_BLOCK = re.compile(r"(job|iterator\s*=)(\s.*)?\{", re.IGNORECASE)

Row = dict[str, str]  # by the lower-case names of the variables


class SetMember(NamedTuple):
    """A `job` statement."""

    description: Description
    aliases: dict[str, str]  # for each name that the job uses, the table's variable
    location: Location


class JobSetFile(NamedTuple):
    """What a job set file says."""

    name: str
    rows: list[Row]
    members: list[SetMember]


def build_job_set(
    path: str, config: Config, new_cluster: Callable[[], int], options: SubmitOptions
) -> tuple[str, list[Cluster]]:
    """The set's name and its clusters. As with `build`, nothing is queued."""
    name, rows, members = read_job_set(Source.from_file(path), options.warn)
    clusters, claimed = [], ClaimedFiles()
    for description, aliases, location in members:
        description = description._replace(
            items=[row | {alias: row[own] for alias, own in aliases.items()} for row in rows],
            overrides=[("jobset", name.replace("$", "$(DOLLAR)"))],
            ignores_queue=True,
        )
        try:
            clusters += build(description, config, new_cluster, options, claimed)
        except SubmitError as error:
            if not error.location or not error.location.line:
                error.location = location
            raise
    return name, clusters


def read_job_set(source: Source, warn: Callable[[str], None]) -> JobSetFile:
    name = ""
    rows: list[Row] = []
    members: list[SetMember] = []
    for line in source:
        try:
            if line.keyword == "job":
                members.append(_member(line, source))
            elif line.keyword == "name" and not name:
                name = _name(line, warn)
            elif line.keyword == "iterator" and not rows:
                rows = _table(line, source, warn)
            elif line.keyword in ("name", "iterator"):
                raise SubmitError(f"a job set has only one {line.keyword}")
            else:
                raise SubmitError(f"expected name, iterator or job, not `{excerpt(line.text)}`")
        except SubmitError as error:
            if not error.location:
                error.problem = with_hint(error.problem, line.text)
            raise error.at(line.location) from None
    for part, what in ((name, "a name"), (rows, "an iterator"), (members, "a job")):
        if not part:
            raise SubmitError(f"a job set needs {what}", Location(source.name))
    for member in members:
        if unknown := [each for each in member.aliases.values() if each not in rows[0]]:
            problem = f"the iterator has no variable {unknown[0]}, only {', '.join(rows[0])}"
            raise SubmitError(problem, member.location)
    return JobSetFile(name, rows, members)


def _name(line: SourceLine, warn: Callable[[str], None]) -> str:
    if not line.rest.startswith("=") or not (name := unquoted(line.rest[1:].strip()).strip()):
        raise SubmitError("expected `name = NAME`")
    if cause := likely_mistake(f" {name}"):
        warn(f"{line.location}: name = {excerpt(name)}: {cause}")
    return name


def _member(line: SourceLine, source: Source) -> SetMember:
    if not (match := _JOB.fullmatch(line.rest)) or line.rest.startswith("="):
        raise SubmitError("expected `job [NAME=VARIABLE,...] FILE`, or `{` in place of FILE")
    pairs = re.findall(rf"({_NAME})\s*=\s*({_NAME})", (match[1] or "").lower())
    if match[2] != "{":
        return SetMember(Description.from_file(unquoted(match[2])), dict(pairs), line.location)
    lines = _block(source)
    # Blank lines come first, so that messages have the line numbers of the set's file.
    text = "\n" * (lines[0][0] - 1 if lines else 0) + "\n".join(text for _, text in lines)
    return SetMember(Description(text, source.name), dict(pairs), line.location)


def _table(line: SourceLine, source: Source, warn: Callable[[str], None]) -> list[Row]:
    if not (match := _ITERATOR.fullmatch(line.rest)):
        raise SubmitError("expected `iterator = table VARIABLE,... FILE`, or `{` in place of FILE")
    names = [name.strip().lower() for name in match[1].split(",")]
    if len(set(names)) < len(names):
        raise SubmitError("the iterator names a variable twice")
    if match[2] == "{":
        file = source.name
        lines = [each for each in _block(source) if not each[1].lstrip().startswith("#")]
    else:
        file = unquoted(match[2])
        lines = list(Source.from_file(file).rows())
    rows = []
    doubts = []
    for number, text in lines:
        if not text.replace(",", "").strip():  # how a spreadsheet saves an empty row
            continue
        cells = [cell.strip() for cell in (text.split(",") if len(names) > 1 else [text])]
        subject, where = f"`{excerpt(text.strip())}`", Location(file, number)
        if len(cells) < len(names) or any(cells[len(names) :]):
            problem = f"{subject} is not {len(names)} values between commas, for {match[1]}"
            raise SubmitError(problem, where)
        rows.append(row := dict(zip(names, cells, strict=False)))
        if doubt := _doubt_about(row):
            doubts.append(f"{where}: {subject} makes jobs; {doubt}")
    if not rows:
        raise SubmitError("the iterator's table has no rows")
    if doubts:
        warn(doubts[0])
    return rows


def _doubt_about(row: Row) -> str | None:
    if all(name == unquoted(cell).lower() for name, cell in row.items()):
        return "if it is headings, delete it"
    if any(unquoted(cell) != cell for cell in row.values()):
        return "its quotes are part of the values"
    return likely_mistake(",".join(row.values()))


def _block(source: Source) -> Lines:
    """The lines up to a lone `}`."""
    lines: Lines = []
    for number, text in source.rows():
        if text.strip() == "}":
            return lines
        if _OPENS_BLOCK.fullmatch(text.strip()):
            break
        lines.append((number, text))
    raise SubmitError("this `{` needs a `}` on a line of its own to close it")
