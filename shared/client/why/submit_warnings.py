"""The warning about new jobs that no machine could ever run.

The schedd answers the usual case from one machine's ad; only a warning loads the rest of `why`.
"""

from collections.abc import Sequence

from ...shared.client import Schedd, Selection
from ...shared.errors import KunturError
from ...shared.job.ids import JobId

_MOST_EXPLAINED = 20
_MOST_WARNINGS = 5


def warnings_about(schedd: Schedd, clusters: Sequence[int]) -> list[str]:
    """The jobs are queued already, so nothing that goes wrong here is the caller's failure."""
    try:
        unsuited = schedd.unsuited(clusters)
        return _explained(schedd, unsuited) if unsuited else []
    except KunturError:
        return []


def _explained(schedd: Schedd, unsuited: dict[JobId, int]) -> list[str]:
    from ..output.table import printable
    from ..selecting import job_id
    from .answer import Group, Remedy
    from .commands import Commands
    from .survey import Survey
    from .text import group_lines
    from .unmatched import unmatched

    survey, warnings = Survey(schedd), dict[tuple[int, str], str]()
    for job in list(schedd.query(Selection(jobs=list(unsuited)[:_MOST_EXPLAINED]))):
        cluster, opinions = job_id(job).cluster, survey.opinions(job)
        finding = unmatched(job, opinions, Commands.for_one(cluster)) if opinions else None
        if finding is None:
            continue
        whom = f"the jobs of cluster {cluster}"
        if unsuited[job_id(job)] < (size := job.integer("TotalSubmitProcs")):
            number = sum(count for first, count in unsuited.items() if first.cluster == cluster)
            whom = f"{number:,} of the {size:,} jobs of cluster {cluster}"
            finding = finding._replace(remedies=[Remedy("For the cure", f"kuntur why {cluster}")])
        opening = f"No machine now in the pool could ever run {whom}. They are queued anyway."
        lines = [opening, *map(printable, group_lines(Group(finding, [])))]
        warnings.setdefault((cluster, finding.name), "\n".join(lines))
    return list(warnings.values())[:_MOST_WARNINGS]
