"""Crowds of like jobs, diagnosed and gathered by cause."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, get_args

from ...shared.client import Schedd
from ...shared.client.standing import Crowd
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from .answer import Finding, Group, State
from .commands import Commands
from .ended import ended
from .held import held
from .idle import idle, unborn
from .running import out_of_touch, running
from .survey import Survey

_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)


class Gathered(NamedTuple):
    group: Group
    example: Crowd  # whose first job the finding speaks of


def gather(
    schedd: Schedd, subject: JobId | int, crowds: Sequence[Crowd], stalled_after: int
) -> list[Gathered]:
    survey = Survey(schedd, [crowd.standing.group for crowd in crowds if crowd.standing.group])

    def diagnose(crowd: Crowd, commands: Commands) -> Finding:
        status = crowd.ad.integer("JobStatus")
        if crowd.standing.place == "unborn":
            return unborn(crowd.ad, commands)
        if status == JobStatus.HELD:
            return held(crowd.ad, survey, commands)
        if status in _ENDED:
            return ended(crowd, commands)
        if status == JobStatus.IDLE:
            finding = idle(crowd, survey, commands)
        else:
            finding = running(crowd, stalled_after, commands)
        return out_of_touch(crowd, finding) if survey.is_silent(crowd.standing.machine) else finding

    by_name: defaultdict[str, list[Crowd]] = defaultdict(list)
    for crowd in sorted(crowds, key=lambda crowd: -len(crowd.jobs)):
        by_name[diagnose(crowd, Commands()).name].append(crowd)
    queued = [crowd for crowd in crowds if crowd.standing.place == "queue"]
    gathered = []
    for name, members in by_name.items():
        jobs = sorted(job for crowd in members for job in crowd.jobs)
        if isinstance(subject, JobId):
            commands = Commands.for_one(subject)
        else:
            is_all = (
                len(jobs) == sum(len(crowd.jobs) for crowd in queued) and jobs[0].cluster == subject
            )
            commands = Commands.for_group(subject, name, jobs, is_all=is_all)
        example = min(members, key=_neediest_first)
        gathered.append(Gathered(Group(diagnose(example, commands), jobs), example))
    return sorted(gathered, key=lambda each: urgency(each.group))


def urgency(group: Group) -> tuple[int, int, str]:
    return get_args(State).index(group.finding.state), -len(group.jobs), group.finding.name


def _neediest_first(crowd: Crowd) -> tuple[int, int, JobId]:
    """Advice that is enough for this job is enough for the rest of its group."""
    return -crowd.ad.integer("RequestMemory"), -crowd.ad.integer("RequestDisk"), crowd.jobs[0]
