"""Following jobs to their end. Events move the bars; a census has the last word."""

import math
import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter

from ...shared.client import Schedd, Selection
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ..api.feed import Feed
from ..selecting import job_id
from ..why.explain import explain
from ..why.text import answer_lines
from .bars import Display
from .impasse import Outlook, outlook
from .progress import Tally, Watched

_DAG_SECONDS = 1  # no event tells of DAGMan's counts
_SHORTEST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 30
_PAUSE_PER_COST = 20  # so that censuses take a twentieth of the schedd's time at most
_QUIET_SECONDS = 20
_MOST_EXPLAINED = 10


class Follower:
    def __init__(self, watched: Sequence[Watched], display: Display, patience: float) -> None:
        self._watched = {each.number: each for each in watched}
        self._display = display
        self._patience = patience
        away = partial(display.say, ["The schedd is away. Waiting for it to come back."])
        self._feed = Feed(list(self._watched), on_outage=away)
        self._outlook = Outlook()
        self._explained: set[int] = set()
        self._cost = 0.0  # of the last census

    def run(self) -> None:
        """Returns once all have ended, or those that are left have been stuck for long enough."""
        self._feed.ask(self._take_census)
        self._feed.ask(partial(self._describe, watched=self._watched.values()))
        stuck_since, quiet_since, before = math.inf, time.monotonic(), self._tally()
        while not self._is_over():
            now, tally = time.monotonic(), self._tally()
            if tally != before:
                stuck_since, quiet_since, before = math.inf, now, tally
            stuck_since = min(stuck_since, now) if self._outlook.is_impasse else math.inf
            if now - stuck_since >= self._patience:
                break
            self._display.update(self._watched.values(), now)
            self._explain_delays(is_quiet=not tally.running and now - quiet_since > _QUIET_SECONDS)
            pause = min(now - quiet_since, _LONGEST_PAUSE_SECONDS)
            self._follow(pause, stuck_since + self._patience)
            self._feed.ask(self._take_census)
        self._feed.ask(partial(self._describe, watched=self._dags()))
        self._display.update(self._watched.values(), time.monotonic(), at_once=True)

    def conclusions(self) -> Iterable[str]:
        """Trouble comes first."""
        ordered = sorted(self._watched.values(), key=lambda w: w.is_over and not w.has_failed)
        return self._answers([subject for each in ordered for subject in each.subjects])

    def _follow(self, pause: float, deadline: float) -> None:
        """Until a census is worth its cost: all seems over, or no job has ended for a while."""
        least = max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_COST * self._cost)
        began = polled = moved = time.monotonic()
        latest = min(deadline, began + max(_LONGEST_PAUSE_SECONDS, least))
        tally = self._tally()
        while not self._is_over() and time.monotonic() < min(latest, moved + max(pause, least)):
            for event in self._feed.read():
                self._watched[event.cluster].note(event)
            now = time.monotonic()
            if now - polled >= _DAG_SECONDS:
                if dags := [each for each in self._dags() if not each.is_over]:
                    self._feed.ask(partial(self._describe, watched=dags))
                before, tally, polled = tally, self._tally(), now
                if tally != before:
                    pause = 0
                if tally.ended > before.ended and tally.held <= before.held:
                    moved = now
            self._display.update(self._watched.values(), now)

    def _take_census(self, schedd: Schedd) -> None:
        began = time.monotonic()
        unsettled = {n: each for n, each in self._watched.items() if not each.is_settled}
        subjects = [subject for each in unsettled.values() for subject in each.subjects]
        jobs = [subject for subject in subjects if isinstance(subject, JobId)]
        clusters = [subject for subject in subjects if isinstance(subject, int)]
        crowds = schedd.census(Selection(jobs, clusters), 0)
        self._outlook = outlook(schedd, crowds)
        for each in unsettled.values():
            each.forget()
        for crowd in crowds:
            for number, members in groupby(crowd.jobs, attrgetter("cluster")):
                unsettled[number].count([job.proc for job in members], crowd.ad)
        missing = [f"job {job}" for job in jobs if job.proc not in unsettled[job.cluster].jobs]
        missing += [f"cluster {number}" for number in clusters if not unsettled[number].jobs]
        if missing:
            raise KunturError(f"There is no {missing[0]} in the queue or the history.")
        for each in unsettled.values():
            each.is_settled = each.is_over
            each.held_nodes = self._outlook.held_nodes.get(each.number, 0)
        self._cost = time.monotonic() - began

    def _describe(self, schedd: Schedd, watched: Iterable[Watched]) -> None:
        firsts = {JobId(each.number, min(each.jobs)): each for each in watched}
        for ask in (schedd.query, schedd.history):
            for ad in ask(Selection(jobs=list(firsts))) if firsts else ():
                firsts.pop(job_id(ad)).describe(ad)

    def _explain_delays(self, *, is_quiet: bool) -> None:
        """Once for each cluster, and again if it has gone on in between."""
        delayed = {n for n, each in self._watched.items() if not each.is_over}
        if not is_quiet:
            delayed &= self._outlook.stuck
        # What is about to end the watch is explained at its end.
        if self._outlook.is_impasse and self._patience <= _QUIET_SECONDS:
            return
        fresh, self._explained = sorted(delayed - self._explained), delayed
        if subjects := [subject for number in fresh for subject in self._watched[number].subjects]:
            self._display.say([*self._answers(subjects), ""])

    def _answers(self, subjects: list[JobId | int]) -> list[str]:
        lines = []
        for subject in subjects[:_MOST_EXPLAINED]:
            lines += ["", *answer_lines(self._feed.ask(partial(explain, subject=subject)))]
        if rest := subjects[_MOST_EXPLAINED:]:
            lines += ["", f"And {len(rest):,} more, such as: kuntur why {rest[0]}"]
        return lines

    def _dags(self) -> list[Watched]:
        return [each for each in self._watched.values() if each.is_dag]

    def _is_over(self) -> bool:
        return all(each.is_over for each in self._watched.values())

    def _tally(self) -> Tally:
        return Tally.of_all(each.tally() for each in self._watched.values())
