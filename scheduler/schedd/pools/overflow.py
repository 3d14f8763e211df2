"""Which waiting jobs are offered to another pool."""

from collections.abc import Iterable

from ....shared.classad import ClassAd
from ....shared.transfer.job_files import transfer_mode
from ..demand import Group


def wants_flocking(job: ClassAd) -> bool:
    return job.boolean("WantFlocking", True) and transfer_mode(job) != "NO"


def can_flock(group: Group) -> bool:
    return not (group.is_local or group.kind.parts) and wants_flocking(group.ad)


class Overflow:
    """Matching takes an instant, so jobs that still wait after a while have found no room."""

    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        # A group that has emptied is gone: more jobs of its kind make a new one, which waits anew.
        self._since: dict[Group, float] = {}

    def review(self, waiting: Iterable[Group], patience: float, now: float) -> None:
        self._since = {group: self._since.get(group, now) for group in waiting}
        self.groups = {
            group.name: group
            for group, since in self._since.items()
            if now - since >= patience and can_flock(group)
        }

    def __contains__(self, group: Group) -> bool:
        return self.groups.get(group.name) is group
