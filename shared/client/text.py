"""Numbers, times and lists, as a sentence has them."""

import math
import time
from collections.abc import Iterable, Sequence

from ...shared.classad import ClassAd
from ...shared.job.ids import JobId, as_spans

_MOST_LISTED = 4
_LONGEST_QUOTE = 300
_PERIODS = (("days", 86400), ("h", 3600), ("min", 60))


def count(number: float, noun: str) -> str:
    return f"{number:,.10g} {noun}{'' if number == 1 else 's'}"


def amount(resource: str, number: float) -> str:
    if resource == "Memory":
        return f"{number:.10g} MB"
    if resource == "Disk":
        return f"{math.floor(number / 1024)} MB" if 1024 <= number < math.inf else f"{number:g} KB"
    return (
        count(number, noun)
        if (noun := {"Cpus": "core", "GPUs": "GPU"}.get(resource))
        else f"{number:g}"
    )


def period(seconds: float) -> str:
    for unit, size in _PERIODS:
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def moment(seconds: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (OverflowError, OSError):
        return str(seconds)


def some(names: Iterable[str]) -> str:
    """`a, b and c`, cut short."""
    every = list(dict.fromkeys(names))
    if len(every) > _MOST_LISTED + 1:
        every[_MOST_LISTED:] = [f"{len(every) - _MOST_LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def some_jobs(jobs: Sequence[JobId]) -> str:
    spans = as_spans(jobs)[:_MOST_LISTED]
    texts = [f"{c}.{p}-{c}.{p + n - 1}" if n > 1 else f"{c}.{p}" for c, p, n in spans]
    rest = len(jobs) - sum(number for _, _, number in spans)
    return ", ".join(texts) + (f" and {rest:,} more" if rest else "")


def clipped(text: str, longest: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= longest else f"{text[:longest]}..."


def job_name(job: ClassAd) -> str:
    return f"{job.integer('ClusterId')}.{job.integer('ProcId')}"


def in_pool(pool: str) -> str:
    """What follows a machine's name, which may be any pool's."""
    return f" in pool {pool}" if pool else ""
