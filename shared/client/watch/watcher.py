"""The loop of kuntur watch, and its counts of how far each cluster or DAG has come."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from ...classad import ClassAd
from ...config.detected import named_host
from ...errors import KunturError
from ...eventlog.events import Event, EventType
from ...job.chirp import PROGRESS, progress_text
from ...job.ids import JobId
from ...job.status import JobStatus
from ...protocol.client.web import state_of
from .. import Schedd, Selection
from ..event_feed import ResumableFeed
from ..job_ads import ENDED, is_dag, job_id
from ..why.explain import explain
from ..why.explanation import explanation_lines
from .log_tracker import TrackedCluster
from .outlook import Outlook, ReleaseTest, outlook

if TYPE_CHECKING:
    from ..auto_fetch import OutputFetcher

# The rate is taken over the last minute, or over the last twenty changes if they took longer.
_WINDOW_SECONDS = 60
_LEAST_SAMPLES = 20


class Tally(NamedTuple):
    """How many jobs, or nodes of a DAG, are in each state."""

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


class RateMeter:
    """Measures how many jobs end per second, over a moving window."""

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


class WatchedCluster(TrackedCluster):
    """A watched cluster, or some jobs of one. A poll sets their statuses, and events move them."""

    def __init__(self, number: int, chosen: Iterable[int] = ()) -> None:
        super().__init__(number, log="")
        self.chosen = sorted(chosen)
        self.ad = ClassAd()  # of its first job
        self.is_dag = False
        self.held_nodes = 0  # at the last poll
        self.progress: dict[JobId, str] = {}  # as some of its running jobs report it
        self.is_settled = False  # a poll has found it over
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

    def running(self) -> Iterator[JobId]:
        """Its running jobs. The search ends at the last, so it is short in a long queue."""
        procs = (proc for proc, status in self.jobs.items() if status == JobStatus.RUNNING)
        return (JobId(self.number, proc) for proc in islice(procs, self.counts[JobStatus.RUNNING]))

    def describe(self, ad: ClassAd) -> None:
        self.ad, self.is_dag = ad, is_dag(ad)

    def forget(self) -> None:
        self.jobs, self.counts, self._failed = {}, Counter(), set()

    def count(self, procs: list[int], like: ClassAd) -> None:
        """Add jobs that all have the status and the outcome of `like`."""
        status = JobStatus(like.integer("JobStatus"))
        self.jobs.update(dict.fromkeys(procs, status))
        self.counts[status] += len(procs)
        if state_of(like) == "failed":
            self._failed.update(procs)

    def note(self, event: Event) -> None:
        # A poll may be ahead of the events.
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


_ASKING_SECONDS = 1  # no event tells of DAGMan's counts, or of a job's Progress
_MAX_ASKED = 200  # running jobs, for their Progress
_SHORTEST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 30
_PAUSE_PER_COST = 20  # so that polls take a twentieth of the schedd's time at most
_QUIET_SECONDS = 20
_MAX_EXPLAINED = 10


def _selection_of(watched: Iterable[WatchedCluster]) -> Selection:
    subjects = [subject for each in watched for subject in each.subjects]
    jobs = [subject for subject in subjects if isinstance(subject, JobId)]
    return Selection(jobs, [subject for subject in subjects if isinstance(subject, int)])


class WatchDisplay(Protocol):
    """Where a watch shows the jobs' progress, and its messages."""

    def update(
        self, watched: Iterable[WatchedCluster], now: float, *, at_once: bool = False
    ) -> None: ...
    def say(self, lines: Iterable[str]) -> None: ...


