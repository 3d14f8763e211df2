"""condor_drain"""

import click

from ...shared.classad import ClassAd, is_true, parse
from ...shared.client import Schedd
from ...shared.client.requests import AfterDrain, Speed
from ...shared.errors import KunturError
from ..machines import slots_named
from ..options import CondorCommand, option, switch, unsupported, uses
from ..selecting import expression, pool_options

_SPEEDS: dict[str, Speed] = {"-graceful": "graceful", "-quick": "quick", "-fast": "fast"}
_ENDINGS: dict[str, AfterDrain] = {
    "-resume-on-completion": "resume",
    "-reconfig-on-completion": "reconfig",
    "-restart-on-completion": "restart",
}


@click.command(cls=CondorCommand)
@click.argument("name", metavar="MACHINE")
@switch("-graceful", shortest="-g", help="Let jobs have their retirement time. The default.")
@switch("-quick", shortest="-q", help="Evict jobs now, with their time to save.")
@switch("-fast", shortest="-f", help="Kill jobs now.")
@option("-reason", shortest="-rea", metavar="TEXT", default="", help="Shown as DrainReason.")
@switch("-resume-on-completion", shortest="-resu", help="Take jobs again once it is empty.")
@switch("-reconfig-on-completion", shortest="-rec", help="Likewise, and read the configuration.")
@switch("-restart-on-completion", shortest="-rest", help="Likewise, with a fresh startd.")
@option("-check", shortest="-ch", metavar="EXPR", help="Do nothing unless true of every slot.")
@option("-cancel", shortest="-ca", is_flag=True, help="Stop draining, and take jobs again.")
@option("-request-id", shortest="-req", metavar="ID", default="", help="Cancel only this drain.")
@unsupported("-exit-on-completion", "Stop the machine's service once it is Drained/Idle.", "-e")
@unsupported("-start", "A draining machine takes no jobs.", "-s")
@pool_options
def command(
    name: str, reason: str, check: str | None, cancel: bool, request_id: str, pool: str | None
) -> None:
    """Empty a machine of jobs, as for maintenance.

    The machine takes no new job until the drain is cancelled, even if it is restarted. Its jobs
    may run for what remains of MAXJOBRETIREMENTTIME, which by default is nothing; then they are
    evicted and run again elsewhere. A second drain replaces the first. Only a user in
    QUEUE_SUPER_USERS may do this.
    """
    speeds, endings = uses(*_SPEEDS), uses(*_ENDINGS)
    if cancel and (speeds or endings or reason or check):
        raise click.UsageError("-cancel goes with no option but -request-id")
    if request_id and not cancel:
        raise click.UsageError("-request-id needs -cancel")
    with Schedd(pool=pool) as schedd:
        slots = list(schedd.ads("slots"))
        machine = slots_named(slots, name)[0].string("Machine")
        if cancel:
            schedd.cancel_drain(machine, request_id)
            print(f"Sent request to cancel draining on {machine}")
            return
        if check:
            _check(check, slots_named(slots, machine))
        speed = _SPEEDS[speeds[-1].name] if speeds else "graceful"
        then = _ENDINGS[endings[-1].name] if endings else "stay"
        request_id = schedd.drain(machine, speed, reason, then)
    print(f"Sent request to drain the startd {machine} with request id {request_id}.")


def _check(typed: str, slots: list[ClassAd]) -> None:
    condition = parse(expression(typed, "-check"))
    for slot in slots:
        if not is_true(condition.evaluate(slot)):
            raise KunturError(f"ERROR: {typed} is not true of {slot.string('Name')}")
