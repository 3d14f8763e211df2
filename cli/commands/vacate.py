"""condor_vacate"""

from collections.abc import Sequence

import click

from ...shared.classad import ClassAd, is_true, parse
from ...shared.client import Schedd
from ...shared.config.settings import pool as settings
from ...shared.errors import KunturError
from ..machines import slots_named
from ..options import CondorCommand, option, switch, uses
from ..selecting import all_of, constraint_option, expression, pool_options


@click.command(cls=CondorCommand)
@click.argument("names", nargs=-1, metavar="[MACHINE | SLOT]...")
@switch("-graceful", shortest="-g", help="Give jobs their retirement and time to save (default).")
@switch("-fast", shortest="-f", help="Kill them now.")
@option("-all", "everywhere", shortest="-al", is_flag=True, help="Every machine of the pool.")
@option("-name", "-addr", "more", shortest="-n", multiple=True, help="A machine or a slot.")
@constraint_option()
@pool_options
def command(
    names: Sequence[str],
    everywhere: bool,
    more: Sequence[str],
    constraints: Sequence[str],
    pool: str | None,
) -> None:
    """Evict the jobs on some machines or slots; by default, on this host.

    The jobs go back to the queue, and the machines stay open, so a job may come straight back:
    condor_drain closes a machine. Only a user in QUEUE_SUPER_USERS may do this.
    """
    at_once = [use.name for use in uses("-graceful", "-fast")][-1:] == ["-fast"]
    condition = all_of(map(expression, constraints))
    with Schedd(pool=pool) as schedd:
        slots = list(schedd.ads("slots"))
        if (names or more) and not everywhere:
            chosen = [slot for name in (*names, *more) for slot in slots_named(slots, name)]
        else:
            host = schedd.config[settings.FULL_HOSTNAME]
            chosen = slots if everywhere or condition else _on_host(slots, host)
        chosen = [slot for slot in chosen if is_true(parse(condition or "true").evaluate(slot))]
        if not chosen:
            raise KunturError("condor_vacate: found no such machine")
        failures = 0
        for machine, wanted in _by_machine(chosen, slots).items():
            try:
                schedd.vacate_slots(machine, wanted, at_once)
            except KunturError as error:
                click.echo(f"condor_vacate: {error}", err=True)
                failures += 1
            else:
                kind = ("Vacate-Claim" if wanted else "Vacate-All-Claims") + "-Fast" * at_once
                print(f'Sent "{kind}" command to startd {machine}')
    if failures:
        raise SystemExit(1)


def _on_host(slots: list[ClassAd], host: str) -> list[ClassAd]:
    """A personal pool's machines are named worker1.HOST and so on."""
    return [ad for ad in slots if host in (name := ad.string("Machine"), name.partition(".")[2])]


def _by_machine(chosen: list[ClassAd], slots: list[ClassAd]) -> dict[str, list[str] | None]:
    """The slots' names, or None where all of a machine's are meant."""
    wanted: dict[str, set[str]] = {}
    for slot in chosen:
        wanted.setdefault(slot.string("Machine"), set()).add(slot.string("Name"))
    partly = {
        machine
        for slot in slots
        if slot.string("Name") not in wanted.get(machine := slot.string("Machine"), ())
    }
    return {name: sorted(its) if name in partly else None for name, its in sorted(wanted.items())}
