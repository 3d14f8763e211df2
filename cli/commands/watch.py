"""kuntur watch: shows the progress of jobs, which `shared.client.watch` follows."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

import click

from ...shared.client import NoPoolError, Schedd, Selection
from ...shared.client.selection import find_job_or_cluster
from ...shared.client.watch.default_jobs import own_clusters
from ...shared.client.watch.watcher import WatchedCluster, Watcher
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.protocol.client.jobs import NoteWatched
from ..options import CondorCommand, Duration, flag, option
from ..output.table import print_lines
from ..views.watch import ProgressDisplay

_FAILED = 1
_STUCK = 2
_MAX_HELD_SAMPLED = 500


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[JOB | CLUSTER | DAG]...")
@option(
    "--patience",
    type=Duration(),
    default=10,
    metavar="DURATION",
    help="How long to go on once all that is left is held or suits no machine: 10s, or inf.",
)
@flag("--no-fetch", help="From a laptop, leave the outputs on the submit host.")
def command(words: Sequence[str], patience: float, no_fetch: bool) -> None:
    """Show jobs' progress, with their rate and the time left, until they have ended.

    By default these are your jobs in the queue, and those that you submitted last even if they have
    ended. A DAG is its job's number or its file. At the end come the causes of any failures, and
    what each cluster requested beside what it used. From a laptop, outputs are fetched as jobs end.

    The exit status is 0 if every job succeeded, 1 if any failed or was removed, and 2 if the watch
    gave up on jobs that are held or that no machine could run. Ctrl-C leaves the jobs running.
    """
    with Schedd() as schedd:
        named = [find_job_or_cluster(schedd, word) for word in words]
        watched = _watched(named or own_clusters(schedd))
    if not watched:
        click.echo("You have no jobs in the queue or the history.")
        return
    fetches = schedd.is_remote and not no_fetch
    watcher = Watcher(watched, ProgressDisplay(), patience, _awaits_release, fetches)
    watcher.run()
    with contextlib.suppress(NoPoolError), Schedd() as schedd:
        schedd.call(
            NoteWatched([each.number for each in watched if each.is_over and not each.chosen])
        )
    print_lines(watcher.conclusions())
    if failures := watcher.fetch_failures:
        raise KunturError("\n".join([*failures, "Once that is mended: condor_transfer_data -all"]))
    if not all(each.is_over for each in watched):
        print_lines(
            ["", "Stopped: what is left cannot go on by itself. --patience inf would wait for it."]
        )
        click.get_current_context().exit(_STUCK)
    if any(each.has_failed for each in watched):
        click.get_current_context().exit(_FAILED)


def _watched(subjects: Sequence[JobId | int]) -> list[WatchedCluster]:
    procs: defaultdict[int, set[int]] = defaultdict(set)
    for job in subjects:
        if isinstance(job, JobId):
            procs[job.cluster].add(job.proc)
    whole: dict[int, set[int]] = {each: set() for each in subjects if isinstance(each, int)}
    return [WatchedCluster(number, chosen) for number, chosen in sorted((procs | whole).items())]


def _awaits_release(schedd: Schedd, held: list[JobId]) -> bool:
    """Whether the jobs' own policy or the pool's will release any of a sample of held jobs."""
    from ...scheduler.schedd.lifecycle.policy import releases_in_time  # slow to load
    from ...scheduler.schedd.options import system_rules

    rules = list(system_rules(schedd.config))
    conditions = [rule.condition for rule in rules if rule.action == "release"]
    wanted = ["PeriodicRelease", "HoldReasonCode", *conditions]
    some = Selection(jobs=held[:: len(held) // _MAX_HELD_SAMPLED + 1])
    return any(releases_in_time(job, rules) for job in list(schedd.query(some, wanted)))
