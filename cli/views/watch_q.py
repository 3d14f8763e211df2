"""One frame of condor_watch_q: the table, the progress bar and the summary."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import click

from ...shared.client.watch.log_tracker import ACTIVE, TrackedCluster
from ...shared.eventlog.text_format import one_line
from ...shared.job.status import JobStatus

Counts = Counter[JobStatus]

_COLUMNS = {
    JobStatus.REMOVED: "REMOVED",
    JobStatus.HELD: "HELD",
    JobStatus.SUSPENDED: "SUSPENDED",
    JobStatus.IDLE: "IDLE",
    JobStatus.RUNNING: "RUN",
    JobStatus.COMPLETED: "DONE",
}
_ALWAYS_SHOWN = (JobStatus.IDLE, JobStatus.RUNNING, JobStatus.COMPLETED)
_BAR = {
    JobStatus.COMPLETED: ("#", "green"),
    JobStatus.RUNNING: ("=", "cyan"),
    JobStatus.IDLE: ("-", "bright_yellow"),
    JobStatus.HELD: ("!", "red"),
    JobStatus.SUSPENDED: ("!", "red"),
    JobStatus.REMOVED: ("!", "red"),
}
_SUMMARY_ORDER = ("completed", "removed", "idle", "running", "held", "suspended")
_WIDEST_BAR = 79


class FrameOptions(NamedTuple):
    """The options of condor_watch_q that shape a frame, under their own names."""

    groupby: str = "batch"
    table: bool = True
    progress: bool = True
    row_progress: bool = True
    summary: bool = True
    summary_type: str = "totals"
    updated_at: bool = True
    abbreviate: bool = False


def frame(
    clusters: Iterable[TrackedCluster],
    batch_names: Mapping[int, str],
    layout: FrameOptions,
    width: int,
    now: str,
) -> str:
    """The text to show, with colour codes."""
    groups: dict[str, list[TrackedCluster]] = {}
    for cluster in sorted(clusters, key=lambda each: each.number):
        groups.setdefault(_label(cluster, batch_names, layout), []).append(cluster)
    totals = _counts(cluster for group in groups.values() for cluster in group)
    sections = [
        "\n".join(_table(groups, totals, layout, width)) if layout.table else "",
        progress_bar(totals, width) if layout.progress else "",
        _summary(totals, layout.summary_type) if layout.summary else "",
        f"Updated at {now}" if layout.updated_at else "",
    ]
    return "\n\n".join(filter(None, sections))


def progress_bar(counts: Counts, width: int) -> str:
    room = max(min(width, _WIDEST_BAR) - 2, 0)
    if not counts.total():
        return f"[{' ' * room}]"
    lengths = {status: room * counts[status] // counts.total() for status in _BAR}
    lengths[max(_BAR, key=counts.__getitem__)] += room - sum(lengths.values())
    parts = (click.style(mark * lengths[status], colour) for status, (mark, colour) in _BAR.items())
    return f"[{''.join(parts)}]"


def _counts(clusters: Iterable[TrackedCluster]) -> Counts:
    return sum((cluster.counts for cluster in clusters), Counter())


def _label(cluster: TrackedCluster, batch_names: Mapping[int, str], layout: FrameOptions) -> str:
    if layout.groupby == "log":
        return one_line(_short_path(cluster.log, layout.abbreviate))
    if layout.groupby == "cluster":
        return str(cluster.number)
    return one_line(batch_names.get(cluster.number) or f"ID: {cluster.number}")


def _short_path(path: str, abbreviate: bool) -> str:
    bases = {".": os.getcwd(), "~": os.path.expanduser("~"), "": ""}
    spellings = [
        (mark + path[len(base) :], base)
        for mark, base in bases.items()
        if path.startswith(f"{base}/")
    ]
    shortest, folder = min(spellings, key=lambda spelling: len(spelling[0]))
    if not abbreviate:
        return shortest
    parts = shortest.split("/")
    for index, name in enumerate(parts[1:-1], 1):
        parts[index] = _unique_prefix(name, folder or "/")
        folder = f"{folder}/{name}"
    return "/".join(parts)


def _unique_prefix(name: str, folder: str) -> str:
    try:
        others = [other for other in os.listdir(folder) if other != name]
    except OSError:
        return name
    prefixes = (name[:length] for length in range(1, len(name)))
    return next((p for p in prefixes if not any(other.startswith(p) for other in others)), name)


def _table(
    groups: dict[str, list[TrackedCluster]], totals: Counts, layout: FrameOptions, width: int
) -> list[str]:
    shown = [status for status in _COLUMNS if totals[status] or status in _ALWAYS_SHOWN]
    heading = [layout.groupby.upper(), *(_COLUMNS[status] for status in shown), "TOTAL", "JOB_IDS"]
    counts = [_counts(group) for group in groups.values()]
    rows = [
        [f"{cell} " for cell in (label, *(n[s] or "-" for s in shown), n.total(), _job_ids(group))]
        for (label, group), n in zip(groups.items(), counts, strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    lines = [_aligned(heading, widths).rstrip()[:width]]
    for row, row_counts in zip(rows, counts, strict=True):
        text = _aligned(row, widths)
        room = width - len(text)
        bar = progress_bar(row_counts, room) if layout.row_progress and room > 10 else ""
        lines.append(click.style(text if bar else text.rstrip()[:width], _colour(row_counts)) + bar)
    return lines


def _aligned(cells: list[str], widths: list[int]) -> str:
    numbers = [cell.rjust(width) for cell, width in zip(cells[1:-1], widths[1:-1], strict=True)]
    return "  ".join([cells[0].ljust(widths[0]), *numbers, cells[-1].ljust(widths[-1])])


def _job_ids(group: list[TrackedCluster]) -> str:
    active = [
        (cluster.number, proc)
        for cluster in group
        for proc, status in cluster.jobs.items()
        if status in ACTIVE
    ]
    ends = sorted({min(active), max(active)}) if active else []
    return (" ... " if len(active) > 2 else ", ").join(f"{number}.{proc}" for number, proc in ends)


def _colour(counts: Counts) -> str:
    if counts[JobStatus.HELD]:
        return "red"
    if counts[JobStatus.COMPLETED] == counts.total():
        return "green"
    if counts[JobStatus.RUNNING]:
        return "cyan"
    return "yellow" if counts[JobStatus.IDLE] else "bright_white"


def _summary(totals: Counts, kind: str) -> str:
    total = totals.total()
    counts = {word: totals[JobStatus[word.upper()]] for word in _SUMMARY_ORDER}
    if kind == "percentages":
        parts = [f"{100 * count / (total or 1):.0f}% {word}" for word, count in counts.items()]
    else:
        parts = [f"{count} {word}" for word, count in counts.items() if count]
    return f"Total: {total} jobs; {', '.join(parts)}".rstrip("; ")
