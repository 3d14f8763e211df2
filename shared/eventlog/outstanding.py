"""Which of a log's jobs have yet to end."""

from .events import Event, EventType

_ENDS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)


class Outstanding:
    """Follows all jobs, one cluster's or one job, given every event of a log in order."""

    def __init__(self, cluster: int | None = None, proc: int | None = None) -> None:
        self.ended = 0
        self.mentioned = False
        self._cluster = cluster
        self._proc = proc
        self._jobs: set[tuple[int, int]] = set()
        self._growing: set[int] = set()  # clusters that will still add jobs

    @property
    def done(self) -> bool:
        if self._proc is not None and self.ended:
            return not self._jobs
        return not self._jobs and not self._growing

    def note(self, event: Event) -> bool:
        """Take an event into account; false if it is about other jobs."""
        kind, cluster, proc, _, _ = event
        if self._cluster not in (None, cluster) or (proc >= 0 and self._proc not in (None, proc)):
            return False
        self.mentioned = True
        if kind is EventType.SUBMIT:
            self._jobs.add((cluster, proc))
        elif kind in _ENDS:
            self._jobs.discard((cluster, proc))
            self.ended += 1
        elif kind is EventType.CLUSTER_SUBMIT:
            self._growing.add(cluster)
        elif kind is EventType.CLUSTER_REMOVE:
            self._growing.discard(cluster)
        return True
