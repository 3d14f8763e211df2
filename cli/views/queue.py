"""What condor_q shows of a queue as a whole: its banner, batches and totals."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ...shared.client import JobBatch, QueueSummary
from ...shared.job.status import JobStatus
from ...shared.protocol.client.pool import ScheddInfo
from ..output.table import Column, date, table

if TYPE_CHECKING:
    from ...shared.classad import ClassAd

_NO_BATCHES = "OWNER BATCH_NAME      SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS"
_COUNTS = ("  DONE", "  RUN ", "  IDLE", "  HOLD", " TOTAL")
_NAME_WIDTH = 10
_TOTALS = {
    "completed": [JobStatus.COMPLETED],
    "removed": [JobStatus.REMOVED],
    "idle": [JobStatus.IDLE],
    "running": [JobStatus.RUNNING, JobStatus.TRANSFERRING_OUTPUT],
    "held": [JobStatus.HELD],
    "suspended": [JobStatus.SUSPENDED],
}


def banner(schedd: ScheddInfo, now: float | None, submitter: str | None = None) -> list[str]:
    address = f"{schedd.address.partition('?')[0].rstrip('>')}?..."
    line = f"-- Schedd: {schedd.name} : {address}"
    if submitter:
        line = f"-- Submitter: {submitter} : {address} : {schedd.name.rpartition('@')[2]}"
    return source_banner(line, now)


def source_banner(line: str, now: float | None) -> list[str]:
    if now is not None:
        line += time.strftime(" @ %m/%d/%y %H:%M:%S", time.localtime(now))
    return ["", "", line]


def batch_table(
    batches: Sequence[JobBatch], show_done: bool, width: int | None = None
) -> list[str]:
    """condor_q's default table. Long names are cut if the lines would not fit in `width`."""
    if not batches:
        return [_NO_BATCHES]
    batches = sorted(batches, key=lambda batch: batch.first)
    names = [batch.name or f"ID: {batch.first[0]}" for batch in batches]
    room = max(_NAME_WIDTH, *map(len, names))
    lines = list(_batch_lines(batches, names, room, show_done))
    if width and (excess := max(map(len, lines)) - width) > 0:
        return list(_batch_lines(batches, names, max(_NAME_WIDTH, room - excess), show_done))
    return lines


def _batch_lines(
    batches: Sequence[JobBatch], names: Sequence[str], room: int, show_done: bool
) -> Iterator[str]:
    held = any(batch.counts.get(JobStatus.HELD) for batch in batches)
    shown = [heading for heading in _COUNTS if held or heading != "  HOLD"]
    short_owners = all(len(batch.owner) < len("OWNER") for batch in batches)
    columns = [
        Column("OWNER", 8 if short_owners else 0),
        Column("BATCH_NAME", room + 1),
        Column("  SUBMITTED"),
        *(Column(heading, align=">") for heading in shown),
        Column("JOB_IDS"),
    ]
    rows = []
    for batch, name in zip(batches, names, strict=True):
        counts = dict(zip(_COUNTS, _batch_counts(batch, show_done), strict=True))
        cells = [str(counts[heading] or "_") for heading in shown]
        rows.append([batch.owner, name[:room], date(batch.submitted), *cells, _id_range(batch)])
    return table(columns, rows)


def _batch_counts(batch: JobBatch, show_done: bool) -> list[int]:
    counts = _named(batch.counts)
    done = batch.finished if show_done else 0
    waiting = counts["idle"] + counts["suspended"]
    return [done, counts["running"], waiting, counts["held"], batch.total]


def _id_range(batch: JobBatch) -> str:
    (cluster, proc), (last_cluster, last_proc) = batch.first, batch.last
    if cluster != last_cluster:
        return f"{cluster}.{proc} ... {last_cluster}.{last_proc}"
    return f"{cluster}.{proc}" if proc == last_proc else f"{cluster}.{proc}-{last_proc}"


def query_total(counts: Mapping[int, int]) -> str:
    return f"Total for query: {_tally(counts)} "


def total_lines(summary: QueueSummary, user: str | None) -> list[str]:
    """The lines of totals. `user` is the caller, if only their jobs were selected."""
    lines = [query_total(summary.selected)]
    if user:
        lines.append(f"Total for {user}: {_tally(summary.own)} ")
    return [*lines, f"Total for all users: {_tally(summary.everyone)}", ""]


def totals_ad(summary: QueueSummary) -> "ClassAd":
    """The totals for scripts: Jobs, Idle, MyJobs, AllusersHeld and so on."""
    from ...shared.classad import ClassAd

    ad = ClassAd({"MyType": '"Summary"'})
    groups = {"": summary.selected, "My": summary.own, "Allusers": summary.everyone}
    for prefix, counts in groups.items():
        ad.set(f"{prefix}Jobs", sum(counts.values()))
        for name, count in _named(counts).items():
            ad.set(prefix + name.capitalize(), count)
    return ad


def _named(counts: Mapping[int, int]) -> dict[str, int]:
    return {
        name: sum(counts.get(status, 0) for status in statuses)
        for name, statuses in _TOTALS.items()
    }


def _tally(counts: Mapping[int, int]) -> str:
    parts = (f"{count} {name}" for name, count in _named(counts).items())
    return f"{sum(counts.values())} jobs; {', '.join(parts)}"
