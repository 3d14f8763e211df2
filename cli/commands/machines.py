"""condor_drain, condor_vacate and kuntur set-aside, which act on machines."""

import time
from collections.abc import Sequence

import click

from ...shared.classad import ClassAd, is_true, parse
from ...shared.client import Schedd
from ...shared.client.selection import all_of, expression
from ...shared.client.slot_ads import quarantine_lines, slots_named
from ...shared.client.startds import LocalStartds, schedd_or_startds
from ...shared.config.settings import pool as settings
from ...shared.errors import KunturError
from ...shared.protocol.client.pool import (
    AfterDrain,
    CancelMachineDrain,
    DrainMachine,
    EndQuarantine,
    Speed,
    VacateMachine,
)
from ..common_options import constraint_option, pool_options
from ..options import CondorCommand, flag, last_used, option, switch, unsupported

_SPEEDS: dict[str, Speed] = {"-graceful": "graceful", "-quick": "quick", "-fast": "fast"}
_ENDINGS: dict[str, AfterDrain] = {
    "-resume-on-completion": "resume",
    "-reconfig-on-completion": "reconfig",
    "-restart-on-completion": "restart",
}
_DRAINED = ("Drained", "Idle")
_ADVERTISE_SECONDS = 20  # within which a drain shows in its machine's ads
_POLL_SECONDS = 0.5


@click.command(cls=CondorCommand)
@click.argument("name", metavar="[MACHINE]", required=False)
@switch("-graceful", shortest="-g", help="Let jobs have their retirement time. The default.")
@switch("-quick", shortest="-q", help="Evict jobs now, with their time to save.")
@switch("-fast", shortest="-f", help="Kill jobs now.")
@option("-reason", shortest="-rea", metavar="TEXT", default="", help="Shown as DrainReason.")
@switch("-resume-on-completion", shortest="-resu", help="Take jobs again once it is empty.")
@switch("-reconfig-on-completion", shortest="-rec", help="Likewise, and read the configuration.")
@switch("-restart-on-completion", shortest="-rest", help="Likewise, with a fresh startd.")
@option("-check", shortest="-ch", metavar="EXPR", help="Do nothing unless true of every slot.")
@flag("-wait", shortest="-w", help="Return only when the machine is empty.")
@flag("-cancel", shortest="-ca", help="Stop draining, and take jobs again.")
@option("-request-id", shortest="-req", metavar="ID", default="", help="Cancel only this drain.")
@unsupported("-exit-on-completion", "Stop the machine's service once it is Drained/Idle.", "-e")
@unsupported("-start", "A draining machine takes no jobs.", "-s")
@pool_options
def drain(
    name: str | None,
    reason: str,
    check: str | None,
    wait: bool,
    cancel: bool,
    request_id: str,
    pool: str | None,
) -> None:
    """Empty a machine of jobs, as for maintenance.

    The machine takes no new job until the drain is cancelled, even if it is restarted. Its jobs
    may run for what remains of MAXJOBRETIREMENTTIME, which by default is nothing; then they are
    evicted and run again elsewhere. A second drain replaces the first. On a submit host, only a
    user in QUEUE_SUPER_USERS may do this. On a worker, root may drain that machine, and need not
    name it.
    """
    speed, ending = last_used(*_SPEEDS), last_used(*_ENDINGS)
    if cancel and (speed or ending or reason or check or wait):
        raise click.UsageError("-cancel goes with no option but -request-id")
    if wait and ending:
        raise click.UsageError(f"-wait cannot go with {ending}, which takes jobs again")
    if request_id and not cancel:
        raise click.UsageError("-request-id needs -cancel")
    with schedd_or_startds(pool) as schedd:
        if name is None and not isinstance(schedd, LocalStartds):
            raise click.UsageError("name the machine; localhost stands for this one")
        if name is None or name == "localhost":
            name = schedd.config[settings.FULL_HOSTNAME]
        slots = list(schedd.ads("slots"))
        machine = slots_named(slots, name)[0].string("Machine")
        if cancel:
            schedd.call(CancelMachineDrain(machine, request_id))
            print(f"Sent request to cancel draining on {machine}")
            return
        if check:
            _check(check, slots_named(slots, machine))
        then = _ENDINGS.get(ending, "stay")
        request_id = schedd.call(DrainMachine(machine, _SPEEDS[speed or "-graceful"], reason, then))
        sent = f"Sent request to drain the startd {machine} with request id {request_id}."
        print(sent, flush=True)
        if wait:
            _await_drained(schedd, machine, request_id)
            print(f"{machine} is drained.")


