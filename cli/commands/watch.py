"""kuntur watch"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence

import click

from ...shared.client import NoPoolError, Schedd
from ...shared.job.ids import JobId
from ..options import CondorCommand, option
from ..output.table import show
from ..watch.bars import Display
from ..watch.defaults import own_clusters
from ..watch.following import Follower
from ..watch.progress import Watched
from ..why.subjects import find_subject

_FAILED = 1
_STUCK = 2


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[JOB | CLUSTER | DAG]...")
@option(
    "--patience",
    type=click.FloatRange(min=0),
    default=10,
    metavar="SECONDS",
    help="How long to go on once all that is left is held or suits no machine: 10, or inf.",
)
def command(words: Sequence[str], patience: float) -> None:
    """Show jobs' progress, with their rate and the time left, until they have ended.

    By default these are your jobs in the queue, and those that you submitted last even if they have
    ended. A DAG is its job's number or its file. At the end come the causes of any failures, and
    what each cluster requested beside what it used.

    The exit status is 0 if every job succeeded, 1 if any failed or was removed, and 2 if the watch
    gave up on jobs that are held or that no machine could run. Ctrl-C leaves the jobs running.
    """
    if math.isnan(patience):
        raise click.BadParameter("nan is not a number of seconds.", param_hint="--patience")
    with Schedd() as schedd:
        named = [find_subject(schedd, word) for word in words]
        watched = _watched(named or own_clusters(schedd))
    if not watched:
        click.echo("You have no jobs in the queue or the history.")
        return
    follower = Follower(watched, Display(), patience)
    follower.run()
    with contextlib.suppress(NoPoolError), Schedd() as schedd:
        schedd.note_watched([each.number for each in watched if each.is_over and not each.chosen])
    show(follower.conclusions())
    if not all(each.is_over for each in watched):
        show(
            ["", "Stopped: what is left cannot go on by itself. --patience inf would wait for it."]
        )
        click.get_current_context().exit(_STUCK)
    if any(each.has_failed for each in watched):
        click.get_current_context().exit(_FAILED)


def _watched(subjects: Sequence[JobId | int]) -> list[Watched]:
    procs: defaultdict[int, set[int]] = defaultdict(set)
    for job in subjects:
        if isinstance(job, JobId):
            procs[job.cluster].add(job.proc)
    whole: dict[int, set[int]] = {each: set() for each in subjects if isinstance(each, int)}
    return [Watched(number, chosen) for number, chosen in sorted((procs | whole).items())]
