"""How far a watched cluster or DAG has come, and how fast it goes."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple, Self

from ...shared.classad import ClassAd
from ...shared.client.browsing import state_of
from ...shared.eventlog.events import Event, EventType
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from ..why.dag import is_dag
from .tracker import TrackedCluster

ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)

# The rate is taken over the last minute, or over the last twenty changes if they took longer.
_WINDOW_SECONDS = 60
_LEAST_SAMPLES = 20


class Tally(NamedTuple):
    """Of jobs, or of a DAG's nodes."""

    done: int = 0
    failed: int = 0
    removed: int = 0
    held: int = 0
    running: int = 0
    idle: int = 0

    @classmethod
    def of_all(cls, tallies: Iterable["Tally"]) -> Self:
        return cls(*map(sum, zip(*tallies, strict=True)))

    @property
    def ended(self) -> int:
        return self.done + self.failed + self.removed

    @property
    def total(self) -> int:
        return sum(self)


class Pace:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def rate(self, ended: int, now: float) -> float:
        """Per second, given the latest count. What had ended by the first call is left out."""
        samples = self._samples
        if not samples or ended != samples[-1][1]:
            samples.append((now, ended))
        while len(samples) > _LEAST_SAMPLES and now - samples[1][0] > _WINDOW_SECONDS:
            samples.popleft()
        then, before = samples[0]
        return (ended - before) / (now - then) if ended > before and now > then else 0.0


class Watched(TrackedCluster):
    """A cluster, or some jobs of one. A census says where they stand, and events what follows."""

    def __init__(self, number: int, chosen: Iterable[int] = ()) -> None:
        super().__init__(number, log="")
        self.chosen = sorted(chosen)
        self.ad = ClassAd()  # of its first job
        self.is_dag = False
        self.held_nodes = 0  # at the last census
        self.is_settled = False  # a census has found it over
        self._failed: set[int] = set()

    @property
    def subjects(self) -> list[JobId | int]:
        return [JobId(self.number, proc) for proc in self.chosen] or [self.number]

    @property
    def is_over(self) -> bool:
        return sum(self.counts[status] for status in ENDED) == len(self.jobs)

    @property
    def has_failed(self) -> bool:
        return bool(self._failed or self.counts[JobStatus.REMOVED])

    def describe(self, ad: ClassAd) -> None:
        self.ad, self.is_dag = ad, is_dag(ad)

    def forget(self) -> None:
        self.jobs, self.counts, self._failed = {}, Counter(), set()

    def count(self, procs: list[int], like: ClassAd) -> None:
        """Take in jobs that all stand as `like` does."""
        status = JobStatus(like.integer("JobStatus"))
        self.jobs.update(dict.fromkeys(procs, status))
        self.counts[status] += len(procs)
        if state_of(like) == "failed":
            self._failed.update(procs)

    def note(self, event: Event) -> None:
        # The census may be ahead of the events.
        if self.jobs.get(event.proc, JobStatus.COMPLETED) in ENDED:
            return
        super().note(event)
        is_exit = event.type is EventType.JOB_TERMINATED
        if is_exit and event.details.get("ReturnValue") != self.ad.integer("JobSuccessExitCode"):
            self._failed.add(event.proc)

    def tally(self) -> Tally:
        if self.is_dag and self.ad.integer("DAG_NodesTotal") > 0:
            return self._nodes()
        counts, failed = self.counts, len(self._failed)
        return Tally(
            counts[JobStatus.COMPLETED] - failed,
            failed,
            counts[JobStatus.REMOVED],
            counts[JobStatus.HELD],
            counts[JobStatus.RUNNING] + counts[JobStatus.SUSPENDED],
            counts[JobStatus.IDLE],
        )

    def _nodes(self) -> Tally:
        def number(*names: str) -> int:
            return sum(self.ad.integer(f"DAG_{name}") for name in names)

        done, failed = number("NodesDone"), number("NodesFailed", "NodesFutile")
        rest = number("NodesTotal") - done - failed
        if self.is_over:
            return Tally(done, failed, removed=rest)
        held = min(self.held_nodes, number("NodesQueued"))
        running = min(number("JobsRunning"), number("NodesQueued") - held)  # a node may have many
        running += number("NodesPrerun", "NodesPostrun")
        return Tally(done, failed, 0, held, running, rest - held - running)
