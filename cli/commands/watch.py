"""kuntur watch"""

import math
from collections import defaultdict
from collections.abc import Sequence

import click

from ...shared.client import Schedd, Selection
from ...shared.job.ids import JobId
from ..options import CondorCommand, option
from ..output.table import show
from ..watch.bars import Display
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

    By default these are your jobs in the queue. A DAG is its job's number or its file. At the end
    come the causes of any failures, and what each cluster requested beside what it used.

    The exit status is 0 if every job succeeded, 1 if any failed or was removed, and 2 if the watch
    gave up on jobs that are held or that no machine could run. Ctrl-C leaves the jobs running.
    """
    if math.isnan(patience):
        raise click.BadParameter("nan is not a number of seconds.", param_hint="--patience")
    with Schedd() as schedd:
        watched = _watched([find_subject(schedd, word) for word in words] or _own(schedd))
    if not watched:
        click.echo("You have no jobs in the queue. To see how past ones went: kuntur watch CLUSTER")
        return
    follower = Follower(watched, Display(), patience)
    follower.run()
    show(follower.conclusions())
    if not all(each.is_over for each in watched):
        show(
            ["", "Stopped: what is left cannot go on by itself. --patience inf would wait for it."]
        )
        click.get_current_context().exit(_STUCK)
    if any(each.has_failed for each in watched):
        click.get_current_context().exit(_FAILED)


def _own(schedd: Schedd) -> list[JobId | int]:
    """A DAG stands for its nodes."""
    jobs = schedd.query(Selection(owners=[schedd.info().user]), ["ClusterId", "DAGManJobId"])
    dags = {job.integer("ClusterId"): job.integer("DAGManJobId") for job in jobs}
    return [cluster for cluster, dag in dags.items() if dag == cluster or dag not in dags]


def _watched(subjects: Sequence[JobId | int]) -> list[Watched]:
    procs: defaultdict[int, set[int]] = defaultdict(set)
    for job in subjects:
        if isinstance(job, JobId):
            procs[job.cluster].add(job.proc)
    whole: dict[int, set[int]] = {each: set() for each in subjects if isinstance(each, int)}
    return [Watched(number, chosen) for number, chosen in sorted((procs | whole).items())]
