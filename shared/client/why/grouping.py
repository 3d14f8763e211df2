"""Diagnoses classes of similar jobs, groups them by cause, and quotes their stderr."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, get_args

from ...classad import ClassAd
from ...job.gangs import on_first_node
from ...job.ids import JobId
from ...job.match_macros import returned_stream_path
from ...job.status import JobStatus
from ...protocol.client.diagnosis import SimilarJobs
from .. import RefusedError, Schedd
from ..job_ads import ENDED, job_id
from ..schedd import ForeignFileError
from ..text import plural, terminal_text, truncate
from .ended import diagnose_ended
from .explanation import CommandLines, Diagnosis, JobGroup, State, StderrTail
from .held import diagnose_held
from .idle import diagnose_idle, diagnose_unmaterialized
from .pool_view import PoolView
from .running import diagnose_running, with_silent_machine

_TAIL_BYTES = 4096
_TAIL_LINES = 6
_SAMPLED = 40
_MAX_ENDINGS = 4


class DiagnosedGroup(NamedTuple):
    """A group of jobs, and the class whose ad was used for its diagnosis."""

    group: JobGroup
    example: SimilarJobs  # whose first job the diagnosis names


def diagnose_groups(
    schedd: Schedd, subject: JobId | int, classes: Sequence[SimilarJobs], stalled_after: int
) -> list[DiagnosedGroup]:
    view = PoolView(schedd, [name for each in classes if (name := each.status.autocluster)])

    def diagnose(job_class: SimilarJobs, commands: CommandLines) -> Diagnosis:
        status = job_class.ad.integer("JobStatus")
        if job_class.status.place == "unborn":
            return diagnose_unmaterialized(job_class.ad, commands)
        if status == JobStatus.HELD:
            return diagnose_held(job_class.ad, view, commands)
        if status in ENDED:
            return diagnose_ended(job_class, commands)
        if status == JobStatus.IDLE:
            diagnosis = diagnose_idle(job_class, view, commands)
        else:
            diagnosis = diagnose_running(job_class, stalled_after, commands)
        if view.is_silent(job_class.status.machine):
            return with_silent_machine(job_class, diagnosis)
        return diagnosis

    by_name: defaultdict[str, list[SimilarJobs]] = defaultdict(list)
    for job_class in sorted(classes, key=lambda job_class: -len(job_class.jobs)):
        by_name[diagnose(job_class, CommandLines()).name].append(job_class)
    queued = sum(len(each.jobs) for each in classes if each.status.place == "queue")
    diagnosed = []
    for name, members in by_name.items():
        jobs = sorted(job for job_class in members for job in job_class.jobs)
        if isinstance(subject, JobId):
            commands = CommandLines.for_one(subject)
        else:
            is_all = len(jobs) == queued and jobs[0].cluster == subject
            commands = CommandLines.for_group(subject, name, jobs, is_all=is_all)
        example = min(members, key=_largest_request_first)
        diagnosed.append(DiagnosedGroup(JobGroup(diagnose(example, commands), jobs), example))
    return sorted(diagnosed, key=lambda each: urgency(each.group))


def urgency(group: JobGroup) -> tuple[int, int, str]:
    return get_args(State).index(group.diagnosis.state), -len(group.jobs), group.diagnosis.name


def _largest_request_first(job_class: SimilarJobs) -> tuple[int, int, JobId]:
    """A sort key for the largest request, since advice that suits it suits the whole group."""
    ad = job_class.ad
    return -ad.integer("RequestMemory"), -ad.integer("RequestDisk"), job_class.jobs[0]


def with_stderr(schedd: Schedd, group: JobGroup, job: ClassAd) -> JobGroup:
    """Add the end of the stderr of `job`, the group's example. The schedd checks who may."""
    diagnosis = group.diagnosis
    name = on_first_node(job.string("MATCH_EXP_Err", job.string("Err"))) or os.devnull
    is_live = diagnosis.cause == "stalled"
    has_stopped = diagnosis.state in ("failed", "held") and diagnosis.cause != "rerun"
    # A file that this run has not written is some other run's.
    if not (is_live or has_stopped) or "JobCurrentStartExecutingDate" not in job:
        return group
    stderr = None
    if name == os.devnull:
        notes = ["Its stderr was not kept: the submit file has no line such as error = job.err"]
    else:
        try:
            lines = _tail(schedd, job_id(job), is_live)
            stderr = StderrTail(job_id(job), returned_stream_path(job, "Err"), lines)
            notes = [] if is_live else _endings(schedd, group.jobs)
        except ForeignFileError as error:
            # Where the jobs of a group write one file in turn, it is the last one's.
            last = schedd.find(group.jobs[-1]) if group.jobs[-1] != job_id(job) else None
            if last is not None:
                noted = diagnosis.with_details(f"What follows is about job {group.jobs[-1]}.")
                return with_stderr(schedd, group._replace(diagnosis=noted), last)
            notes = [f"Its stderr is not quoted. {error}"]
        except RefusedError as error:
            notes = [f"Its stderr is not to be had: {error}"]
    return group._replace(diagnosis=diagnosis.with_details(*notes), stderr=stderr)


def _tail(schedd: Schedd, job: JobId, is_live: bool = False) -> list[str]:
    if is_live:
        _, data = schedd.peek(job, "stderr", "", None, _TAIL_BYTES)
    else:
        _, data = schedd.read_file(job, "stderr", None, _TAIL_BYTES)
    lines = terminal_text(data).splitlines()
    return [truncate(line.rstrip()) for line in lines if line.strip()][-_TAIL_LINES:]


def _endings(schedd: Schedd, jobs: Sequence[JobId]) -> list[str]:
    """Count a sample's last lines of stderr, as one exit code may stand for several mistakes."""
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
    common = counts.most_common(_MAX_ENDINGS)
    return [
        f"The stderr of {plural(counts.total(), 'job')} ends in {len(counts)} ways:",
        *(f"{number} like {examples[pattern]}" for pattern, number in common),
    ]
