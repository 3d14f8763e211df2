"""condor_status: shows the collector's slots, schedds and submitters."""

import time
from collections.abc import Sequence
from functools import partial

import click

from ...shared.classad import ClassAd
from ...shared.classad.table import AdTable
from ...shared.client import AdKind, Schedd
from ...shared.client.selection import all_of, expression
from ...shared.client.slot_ads import is_named, natural_key, quarantine_lines
from ...shared.client.startds import schedd_or_startds
from ...shared.errors import KunturError
from ...shared.job.sweeps import SET_ASIDE
from ..common_options import constraint_option, limit_option, pool_options
from ..options import (
    CondorCommand,
    flag,
    last_used,
    option,
    stacked,
    switch,
    unsupported,
    uses,
    without_effect,
)
from ..output.ads import OutputTerm
from ..output.options import Output, output_options, print_format_option
from ..output.table import print_lines
from ..views import status as views

_CONDITIONS = {
    "-available": 'State == "Unclaimed" && Cpus > 0',
    "-claimed": 'State == "Claimed"',
    "-run": 'State == "Claimed"',
    "-java": "HasJava",
    "-gpus": "TotalSlotGPUs > 0",
}
_KINDS: dict[str, AdKind] = {"-schedd": "schedds", "-submitters": "submitters"}
_VIEWS = ("-claimed", "-run", "-state", "-server", "-java", "-gpus", "-compact")
_OTHER_ADS = (
    *("-absent", "-any", "-annex-name", "-annex-slots", "-ckptsrvr", "-cod", "-collector"),
    *("-data", "-defrag", "-generic", "-grid", "-license", "-master"),
    *("-negotiator", "-offline", "-storage", "-subsystem", "-vm"),
)
_OTHER_SOURCES = ("-ads", "-direct", "-diagnose", "-merge", "-statistics", "-target")


@click.command(cls=CondorCommand)
@click.argument("names", nargs=-1, metavar="[MACHINE | SLOT]...")
@constraint_option("-con")
@switch("-available", shortest="-av", help="Show the slots that are free for a job.")
@switch("-claimed", shortest="-cl", help="Show the slots in use, and by whom.")
@switch("-run", shortest="-r", help="The same as -claimed.")
@switch("-compact", shortest="-com", help="Show a line for each machine.")
@switch("-state", shortest="-sta", help="Show how long each slot has been as it is.")
@switch("-server", shortest="-se", help="Show each slot's memory, disk and speed.")
@switch("-gpus", shortest="-gpu", help="Show the slots that have GPUs, and of what kind.")
@switch("-java", shortest="-j", help="Show the slots that run Java jobs, and their JVMs.")
@switch("-slot", "-startd", shortest="-sl", help="Show slots, as by default.")
@switch("-schedd", shortest="-sc", help="Show the schedds and their numbers of jobs.")
@switch("-submitters", shortest="-sub", help="Show the users and their numbers of jobs.")
@flag("-totals", shortest="-t", help="Show only the totals.")
@option(
    "-sort", shortest="-so", multiple=True, metavar="EXPR", help="Sort by EXPR. May be repeated."
)
@limit_option("-limit", shortest="-li", help="Show at most N.")
@output_options
@print_format_option
@pool_options
@without_effect("-natural", "Numbers in names always sort as numbers.", shortest="-nat")
@stacked(*(unsupported(name, "Use -constraint on slots or schedds.") for name in _OTHER_ADS))
@stacked(*(unsupported(name, "It shows what the collector holds.") for name in _OTHER_SOURCES))
def command(
    names: Sequence[str],
    constraints: Sequence[str],
    totals: bool,
    sort: Sequence[str],
    limit: int | None,
    print_format: str | None,
    pool: str | None,
) -> None:
    """Show the pool's slots, and their totals by platform and state.

    A partitionable slot, such as slot1, shows what its machine has left. Each running job has a
    slot of its own that was cut from it, such as slot1_1. A worker, which has no schedd, shows
    only its own slots.
    """
    output = Output(of_jobs=False)
    view = _view()
    conditions = [_CONDITIONS[use.name] for use in uses(*_CONDITIONS)]
    custom = None
    if print_format is not None:
        from ..views.custom import CustomView

        custom = CustomView(print_format)
        conditions.append(custom.format.constraint)
    if view == "-compact" and (custom or not output.is_view):
        conditions.append("DynamicSlot =!= true")
    condition = all_of([*conditions, *map(expression, constraints)])
    keys = [OutputTerm(expression(key, "-sort")) for key in sort if key != "no"]
    if not output.is_view:
        shown = output.projection
    else:
        shown = custom.projection if custom and not totals else views.projection(view)
    projection = None if shown is None else ["Name", "Machine", *shown, *(k.text for k in keys)]
    with schedd_or_startds(pool) as schedd:
        read = partial(_read, schedd, _KINDS.get(view, "slots"), names, projection)
        ads = read(condition)
        if names and not ads and not read(""):
            raise KunturError(f"condor_status: unknown host {names[0]}")
    ads = ads.rows(_order(ads, keys)[:limit])
    width = output.width if output.is_wide else None
    if not output.is_view:
        output.write(ads.ads())
    elif custom and not totals:
        custom.write(ads.ads(), width)
    elif ads:
        print_lines(_report(view, ads, output.is_wide).lines(totals), width)
        set_aside = ads.where(ads.map(lambda ad: SET_ASIDE in ad, SET_ASIDE))
        if notes := quarantine_lines(set_aside.ads()):
            print("", *notes, sep="\n")


def _read(
    schedd: Schedd,
    kind: AdKind,
    names: Sequence[str],
    projection: Sequence[str] | None,
    condition: str,
) -> AdTable:
    hosts = [*names, *(name.partition("@")[2] for name in names if "@" in name)]
    if kind == "slots" and projection is not None:
        ads = schedd.slots(projection, condition, hosts)
    else:
        ads = AdTable(schedd.ads(kind, condition, hosts))
    return ads.where(_is_named(ad, names) for ad in ads.ads()) if names else ads


def _order(ads: AdTable, keys: Sequence[OutputTerm]) -> list[int]:
    """The numbers of the rows, sorted by the keys, then by machine, and then by name."""
    by_name = (map(natural_key, ads.strings(name)) for name in ("Machine", "Name"))
    ranks = list(zip(*(ads.map(key.sort_key, key.text) for key in keys), *by_name, strict=True))
    return sorted(range(len(ads)), key=ranks.__getitem__)


def _view() -> str:
    asked = [use.name for use in uses(*_KINDS, *_VIEWS, *_CONDITIONS, "-slot")]
    if len(set(asked)) > 1 and any(name in _KINDS for name in asked):
        raise click.UsageError(f"{' and '.join(dict.fromkeys(asked))} cannot go together")
    return last_used("-compact") or last_used(*_KINDS, *_VIEWS)


def _is_named(ad: ClassAd, names: Sequence[str]) -> bool:
    return any(is_named(ad, name, by) for name in names for by in ("Name", "Machine"))


def _report(view: str, ads: AdTable, wide: bool) -> views.StatusReport:
    match view:
        case "-schedd":
            return views.schedd_report(list(ads.ads()))
        case "-submitters":
            return views.submitter_report(list(ads.ads()))
        case "-claimed" | "-run":
            return views.claimed_report(ads)
        case "-state":
            return views.state_report(ads, int(time.time()))
        case "-server":
            return views.server_report(ads)
        case "-java":
            return views.java_report(ads, int(time.time()))
        case "-gpus":
            return views.gpu_report(ads)
        case "-compact":
            return views.compact_report(ads)
    return views.default_report(ads, int(time.time()), wide)
