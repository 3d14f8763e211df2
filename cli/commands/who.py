"""condor_who: shows the jobs that run on this host."""

import click

from ...shared.classad import ClassAd
from ...shared.client.slot_ads import natural_order
from ...shared.client.startds import LocalStartds
from ...shared.protocol.client.startd import ListClaimedSlots
from ..options import CondorCommand, stacked, unsupported, without_effect
from ..output.options import Output, output_options
from ..output.table import Column, duration, print_lines, table

_COLUMNS = [
    *(Column(heading) for heading in ("OWNER", "CLIENT", "SLOT", "JOB")),
    Column("   RUNTIME", align=">"),
    Column("PID", align=">"),
    Column("PROGRAM"),
]
_DAEMONS = "`kuntur ps` lists this host's daemons."
_EVERY_STARTD = "It asks every startd of this host's pool."


@click.command(cls=CondorCommand)
@output_options
@without_effect("-allpids", _EVERY_STARTD, shortest="-al")
@without_effect("-verbose", _DAEMONS, shortest="-v")
@unsupported("-daemons", _DAEMONS, shortest="-dae")
@stacked(*(unsupported(name, _DAEMONS) for name in ("-quick", "-wait-for-ready")))
@stacked(*(unsupported(name, _EVERY_STARTD) for name in ("-address", "-logdir", "-pid")))
def command() -> None:
    """Show the jobs that run on this host, and whose they are.

    It asks the host's startd, so it needs neither a schedd nor the central manager. It prints
    nothing if no job runs. A job's process id and program are shown only to root, and to the
    account that it runs as. -long and -autoformat show the ads of the jobs' slots.
    """
    output = Output(of_jobs=False)
    slots = sorted(LocalStartds().ask_each(ListClaimedSlots()), key=natural_order)
    if not output.is_view:
        output.write(slots)
    elif slots:
        print_lines(table(_COLUMNS, [_row(slot) for slot in slots]), output.width)


def _row(slot: ClassAd) -> list[str]:
    return [
        slot.string("RemoteOwner"),
        slot.string("ClientMachine"),
        slot.string("Name").partition("@")[0].removeprefix("slot"),
        slot.string("JobId"),
        duration(slot.integer("TotalJobRunTime")),
        str(slot.integer("JobPid") or "-"),
        slot.string("Cmd", "-"),
    ]