class Watcher:
    """Follows jobs to their end. Events update the counts, and polls of the schedd correct them."""

    def __init__(
        self,
        watched: Sequence[WatchedCluster],
        display: WatchDisplay,
        stuck_timeout: float,
        awaits_release: ReleaseTest,
        fetches: bool = False,
    ) -> None:
        """With `fetches`, outputs come to this laptop as the jobs end."""
        self._watched = {each.number: each for each in watched}
        self._display = display
        self._stuck_timeout = stuck_timeout
        self._awaits_release = awaits_release
        lost = (
            f"The schedd on {host} is out of reach"
            if (host := named_host())
            else "The schedd is away"
        )
        away = partial(display.say, [f"{lost}. Waiting for it to come back."])
        self._feed = ResumableFeed(list(self._watched), on_outage=away)
        self._outlook = Outlook()
        self._explained: set[int] = set()
        self._cost = 0.0  # of the last poll
        self._fetcher: OutputFetcher | None = None
        self.fetch_failures: list[str] = []
        if fetches:
            from .. import auto_fetch

            selection = _selection_of(watched)
            self._fetcher = auto_fetch.OutputFetcher(selection, lambda line: display.say([line]))

    def run(self) -> None:
        """Return once all jobs have ended, or the rest have been stuck for long enough."""
        self._feed.ask(self._poll)
        self._feed.ask(partial(self._describe, watched=self._watched.values()))
        stuck_since, quiet_since, before = math.inf, time.monotonic(), self._tally()
        while not self._is_over():
            now, tally = time.monotonic(), self._tally()
            if tally != before:
                stuck_since, quiet_since, before = math.inf, now, tally
            stuck_since = min(stuck_since, now) if self._outlook.is_stuck else math.inf
            if now - stuck_since >= self._stuck_timeout:
                break
            self._display.update(self._watched.values(), now)
            self._explain_delays(is_quiet=not tally.running and now - quiet_since > _QUIET_SECONDS)
            pause = min(now - quiet_since, _LONGEST_PAUSE_SECONDS)
            self._follow(pause, stuck_since + self._stuck_timeout)
            self._feed.ask(self._poll)
        self._feed.ask(partial(self._describe, watched=self._dags()))
        self._display.update(self._watched.values(), time.monotonic(), at_once=True)
        if self._fetcher:
            self.fetch_failures = self._feed.ask(self._fetcher.finish)

    def conclusions(self) -> Iterable[str]:
        """The lines that explain how the jobs ended, with failed and stuck ones first."""
        ordered = sorted(self._watched.values(), key=lambda w: w.is_over and not w.has_failed)
        return self._explanations([subject for each in ordered for subject in each.subjects])

    def _follow(self, pause: float, deadline: float) -> None:
        """Read events until a poll is worthwhile: all seems over, or no job has ended lately."""
        least = max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_COST * self._cost)
        began = polled = moved = time.monotonic()
        latest = min(deadline, began + max(_LONGEST_PAUSE_SECONDS, least))
        tally = self._tally()
        while not self._is_over() and time.monotonic() < min(latest, moved + max(pause, least)):
            for event in self._feed.read():
                self._watched[event.cluster].note(event)
            now = time.monotonic()
            if now - polled >= _ASKING_SECONDS:
                if dags := [each for each in self._dags() if not each.is_over]:
                    self._feed.ask(partial(self._describe, watched=dags))
                self._feed.ask(self._read_progress)
                before, tally, polled = tally, self._tally(), now
                if tally != before:
                    pause = 0
                if tally.ended > before.ended and tally.held <= before.held:
                    moved = now
            if self._fetcher and self._fetcher.is_due(tally.ended):
                self._feed.ask(self._fetcher.fetch_completed)
            self._display.update(self._watched.values(), now)

    def _poll(self, schedd: Schedd) -> None:
        began = time.monotonic()
        unsettled = {n: each for n, each in self._watched.items() if not each.is_settled}
        selection = _selection_of(unsettled.values())
        classes = schedd.classify(selection, 0)
        self._outlook = outlook(schedd, classes, self._awaits_release)
        for each in unsettled.values():
            each.forget()
        for job_class in classes:
            for number, members in groupby(job_class.jobs, attrgetter("cluster")):
                unsettled[number].count([job.proc for job in members], job_class.ad)
        missing = [f"job {c}.{proc}" for c, proc in selection.jobs if proc not in unsettled[c].jobs]
        missing += [f"cluster {c}" for c in selection.clusters if not unsettled[c].jobs]
        if missing:
            raise KunturError(f"There is no {missing[0]} in the queue or the history.")
        for each in unsettled.values():
            each.is_settled = each.is_over
            each.held_nodes = self._outlook.held_nodes.get(each.number, 0)
        self._cost = time.monotonic() - began
        self._read_progress(schedd)

    def _read_progress(self, schedd: Schedd) -> None:
        watched = self._watched.values()
        share = max(1, _MAX_ASKED // len(watched))
        jobs = [job for each in watched for job in islice(each.running(), share)]
        names = ["ClusterId", "ProcId", PROGRESS]
        ads = [*schedd.query(Selection(jobs=jobs), names)] if jobs else []
        for each in watched:
            each.progress = {}
        for ad in ads:
            if text := progress_text(ad):
                self._watched[ad.integer("ClusterId")].progress[job_id(ad)] = text

    def _describe(self, schedd: Schedd, watched: Iterable[WatchedCluster]) -> None:
        firsts = {JobId(each.number, min(each.jobs)): each for each in watched}
        for ask in (schedd.query, schedd.history):
            for ad in ask(Selection(jobs=list(firsts))) if firsts else ():
                firsts.pop(job_id(ad)).describe(ad)

    def _explain_delays(self, *, is_quiet: bool) -> None:
        """Say why a cluster waits: once, and again if it has gone on in between."""
        delayed = {n for n, each in self._watched.items() if not each.is_over}
        if not is_quiet:
            delayed &= self._outlook.stuck
        # What is about to end the watch is explained at its end.
        if self._outlook.is_stuck and self._stuck_timeout <= _QUIET_SECONDS:
            return
        fresh, self._explained = sorted(delayed - self._explained), delayed
        if subjects := [subject for number in fresh for subject in self._watched[number].subjects]:
            self._display.say([*self._explanations(subjects), ""])

    def _explanations(self, subjects: list[JobId | int]) -> list[str]:
        lines = []
        for subject in subjects[:_MAX_EXPLAINED]:
            lines += ["", *explanation_lines(self._feed.ask(partial(explain, subject=subject)))]
        if rest := subjects[_MAX_EXPLAINED:]:
            lines += ["", f"And {len(rest):,} more, such as: kuntur why {rest[0]}"]
        return lines

    def _dags(self) -> list[WatchedCluster]:
        return [each for each in self._watched.values() if each.is_dag]

    def _is_over(self) -> bool:
        return all(each.is_over for each in self._watched.values())

    def _tally(self) -> Tally:
        return Tally.of_all(each.tally() for each in self._watched.values())
