"""condor_userprio's table."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from ...shared.classad import ClassAd
from ..output.table import date, duration

NO_GROUP = "<none>"


class _PriorityField(NamedTuple):
    """A column of condor_userprio's table, with a heading of two lines."""

    top: str
    bottom: str
    views: str  # the options that show it
    cell: Callable[[ClassAd], str]
    of_users: bool = True
    of_groups: bool = True


def is_group(ad: ClassAd) -> bool:
    return ad.boolean("IsAccountingGroup")


def _number(value: float, width: int) -> str:
    text = f"{value:.2f}"
    return text if len(text) <= width else f"{value:.{width - 6}g}"


def _real(name: str, width: int, unit: float = 1) -> Callable[[ClassAd], str]:
    return lambda ad: _number(ad.real(name) / unit, width)


def _moment(name: str) -> Callable[[ClassAd], str]:
    def cell(ad: ClassAd) -> str:
        if not (moment := ad.integer(name)) or "?" in date(moment):
            return ""
        local = time.localtime(moment)
        return f"{local.tm_mon}/{time.strftime('%d/%Y %H:%M', local)}"

    return cell


def _real_priority(ad: ClassAd) -> str:
    return _number(ad.real("Priority") / (ad.real("PriorityFactor") or 1), 8)


def _since_use(ad: ClassAd) -> str:
    if ad.real("WeightedResourcesUsed"):
        return "<now>"
    last = ad.integer("LastUsageTime")
    return duration(ad.integer("LastUpdate") - last)[:-3] if last else ""


def _surplus(ad: ClassAd) -> str:
    return {"byquota": "ByQuota", "regroup": "Regroup"}.get(ad.string("SurplusPolicy"), "no")


def _bound(name: str, none: int) -> Callable[[ClassAd], str]:
    return lambda ad: "" if ad.integer(name, none) == none else str(ad.integer(name))


def _cores(ad: ClassAd) -> str:
    return str(ad.integer("WeightedResourcesUsed"))


_hours = _real("WeightedAccumulatedUsage", 12, 3600)

_FIELDS = (
    _PriorityField("Effective", "  Quota  ", "quotas", _real("EffectiveQuota", 9), of_users=False),
    _PriorityField(
        " Config  ", "  Quota  ", "quotas most", _real("ConfigQuota", 9), of_users=False
    ),
    _PriorityField("  Use  ", "Surplus", "quotas most", _surplus, of_users=False),
    _PriorityField(" Subtree ", "  Quota  ", "quotas", _real("SubtreeQuota", 9), of_users=False),
    _PriorityField(
        " Effective  ", "  Priority  ", "priority most", _real("Priority", 12), of_groups=False
    ),
    _PriorityField("  Real  ", "Priority", "priority", _real_priority, of_groups=False),
    _PriorityField("Priority ", " Factor  ", "priority most", _real("PriorityFactor", 9)),
    _PriorityField("Wghted", "In Use", "usage most", _cores),
    _PriorityField("Total Usage ", "(wghted-hrs)", "usage most", _hours),
    _PriorityField("     Usage      ", "   Start Time   ", "usage", _moment("BeginUsageTime")),
    _PriorityField("      Last      ", "   Usage Time   ", "usage", _moment("LastUsageTime")),
    _PriorityField("Time Since", "Last Usage", "most", _since_use),
    _PriorityField(
        " Weighted ", "Requested ", "quotas most", _real("Requested", 10), of_users=False
    ),
    _PriorityField("Submitter", " Ceiling ", "most", _bound("Ceiling", -1), of_groups=False),
)
_FLOOR = _PriorityField("Submitter", "  Floor  ", "most", _bound("Floor", 0), of_groups=False)


def priority_table(
    rows: Sequence[ClassAd], everyone: Sequence[ClassAd], views: Collection[str], indent: bool
) -> Iterator[str]:
    """The table of `rows`, in their order, and the totals of the users among `everyone`."""
    users = [ad for ad in everyone if not is_group(ad)]
    only_quotas = set(views) == {"quotas"}
    has_groups = "quotas" in views or any(map(is_group, rows))
    fields = [
        field
        for field in (*_FIELDS, *[_FLOOR] * any(ad.integer("Floor") for ad in users))
        if "all" in views or set(field.views.split()) & set(views)
        if field.of_users or has_groups
    ]
    rows = [ad for ad in rows if is_group(ad) or not only_quotas]
    names = ["  " * (indent and not is_group(ad)) + ad.string("Name") for ad in rows]
    footer = f"Number of users: {len(users)}"
    width = max(map(len, [*names, footer]))

    def line(name: str, cells: Sequence[str]) -> str:
        sized = (cell.rjust(len(field.top)) for field, cell in zip(fields, cells, strict=True))
        return " ".join([name.ljust(width), *sized])

    top, bottom = ("Group", "  User Name") if indent else ("", "User Name")
    if only_quotas:
        top, bottom = "", "Group Name"
    rule = line("-" * width, ["-" * len(field.top) for field in fields])
    yield line(top, [field.top for field in fields])
    yield line(bottom, [field.bottom for field in fields])
    yield rule
    for name, ad in zip(names, rows, strict=True):
        shown = (field.of_groups if is_group(ad) else field.of_users for field in fields)
        yield line(name, [f.cell(ad) if s else "" for f, s in zip(fields, shown, strict=True)])
    yield rule
    totals = summed(ClassAd({"SurplusPolicy": '"byquota"'}), users)
    yield line(
        footer, [f.cell(totals) if f.cell in (_cores, _hours, _surplus) else "" for f in fields]
    )


def summed(ad: ClassAd, parts: Sequence[ClassAd]) -> ClassAd:
    """`ad`, with the usage of all the `parts` together."""
    total = ClassAd(parent=ad)
    for name in ("WeightedResourcesUsed", "WeightedAccumulatedUsage", "Requested"):
        total.set(name, sum((part.real(name) for part in parts), 0.0))
    total.set("LastUsageTime", max((part.integer("LastUsageTime") for part in parts), default=0))
    return total
