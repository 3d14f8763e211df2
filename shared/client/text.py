"""Text for people: numbers, times and lists in sentences, and jobs' output made safe to show."""

import math
import re
import time
import zlib
from collections.abc import Iterable, Sequence

from ..job.ids import JobId, to_spans

_MAX_LISTED = 4
_MAX_QUOTE_LENGTH = 300
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_FORMULA_START = re.compile(r", *[-=+@]")
_PERIODS = (("days", 86400), ("h", 3600), ("min", 60))


def plural(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def resource_amount(resource: str, number: float) -> str:
    if resource == "Memory":
        return f"{number:.10g} MB"
    if resource == "Disk":
        return f"{math.floor(number / 1024)} MB" if 1024 <= number < math.inf else f"{number:g} KB"
    noun = {"Cpus": "core", "GPUs": "GPU"}.get(resource)
    return plural(number, noun) if noun else f"{number:g}"


def rough_duration(seconds: float) -> str:
    for unit, size in _PERIODS:
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def local_time(seconds: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (OverflowError, OSError):
        return str(seconds)


def join_names(names: Iterable[str]) -> str:
    """`a, b and c`, or `a, b, c, d and 5 more`."""
    every = list(dict.fromkeys(names))
    if len(every) > _MAX_LISTED + 1:
        every[_MAX_LISTED:] = [f"{len(every) - _MAX_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def job_ranges(jobs: Sequence[JobId]) -> str:
    """`1.0-1.9, 2.0 and 5 more`. The jobs are in order."""
    spans = to_spans(jobs)[:_MAX_LISTED]
    texts = [f"{c}.{p}-{c}.{p + n - 1}" if n > 1 else f"{c}.{p}" for c, p, n in spans]
    rest = len(jobs) - sum(number for _, _, number in spans)
    return ", ".join(texts) + (f" and {rest:,} more" if rest else "")


def truncate(text: str, limit: int = _MAX_QUOTE_LENGTH) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def in_pool(pool: str) -> str:
    """The words that follow the name of a machine in another pool; none for this pool."""
    return f" in pool {pool}" if pool else ""


def terminal_text(data: bytes) -> str:
    """Output as a terminal would leave it: no colours, and a progress bar's last state."""
    text = _TERMINAL_CODES.sub("", data.decode(errors="replace"))
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def printable(text: str) -> str:
    """Text that cannot move the cursor, change colours or start a line of its own."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else " " if each.isspace() else "?" for each in text)


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    """CSV in which users' text stays text, in a spreadsheet and on a terminal."""
    import csv
    import io

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_row, rows))
    return text.getvalue()


def _csv_row(row: Iterable[str]) -> Iterable[str]:
    """One look at the whole row spares most rows a look at each cell."""
    cells = tuple(row)
    joined = "," + ",".join(cells)
    is_plain = joined.isprintable() and not _FORMULA_START.search(joined)
    return cells if is_plain else map(_csv_cell, cells)


def _csv_cell(cell: str) -> str:
    if not cell.isprintable():
        cell = _CONTROLS.sub("?", cell.replace("\r\n", "\n").replace("\r", "\n"))
    # A spreadsheet would run what begins like a formula.
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def short_digest(text: str) -> str:
    """Six hex digits that stand for a text in the name of a group of jobs."""
    return f"{zlib.crc32(ascii(text).encode()):08x}"[:6]
