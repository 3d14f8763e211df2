"""htcondor jobset: submits, lists and removes job sets, which are one owner's jobs of one name."""

import sys
from collections import Counter

import click

from ....shared.classad import literal
from ....shared.client import Schedd, Selection
from ....shared.client.job_ads import ENDED, job_id
from ....shared.client.text import plural
from ....shared.errors import KunturError
from ....shared.job.ids import JobId
from ....shared.protocol.client.web import JobState, state_of
from ....shared.submit.job_sets import build_job_set
from ...options import flag, option
from ...output.table import Column, print_lines, table
from .words import WordGroup, queue, skip_history_option, submitting

_IS_ACTIVE = " && ".join(f"JobStatus != {status:d}" for status in ENDED)
_STATE_NEEDS = (
    *("ClusterId", "ProcId", "JobStatus"),
    *("ExitCode", "ExitBySignal", "JobSuccessExitCode"),
)

_owner_option = option("--owner", metavar="USER", help="This user's set, not your own.")


@click.group(cls=WordGroup)
def jobset() -> None:
    """Submit several kinds of job over one table, and follow or remove them by name."""


@jobset.command()
@click.argument("file")
def submit(file: str) -> None:
    """Queue the jobs of a job set file: all of them or, on any mistake, none."""
    with submitting() as (schedd, options):
        name, clusters = build_job_set(file, schedd.config, schedd.new_cluster, options)
        queue(schedd, clusters, options)
    print_lines([f"Submitted job set {name} containing {len(clusters)} job clusters."])


@jobset.command("list")
@flag("--allusers", help="List every user's sets.")
def list_(allusers: bool) -> None:
    """List your sets that have jobs still to finish."""
    with Schedd() as schedd:
        owners = [] if allusers else [schedd.info().user]
        active = Selection(owners=owners, constraint=f"isString(JobSetName) && {_IS_ACTIVE}")
        jobs = schedd.query(active, ["Owner", "JobSetName"])
        sets = sorted({(job.string("Owner"), job.string("JobSetName")) for job in jobs})
    if not sets:
        print("No active job sets found.", file=sys.stderr)
    elif allusers:
        print_lines(table([Column("OWNER "), Column("JOB_SET_NAME")], sets))
    else:
        print_lines(["JOB_SET_NAME", *(name for _, name in sets)])


@jobset.command()
@click.argument("name")
@_owner_option
@flag("--nobatch", help="Also show a line for each job.")
@skip_history_option
def status(name: str, owner: str | None, nobatch: bool, skip_history: bool) -> None:
    """Count a set's jobs by state, and list its clusters."""
    states: dict[JobId, JobState] = {}
    with Schedd() as schedd:
        members = _members(name, owner := owner or schedd.info().user)
        # The history comes second, so that a job which ends meanwhile is not missed.
        for ask in [schedd.query] if skip_history else [schedd.query, schedd.history]:
            states.update((job_id(job), state_of(job)) for job in ask(members, _STATE_NEEDS))
    if not states:
        print(f'No job sets found matching "{name}" for user {owner}.', file=sys.stderr)
        return
    counts = Counter(states.values())
    lines = [
        f"{name} currently has {counts['idle']} jobs idle, {counts['running']} jobs running, "
        f"and {counts['succeeded'] + counts['failed']} jobs completed."
    ]
    others: list[JobState] = ["held", "suspended", "removed"]
    lines += [f"{name} also has {counts[each]} jobs {each}." for each in others if counts[each]]
    if counts["failed"]:
        lines.append(f"{plural(counts['failed'], 'completed job')} failed; `kuntur why` says how.")
    lines.append(f"{name} contains:")
    for cluster, size in sorted(Counter(job.cluster for job in states).items()):
        lines.append(f"    Job cluster {cluster} with {size} total jobs")
    if nobatch:
        rows = [(str(job), state) for job, state in sorted(states.items())]
        lines += ["", *table([Column("JOB_ID "), Column("STATE")], rows)]
    print_lines(lines)


@jobset.command()
@click.argument("name")
@_owner_option
def remove(name: str, owner: str | None) -> None:
    """Remove a set's jobs from the queue."""
    with Schedd() as schedd:
        members = _members(name, owner := owner or schedd.info().user)
        result = schedd.act("remove", members, "via htcondor jobset remove")
    if result.denied:
        raise KunturError(f"Permission denied to remove the jobs of user {owner}.")
    print(f"Removed {result.done} jobs matching job set {name} for user {owner}.")


def _members(name: str, owner: str) -> Selection:
    return Selection(owners=[owner], constraint=f"JobSetName =?= {literal(name)}")
