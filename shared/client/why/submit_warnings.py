"""Warns at submission about jobs that no machine could ever run.

The schedd answers the usual case from one machine's ad; only a warning loads the rest of `why`.
"""

from collections.abc import Sequence

from ...errors import KunturError
from ...job.ids import JobId
from ...job.submission import Cluster
from ...protocol.client.jobs import FindUnmatchable
from .. import Schedd, Selection

_MAX_EXPLAINED = 20
_MAX_WARNINGS = 5


def submit_with_warnings(schedd: Schedd, clusters: Sequence[Cluster], *, spool: bool) -> list[str]:
    """`Schedd.submit`, with `unmatchable_warnings` after its own."""
    question = FindUnmatchable([cluster.id for cluster in clusters])
    return [*schedd.submit(clusters, spool=spool, ahead=[question]), *_ask(schedd, question)]


def unmatchable_warnings(schedd: Schedd, clusters: Sequence[int]) -> list[str]:
    """The warnings about new clusters. They are queued already, so an error here is ignored."""
    return _ask(schedd, FindUnmatchable(clusters))


def _ask(schedd: Schedd, question: FindUnmatchable) -> list[str]:
    try:
        unsuited = dict(schedd.call(question))
        return _explained(schedd, unsuited) if unsuited else []
    except KunturError:
        return []


def _explained(schedd: Schedd, unsuited: dict[JobId, int]) -> list[str]:
    from ..job_ads import job_id
    from ..text import printable
    from .explanation import CommandLines, JobGroup, Suggestion, group_lines
    from .pool_view import PoolView
    from .unmatched import diagnose_unmatched

    view, warnings = PoolView(schedd), dict[tuple[int, str], str]()
    for job in list(schedd.query(Selection(jobs=list(unsuited)[:_MAX_EXPLAINED]))):
        cluster, by_slot = job_id(job).cluster, view.objections_to(job)
        diagnosis = (
            diagnose_unmatched(job, by_slot, CommandLines.for_one(cluster)) if by_slot else None
        )
        if diagnosis is None:
            continue
        whom = f"the jobs of cluster {cluster}"
        if unsuited[job_id(job)] < (size := job.integer("TotalSubmitProcs")):
            number = sum(count for first, count in unsuited.items() if first.cluster == cluster)
            whom = f"{number:,} of the {size:,} jobs of cluster {cluster}"
            diagnosis = diagnosis._replace(
                suggestions=[Suggestion("For the cure", f"kuntur why {cluster}")]
            )
        opening = f"No machine now in the pool could ever run {whom}. They are queued anyway."
        lines = [opening, *map(printable, group_lines(JobGroup(diagnosis, [])))]
        warnings.setdefault((cluster, diagnosis.name), "\n".join(lines))
    return list(warnings.values())[:_MAX_WARNINGS]
