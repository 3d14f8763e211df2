"""The last words of a group's jobs. The schedd shows them only to the owner and superusers."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from ...shared.classad import ClassAd
from ...shared.client import RefusedError, Schedd
from ...shared.client.schedd import ForeignFileError
from ...shared.job.gangs import on_first_node
from ...shared.job.ids import JobId
from ..output.job_text import as_text
from ..selecting import job_id
from .answer import Group, Stderr
from .words import clipped, count

_TAIL_BYTES = 4096
_TAIL_LINES = 6
_SAMPLED = 40
_MOST_ENDINGS = 4


def with_stderr(schedd: Schedd, group: Group, job: ClassAd) -> Group:
    """`job` is the group's example."""
    finding = group.finding
    name = on_first_node(job.string("MATCH_EXP_Err", job.string("Err"))) or os.devnull
    is_live = finding.cause == "stalled"
    has_stopped = finding.state in ("failed", "held") and finding.cause != "rerun"
    # A file that this run has not written is some other run's.
    if not (is_live or has_stopped) or "JobCurrentStartExecutingDate" not in job:
        return group
    stderr = None
    if name == os.devnull:
        notes = ["Its stderr was not kept: the submit file has no line such as error = job.err"]
    else:
        try:
            lines = _tail(schedd, job_id(job), is_live)
            stderr = Stderr(job_id(job), os.path.join(job.string("Iwd"), name), lines)
            notes = [] if is_live else _endings(schedd, group.jobs)
        except ForeignFileError as error:
            # Where the jobs of a group write one file in turn, it is the last one's.
            last = schedd.find(group.jobs[-1]) if group.jobs[-1] != job_id(job) else None
            if last is not None:
                details = [*finding.details, f"What follows is about job {group.jobs[-1]}."]
                return with_stderr(
                    schedd, group._replace(finding=finding._replace(details=details)), last
                )
            notes = [f"Its stderr is not quoted. {error}"]
        except RefusedError as error:
            notes = [f"Its stderr is not to be had: {error}"]
    return group._replace(
        finding=finding._replace(details=[*finding.details, *notes]), stderr=stderr
    )


def _tail(schedd: Schedd, job: JobId, is_live: bool = False) -> list[str]:
    if is_live:
        _, data = schedd.peek(job, "stderr", "", None, _TAIL_BYTES)
    else:
        _, data = schedd.kept_file(job, "stderr", None, _TAIL_BYTES)
    lines = as_text(data).splitlines()
    return [clipped(line.rstrip()) for line in lines if line.strip()][-_TAIL_LINES:]


def _endings(schedd: Schedd, jobs: Sequence[JobId]) -> list[str]:
    """One exit code may stand for several mistakes, which the last lines tell apart."""
    sample = jobs[:: -(-len(jobs) // _SAMPLED)] if len(jobs) > 1 else ()
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for job in sample:
        try:
            last = "".join(_tail(schedd, job)[-1:])
        except RefusedError:
            continue
        counts[pattern := re.sub("[0-9]+", "", last)] += 1
        examples.setdefault(pattern, f"{job}: {last or '(nothing)'}")
    if not 1 < len(counts) < len(sample) and len(counts) != 2:
        return []
    common = counts.most_common(_MOST_ENDINGS)
    return [
        f"The stderr of {count(counts.total(), 'job')} ends in {len(counts)} ways:",
        *(f"{number} like {examples[pattern]}" for pattern, number in common),
    ]
