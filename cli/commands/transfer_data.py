"""condor_transfer_data: fetches the outputs of spooled jobs."""

from collections.abc import Sequence

import click

from ...shared.client import Schedd, Selection
from ...shared.client.fetch import Fetched, fetch_outputs
from ...shared.client.selection import select
from ...shared.job.ids import JobId
from ..common_options import constraint_option, schedd_options
from ..laptop import remote_option
from ..options import CondorCommand, flag

_JOBS_NAMED = 5


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]...")
@constraint_option()
@flag("-all", "everything", shortest="-a", help="All your spooled jobs.")
@remote_option
@schedd_options
def command(
    words: Sequence[str],
    constraints: Sequence[str],
    everything: bool,
    name: str | None,
    pool: str | None,
) -> None:
    """Fetch the outputs and event logs of jobs that were spooled.

    They go to where the submit file said, and completed jobs then leave the queue. A fetch that was
    interrupted goes on from where it stopped. The outputs of jobs that were submitted on the submit
    host have come back already, and are left as they are.
    """
    if everything and (words or constraints):
        raise click.UsageError("-all cannot go with jobs, users or -constraint")
    if not (everything or words or constraints):
        raise click.UsageError("You did not specify any jobs")
    selection = select(words, constraints)
    with Schedd(name, pool) as schedd:
        if not words:
            selection = selection._replace(owners=[schedd.info().user])
        print("Fetching data files...", flush=True)
        fetched = fetch_outputs(schedd, selection)
        problems = [*fetched.failures, *_unknown(schedd, selection)]
    if fetched.denied:
        problems.append(f"Permission denied: another user owns {_named(fetched.denied)}.")
    for line in (*_remarks(fetched, are_named=bool(words)), *problems):
        click.echo(line, err=True)
    if problems:
        click.get_current_context().exit(1)


def _unknown(schedd: Schedd, selection: Selection) -> list[str]:
    """Complaints about named jobs that never were. One in the history has nothing left to fetch."""
    named = {str(JobId(*job)): Selection(jobs=[job]) for job in selection.jobs}
    named |= {str(cluster): Selection(clusters=[cluster]) for cluster in selection.clusters}
    return [
        f"Job {name} not found."
        for name, one in named.items()
        if not any(list(ask(one, ["ProcId"], 1)) for ask in (schedd.query, schedd.history))
    ]


def _remarks(fetched: Fetched, are_named: bool) -> list[str]:
    remarks = list(fetched.notes)
    if fetched.unfinished:
        remarks.append(f"Not completed yet: {_named(fetched.unfinished)}.")
    if fetched.not_spooled and are_named:
        remarks.append(f"Not spooled, so there is nothing to fetch: {_named(fetched.not_spooled)}.")
    return remarks


def _named(jobs: Sequence[JobId]) -> str:
    more = f" and {len(jobs) - _JOBS_NAMED} more" if len(jobs) > _JOBS_NAMED else ""
    return ", ".join(map(str, jobs[:_JOBS_NAMED])) + more