def _await_drained(schedd: Schedd, machine: str, request_id: str) -> None:
    deadline = time.monotonic() + _ADVERTISE_SECONDS
    while True:
        slots = slots_named(list(schedd.ads("slots", hosts=[machine])), machine)
        if slots[0].string("DrainingRequestId") == request_id:
            if {(ad.string("State"), ad.string("Activity")) for ad in slots} == {_DRAINED}:
                return
            deadline = 0
        elif time.monotonic() > deadline:
            raise KunturError(f"ERROR: the drain of {machine} was cancelled or replaced")
        time.sleep(_POLL_SECONDS)


def _check(typed: str, slots: list[ClassAd]) -> None:
    condition = parse(expression(typed, "-check"))
    for slot in slots:
        if not is_true(condition.evaluate(slot)):
            raise KunturError(f"ERROR: {typed} is not true of {slot.string('Name')}")


@click.command(cls=CondorCommand)
@click.argument("names", nargs=-1, metavar="[MACHINE | SLOT]...")
@switch("-graceful", shortest="-g", help="Give jobs their retirement and time to save (default).")
@switch("-fast", shortest="-f", help="Kill them now.")
@flag("-all", "everywhere", shortest="-al", help="Every machine of the pool.")
@option("-name", "-addr", "more", shortest="-n", multiple=True, help="A machine or a slot.")
@constraint_option()
@pool_options
def vacate(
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
    at_once = last_used("-graceful", "-fast") == "-fast"
    condition = all_of(map(expression, constraints))
    with schedd_or_startds(pool) as schedd:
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
                schedd.call(VacateMachine(machine, wanted, at_once))
            except KunturError as error:
                click.echo(f"condor_vacate: {error}", err=True)
                failures += 1
            else:
                kind = ("Vacate-Claim" if wanted else "Vacate-All-Claims") + "-Fast" * at_once
                print(f'Sent "{kind}" command to startd {machine}')
    if failures:
        raise SystemExit(1)


def _on_host(slots: list[ClassAd], host: str) -> list[ClassAd]:
    """The slots of a host. A personal pool's machines are named worker1.HOST and so on."""
    return [ad for ad in slots if host in (name := ad.string("Machine"), name.partition(".")[2])]


def _by_machine(chosen: list[ClassAd], slots: list[ClassAd]) -> dict[str, list[str] | None]:
    """The chosen slots' names by machine, or None where all of a machine's are meant."""
    wanted: dict[str, set[str]] = {}
    for slot in chosen:
        wanted.setdefault(slot.string("Machine"), set()).add(slot.string("Name"))
    partly = {
        machine
        for slot in slots
        if slot.string("Name") not in wanted.get(machine := slot.string("Machine"), ())
    }
    return {name: sorted(its) if name in partly else None for name, its in sorted(wanted.items())}


@click.command()
@click.option("--end", "name", metavar="MACHINE", help="Give that machine jobs again.")
def set_aside(name: str | None) -> None:
    """List the machines that are set aside, or take one back early.

    A machine is set aside for a while when it fails jobs which then succeed elsewhere: at first
    only for the user whose jobs they are. You may take it back for yourself, and a user in
    QUEUE_SUPER_USERS takes it back for all.
    """
    with Schedd() as schedd:
        slots = list(schedd.ads("slots"))
        if name is None:
            click.echo("\n".join(quarantine_lines(slots)) or "No machine is set aside.")
            return
        machine = name if "/" in name else slots_named(slots, name)[0].string("Machine")
        schedd.call(EndQuarantine(machine))
    click.echo(f"{machine} is taken back.")
