"""condor_status's views of schedds and submitters."""

from collections.abc import Sequence

from ...shared.classad import ClassAd
from ..output.table import Column, table
from .slots import Report, grouped

_COUNTS = ("RunningJobs", "IdleJobs", "HeldJobs")


def schedd_report(schedds: Sequence[ClassAd]) -> Report:
    names = [f"Total{name}" for name in _COUNTS]
    headings = "".join(f"{name:>19}" for name in names)
    sums = "".join(f"{sum(ad.integer(name) for ad in schedds):19}" for name in names)
    totals = [" " * 13 + headings, "", " " * 14, f"{'Total':>14}{sums[1:]}"]
    return Report(_job_counts(schedds, names), totals)


def submitter_report(submitters: Sequence[ClassAd]) -> Report:
    groups = [*sorted(grouped(submitters, lambda ad: ad.string("Name")).items())]
    groups.append(("Total", list(submitters)))
    width = max(len(label) for label, _ in groups)
    *rows, last = (
        label.rjust(width)
        + "".join(f"{sum(ad.integer(name) for ad in ads):11}" for name in _COUNTS)
        for label, ads in groups
    )
    totals = [" " * width + "".join(name.rjust(11) for name in _COUNTS), "", *rows, "", last]
    return Report(_job_counts(submitters, _COUNTS), totals)


def _job_counts(ads: Sequence[ClassAd], names: Sequence[str]) -> list[str]:
    columns = [Column("Name", 15), Column("Machine", 12)]
    columns += [Column(name.rjust(10), align=">") for name in _COUNTS]
    rows = [
        [ad.string("Name"), ad.string("Machine"), *(str(ad.integer(name)) for name in names)]
        for ad in ads
    ]
    return list(table(columns, rows))
