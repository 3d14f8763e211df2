"""kuntur rerun: runs failed and held jobs again. The work is done by `shared.client.rerun`."""

from collections.abc import Iterator, Sequence

import click

from ...shared.client import Schedd
from ...shared.client.rerun.rerun import Edits, Rerun, rerun
from ...shared.client.selection import find_job_or_cluster
from ...shared.client.text import job_ranges, plural
from ...shared.client.why.held import AFTER_FAILURE
from ...shared.client.why.submit_warnings import unmatchable_warnings
from ...shared.job.ids import JobId
from ..options import CondorCommand, flag, option
from ..output.table import print_lines
from ..output.warnings import warn


@click.command(cls=CondorCommand)
@click.argument("subject", metavar="CLUSTER|JOB")
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    help="Only this group, as `kuntur why` names it. May be repeated.",
)
@flag("--reread", help="Make the jobs from their submit file as it is now.")
@flag("--as-submitted", help="Ignore changes to their submit file.")
@flag("--dry-run", help="Say what would be done, and do nothing.")
def command(
    subject: str,
    words: Sequence[str],
    groups: Sequence[str],
    reread: bool,
    as_submitted: bool,
    dry_run: bool,
) -> None:
    """Run a cluster's failed and held jobs again.

    Jobs that failed are queued as a new cluster, with the same arguments, environment and files;
    held jobs are released. No job is queued twice. Jobs that a person held or removed are left
    alone unless their group is named. If their submit file has changed, say which one you mean with
    --reread or --as-submitted.

    Each KEY=VALUE changes a request, as in a submit file: kuntur rerun 12 request_memory=4GB
    """
    if reread and as_submitted:
        raise click.UsageError("--reread cannot go with --as-submitted")
    edits: Edits = "reread" if reread else "ignore" if as_submitted else "refuse"
    pairs = [word.partition("=") for word in words]
    if odd := [key for key, _, value in pairs if not value.strip()]:
        raise click.UsageError(
            f"expected a change without spaces, such as request_memory=4GB, not {odd[0]}"
        )
    requests = {key.strip(): value.strip() for key, _, value in pairs}
    with Schedd() as schedd:
        named = find_job_or_cluster(schedd, subject)
        done = rerun(schedd, named, groups, requests, dry_run=dry_run, edits=edits, warn=warn)
        print_lines(_report(done, named, dry_run))
        if not dry_run:
            clusters = sorted({job.cluster for job in (*done.queued.values(), *done.released)})
            for warning in unmatchable_warnings(schedd, clusters):
                warn(warning)


def _report(done: Rerun, subject: JobId | int, dry_run: bool) -> Iterator[str]:
    def named(jobs: Sequence[JobId]) -> str:
        return f"{plural(len(jobs), 'job')} ({job_ranges(jobs)})"

    if old := list(done.queued):
        cluster = done.queued[old[0]].cluster
        yield (
            f"Would queue {named(old)} again."
            if dry_run
            else f"Queued {named(old)} again, as cluster {cluster}."
        )
    if done.replaced:
        verb = "Would remove" if dry_run else "Removed"
        yield f"{verb} the held originals: {named(done.replaced)}."
    if done.released:
        yield f"{'Would release' if dry_run else 'Released'} {named(done.released)}."
    for key in done.outgrown:
        yield f"Some had outgrown their {key}, and may again: add {key}=SIZE to raise it."
    if not (old or done.released):
        yield "Nothing to run again."
    if not (old or done.released or done.already or done.passed_over):
        yield f"No job has failed or is held. To see where they stand: kuntur why {subject}"
    for cluster, jobs in done.already.items():
        yield f"Already queued again, as cluster {cluster}: {named(jobs)}. If those fail too:"
        yield f"  kuntur rerun {cluster}"
    for name, jobs in done.passed_over.items():
        why = "held or removed on purpose"
        if name == AFTER_FAILURE:
            why = "a cluster that they wait for has failed"
        yield f"Left alone, as {why}: {named(jobs)}. To run those as well:"
        yield f"  kuntur rerun {subject} --group {name}"
