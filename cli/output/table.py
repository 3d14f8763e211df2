"""Text tables, and the ways in which their cells show dates and durations."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from ...shared.client.text import printable


class Column(NamedTuple):
    """A table's column, as wide as its widest cell. The heading is on the left, with its spaces."""

    heading: str
    width: int = 0
    align: Literal["<", ">"] = "<"


def table(
    columns: Sequence[Column], rows: Sequence[Sequence[str]], ragged: bool = True
) -> Iterator[str]:
    """The line of headings, then a line for each row. A `ragged` last column is not padded."""
    widths = [max(column.width, len(column.heading)) for column in columns]
    for index, cells in enumerate(zip(*rows, strict=True)):
        widths[index] = max(widths[index], max(map(len, cells)))
    if ragged and columns[-1].align == "<":
        widths[-1] = 0
    sized = list(zip(columns, widths, strict=True))
    yield " ".join(column.heading.ljust(width) for column, width in sized)
    template = " ".join(f"%{'-' * (column.align == '<')}{width}s" for column, width in sized)
    for row in rows:
        yield template % tuple(row)


def print_lines(lines: Iterable[str], width: int | None = None) -> None:
    """Print the lines of a view, whose cells may hold anyone's text."""
    pending = []
    for line in lines:
        pending.append(printable(line[:width]))
        if len(pending) == 1000:
            print("\n".join(pending))
            pending.clear()
    if pending:
        print("\n".join(pending))


@lru_cache(maxsize=1024)
def date(moment: int) -> str:
    """` 1/5  08:00`, in local time."""
    try:
        local = time.localtime(moment)
    except (OverflowError, OSError):
        return "    ???    "
    return f"{local.tm_mon:2}/{local.tm_mday:<2} {local.tm_hour:02}:{local.tm_min:02}"


@lru_cache(maxsize=1024)
def duration(seconds: int) -> str:
    """`0+00:16:40`: days, then hours, minutes and seconds."""
    minutes, seconds = divmod(max(seconds, 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours // 24}+{hours % 24:02}:{minutes:02}:{seconds:02}"
