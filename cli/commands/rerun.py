"""kuntur rerun"""

from collections.abc import Iterator, Sequence

import click

from ...shared.client import Schedd
from ...shared.job.ids import JobId
from ..options import CondorCommand, option
from ..output.table import show
from ..rerun.rerun import Edits, Rerun, rerun
from ..why.subjects import find_subject
from ..why.warning import warnings_about
from ..why.words import count, some_jobs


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
@option("--reread", is_flag=True, help="Make the jobs from their submit file as it is now.")
@option("--as-submitted", is_flag=True, help="Ignore changes to their submit file.")
@option("--dry-run", is_flag=True, help="Say what would be done, and do nothing.")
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
        named = find_subject(schedd, subject)
        done = rerun(schedd, named, groups, requests, dry_run=dry_run, edits=edits, warn=_warn)
        show(_report(done, named, dry_run))
        if not dry_run:
            clusters = sorted({job.cluster for job in (*done.queued.values(), *done.released)})
            for warning in warnings_about(schedd, clusters):
                _warn(warning)


def _warn(warning: str) -> None:
    click.echo(f"WARNING: {warning}", err=True)


def _report(done: Rerun, subject: JobId | int, dry_run: bool) -> Iterator[str]:
    def named(jobs: Sequence[JobId]) -> str:
        return f"{count(len(jobs), 'job')} ({some_jobs(jobs)})"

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
        yield f"Left alone, as held or removed on purpose: {named(jobs)}. To run those as well:"
        yield f"  kuntur rerun {subject} --group {name}"
