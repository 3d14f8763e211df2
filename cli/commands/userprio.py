"""condor_userprio: shows and changes the negotiator's records of users and groups."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import click

from ...shared.classad import ClassAd, is_true, parse
from ...shared.classad.formats import write_old
from ...shared.client import Schedd
from ...shared.client.selection import all_of, expression
from ...shared.durations import DurationError, parse_duration
from ...shared.errors import KunturError
from ...shared.protocol.client.pool import AccountEdit, EditAccount
from ..common_options import constraint_option, pool_options
from ..options import (
    CondorCommand,
    OptionUse,
    last_used,
    option,
    stacked,
    switch,
    unsupported,
    uses,
    without_effect,
)
from ..output.options import Output, output_options
from ..output.table import date, duration, print_lines
from ..views.priorities import NO_GROUP, is_group, priority_table, summed

_DAY = 86400
_BEST_PRIORITY = 0.5


class _Setter(NamedTuple):
    """An option that changes a record, with its help and the message that confirms it."""

    kind: AccountEdit
    shortest: str
    arguments: str
    help: str
    done: str


_EDITS = {
    "-setprio": _Setter("prio", "-setp", "USER VALUE", "Set a real priority.",
        "The priority of {} was set to {:f}"),
    "-setfactor": _Setter("factor", "-setf", "USER VALUE", "Set a priority factor, of 1 or more.",
        "The priority factor of {} was set to {:f}"),
    "-setfloor": _Setter("floor", "-setfl", "USER CORES", "Serve a user first, up to these cores.",
        "The floor of {} was set to {:.0f}"),
    "-setceiling": _Setter("ceiling", "-setc", "USER CORES", "Cap a user's cores; -1 for no cap.",
        "The ceiling of {} was set to {:.0f}"),
    "-setaccum": _Setter("accum", "-seta", "USER SECONDS", "Set the total usage, in core-seconds.",
        "The Accumulated Usage of {} was set to {:f}"),
    "-setbegin": _Setter("begin", "-setb", "USER TIME", "Set the Unix time of the first usage.",
        "The Begin Usage Time of {} was set to {:.0f}"),
    "-setlast": _Setter("last", "-setl", "USER TIME", "Set the Unix time of the last usage.",
        "The Last Usage Time of {} was set to {:.0f}"),
    "-resetusage": _Setter("reset", "-resetu", "USER", "Set a user's total usage to zero.",
        "The accumulated usage of {} was reset"),
    "-resetall": _Setter("resetall", "-reseta", "", "Set everyone's total usage to zero.",
        "The accumulated usage was reset for all users"),
    "-delete": _Setter("delete", "-del", "USER", "Forget a user's priority, factor and usage.",
        "The accountant record named {} was deleted"),
}  # fmt: skip


def _edit_option(name: str, edit: _Setter) -> Any:
    if not edit.arguments:
        return switch(name, shortest=edit.shortest, help=edit.help)
    count = len(edit.arguments.split())
    settings = {"nargs": count, "metavar": edit.arguments, "help": edit.help}
    return option(name, shortest=edit.shortest, expose_value=False, **settings)  # type: ignore[arg-type]


@click.command(cls=CondorCommand)
@click.argument("users", nargs=-1, metavar="[USER]...")
@stacked(*(_edit_option(name, edit) for name, edit in _EDITS.items()))
@option("-getreslist", shortest="-get", metavar="USER", help="List the slots that a user holds.")
@switch("-allusers", shortest="-allu", help="Also users who have been idle for over a day.")
@option(
    "-activefrom",
    shortest="-ac",
    nargs=3,
    type=int,
    metavar="MONTH DAY YEAR",
    help="Users who have run a job since this date.",
)
@switch("-most", shortest="-mos", help="The most useful columns, as by default.")
@switch("-all", help="Every column.")
@switch("-priority", shortest="-prio", help="The columns about priority.")
@switch("-usage", shortest="-u", help="The columns about usage.")
@switch("-quotas", shortest="-q", help="The columns about groups' quotas.")
@switch("-flat", shortest="-fl", help="Users alone, without their groups.")
@switch("-hierarchical", shortest="-hi", help="Users under their groups.")
@switch("-grouporder", shortest="-groupo", help="Groups first, then users.")
@switch("-grouprollup", shortest="-groupr", help="A group's usage includes its subgroups'.")
@switch("-legacy", shortest="-leg", help="With -long, one ad with numbered names, as by default.")
@switch("-modular", shortest="-mod", help="With -long, an ad for each user and group.")
@constraint_option("-con")
@output_options
@pool_options
@without_effect("-negotiator", "The negotiator is always asked.", shortest="-neg")
@without_effect("-collector", "The negotiator is always asked.", shortest="-col")
@without_effect("-name", "A pool has one negotiator.", shortest="-na", takes_value=True)
@unsupported("-print-format", "Use -autoformat or -format.", shortest="-pr")
@unsupported("-inputfile", "It asks a running pool.", shortest="-i")
def command(
    users: Sequence[str],
    getreslist: str | None,
    activefrom: tuple[int, int, int] | None,
    constraints: Sequence[str],
    pool: str | None,
) -> None:
    """Show or change users' priorities and usage.

    A real priority follows the cores that a user holds. Times the priority factor, it gives the
    effective priority, to which the user's share is inversely proportional: lower is better.
    Only superusers may make changes, and they name a user in full, as ann@uid.domain.
    """
    edits = [(_EDITS[use.name], *_arguments(use)) for use in uses(*_EDITS)]
    with Schedd(pool=pool) as schedd:
        for edit, name, value in edits:
            schedd.call(EditAccount(edit.kind, name, value))
            print(edit.done.format(name, value))
        if getreslist:
            _show_slots(getreslist, list(schedd.ads("slots", "RemoteUser =!= undefined")))
        elif not edits:
            _show_accounts(schedd.accounts(), users, activefrom, constraints)


def _arguments(use: OptionUse) -> tuple[str, float]:
    name, value, *_ = (*use.values, *("", "0")[len(use.values) :])
    try:
        seconds = parse_duration(value) if use.name == "-setaccum" else None
        return name, float(value if seconds is None else seconds)
    except DurationError as error:
        raise KunturError(f"{use.name}: {error}") from None
    except ValueError:
        raise KunturError(f"{use.name} needs a number, not {value}") from None


def _show_accounts(
    ads: list[ClassAd],
    names: Sequence[str],
    active_from: tuple[int, int, int] | None,
    constraints: Sequence[str],
) -> None:
    output, now = Output(of_jobs=False), ads[0].integer("LastUpdate")
    condition = parse(all_of(map(expression, constraints)) or "true")
    if uses("-grouprollup"):
        ads = [summed(ad, _subtree(ad, ads)) if is_group(ad) else ad for ad in ads]
    ads = [ad for ad in ads if is_true(condition.evaluate(ad)) and _is_named(ad, names)]
    if active_from:
        since = _midnight(*active_from)
        ads = [ad for ad in ads if is_group(ad) or ad.integer("LastUsageTime") >= since]
    elif output.is_view and not (names or uses("-allusers")):
        ads = [ad for ad in ads if is_group(ad) or _is_active(ad, now)]
    if output.form == "long" and not uses("-modular"):
        print(write_old(_numbered(ads, now)), end="")
    elif not output.is_view:
        output.write(ads)
    else:
        views = [use.name[1:] for use in uses("-most", "-all", "-priority", "-usage", "-quotas")]
        rows, indent = _arranged(ads, with_groups="quotas" in views)
        print(f"Last Priority Update: {date(now)}")
        print_lines(priority_table(rows, ads, views or ["most"], indent))


def _arranged(ads: list[ClassAd], with_groups: bool) -> tuple[list[ClassAd], bool]:
    """The rows, and whether users are indented under their groups."""
    groups = list(filter(is_group, ads))
    users = sorted((ad for ad in ads if not is_group(ad)), key=lambda ad: ad.real("Priority"))
    layout = last_used("-flat", "-hierarchical")
    if uses("-grouporder"):
        return [*sorted(groups, key=lambda ad: ad.string("Name").count(".")), *users], False
    has_groups = any(ad.string("Name") not in (NO_GROUP, "nice-user") for ad in groups)
    if layout == "-flat" or not groups or not (has_groups or layout):
        return [*(groups if with_groups and has_groups else ()), *users], False
    places = {group.string("Name"): place for place, group in enumerate(groups)}
    return sorted(
        [*groups, *users], key=lambda ad: places.get(ad.string("AccountingGroup"), 0)
    ), True


def _subtree(group: ClassAd, ads: list[ClassAd]) -> list[ClassAd]:
    prefix = f"{group.string('Name').lower()}."
    return [ad for ad in ads if is_group(ad) and f"{ad.string('Name').lower()}.".startswith(prefix)]


def _is_named(ad: ClassAd, names: Sequence[str]) -> bool:
    full = ad.string("Name")
    return not names or full in names or full.partition("@")[0] in names


def _is_active(ad: ClassAd, now: int) -> bool:
    has_history = ad.real("Priority") > _BEST_PRIORITY * ad.real("PriorityFactor")
    return has_history or ad.integer("LastUsageTime") > now - _DAY


def _midnight(month: int, day: int, year: int) -> float:
    try:
        return datetime(year, month, day).timestamp()
    except (ValueError, OverflowError) as error:
        raise KunturError(f"-activefrom takes a month, a day and a year: {error}") from None


def _numbered(ads: list[ClassAd], now: int) -> dict[str, str]:
    merged = {"LastUpdate": str(now), "NumSubmittors": str(len(ads))}
    for number, ad in enumerate(ads, 1):
        own = ad.attributes().items()
        merged |= {f"{n}{number}": text for n, text in own if n not in ("MyType", "LastUpdate")}
    return dict(sorted(merged.items()))


def _show_slots(user: str, slots: list[ClassAd]) -> None:
    held = [s for s in slots if (s.string("AccountingGroup") or s.string("RemoteUser")) == user]
    lines = ["Resource Name                    Start Time   Match Time"]
    lines.append("-------------                    ----------   ----------")
    for slot in held:
        start = slot.integer("JobStart")
        elapsed = duration(int(time.time()) - start)
        lines.append(f"{slot.string('Name'):<30} {date(start):>12} {elapsed:>12}")
    lines.append("-------------                   ------------  ------------")
    print_lines([*lines, f"Number of Resources Used: {len(held)}"])
