"""A DAG's nodes follow it into a hold, out of one, and out of the queue."""

from collections.abc import Iterator

from ...shared.client.requests import Selection
from ...shared.job.hold_codes import HoldCode
from ...shared.job.status import JobStatus
from .job import Job
from .lifecycle.happenings import Finished, Happening, Hold, Release, Remove
from .queue import Queue


def concerns_nodes(dag: Job, befell: Happening) -> bool:
    if dag.status in (JobStatus.REMOVED, JobStatus.HELD):
        # Again at the end of its run, for the nodes that it submitted as it was being stopped.
        return isinstance(befell, Hold | Remove | Finished)
    return isinstance(befell, Release)


def orders_for_nodes(dag: Job, queue: Queue) -> Iterator[tuple[Job, Happening]]:
    """What brings the nodes in line with the DAG's status, which may change meanwhile."""
    if not (clusters := queue.nodes.get(dag.id.cluster)):
        return
    held_with_it = f"held with its DAG, job {dag.id}"
    for node in queue.named(Selection(clusters=list(clusters)), unborn=True):
        if node.cluster.owner != dag.cluster.owner:
            continue
        if dag.status == JobStatus.REMOVED:
            yield node, Remove(f"removed with its DAG, job {dag.id}")
        elif dag.status == JobStatus.HELD:
            # A node's own hold is to outlast the DAG's.
            if node.id.proc in node.cluster.jobs and node.status != JobStatus.HELD:
                yield node, Hold(HoldCode.USER_REQUEST, held_with_it)
        elif node.ad.string("HoldReason") == held_with_it:
            yield node, Release(f"released with its DAG, job {dag.id}")
