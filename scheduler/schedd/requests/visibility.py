"""Selects jobs for a caller and sends their ads, without what the caller may not see."""

import time
from collections.abc import AsyncIterator, Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

from ....shared.classad import Attributes, ClassAd, is_true, parse, references
from ....shared.classad.analysis import sole_inputs
from ....shared.classad.limits import meter
from ....shared.job import sweeps
from ....shared.job.ids import JobId
from ....shared.job.urls import SECRETS
from ....shared.job.validation import MAX_ROUTINE_STEPS, costly_attribute
from ....shared.protocol.client.jobs import AdGroups, Selection
from ....shared.protocol.client.request import StreamRequest
from ..jobs import PRIVATE_NAMES, Job, JobPlace, in_pieces, partition_in_turns, public_part
from ..pacing import in_turns
from ..queue.index import JobIndex
from ..queue.job_queue import JobQueue
from .job_checks import is_plain_literal, parse_expression
from .session import RequestError, Session

_HIDDEN = dict.fromkeys(PRIVATE_NAMES, "undefined")
_ADS_PER_PART = 1000
_CHARACTERS_PER_PART = 2**20


class JobConstraint:
    """A caller's constraint on jobs. It cannot be used to spell out someone else's environment."""

    def __init__(self, session: Session, text: str, when_empty: bool = True) -> None:
        self._session = session
        self._text = text
        self._expression = parse_expression(text, "The constraint") if text else None
        self._when_empty = when_empty
        self._extras = {"ServerTime": str(int(time.time()))}

    def holds(self, ad: ClassAd, owner: str) -> bool:
        if self._expression is None:
            return self._when_empty
        extras = self._extras if self._session.may_touch(owner) else self._extras | _HIDDEN
        overruns = meter.overruns
        value = self._expression.evaluate(ClassAd(extras, ad))
        # One job's costly attribute must not fail a request about many.
        if meter.overruns != overruns and not costly_attribute(
            ad, names=references(ad, [self._text])[0], max_steps=MAX_ROUTINE_STEPS
        ):
            raise RequestError("The constraint is too costly to evaluate.")
        return is_true(value)

    async def among(self, piece: list[Job]) -> list[Job]:
        """Those of one cluster's jobs for which it holds."""
        if self._expression is None:
            return piece if self._when_empty else []
        chosen: set[Job] = set()
        async for job_class in partition_in_turns(
            piece, lambda job: sole_inputs(job.ad, self._text)
        ):
            if self.holds(job_class.ad, job_class[0].cluster.owner):
                chosen.update(job_class)
        return [job for job in piece if job in chosen and job.place is not JobPlace.HISTORY]


async def selected_pieces(
    session: Session, index: JobIndex, selection: Selection, *, unmaterialized: bool = False
) -> AsyncIterator[list[Job]]:
    """The selected jobs in order, in lists of one cluster each."""
    constraint = JobConstraint(session, selection.constraint)
    named = index.select(selection, unmaterialized=unmaterialized)
    async for piece in in_turns(in_pieces(named)):
        if chosen := await constraint.among(piece):
            yield chosen


async def find_job(queue: JobQueue, job: JobId) -> tuple[ClassAd, bool]:
    """A job's ad, and whether it is still in the queue."""
    if queued := queue.index.find(job):
        return queued.ad, True
    if past := await anext(queue.history.select(Selection(jobs=[job]), forwards=False), None):
        return past.ad, False
    raise RequestError(f"Job {job} not found.")


@dataclass(eq=False)
class AdSender:
    """Sends ads in parts; those that share a parent ad send it once."""

    session: Session
    request: StreamRequest[Any, Any]
    projection: Sequence[str] | None = None
    as_stored: bool = False
    as_part: Callable[[AdGroups], object] = list  # for a request whose parts hold more than ads

    def __post_init__(self) -> None:
        self.count = 0
        self._groups: AdGroups = []
        self._parent: ClassAd | None = None
        self._names: frozenset[str] = frozenset()
        self._size = 0

    async def add(self, ad: ClassAd, *, private: bool = True) -> None:
        """Add one ad. Without `private`, the environment is left out."""
        if not self._groups or ad.parent is not self._parent:
            self._begin_group(ad.parent, private)
        if self._append(self._own_part(ad) | self._auto_request(ad), private):
            await self.flush()

    async def add_jobs(self, jobs: list[Job]) -> None:
        """`add` for jobs of one cluster, without making an ad where a job's row will do."""
        cluster = jobs[0].cluster
        private = self.session.may_touch(cluster.owner)
        is_auto = sweeps.is_auto_memory(cluster.ad)
        for job in jobs:
            if not self._groups or cluster.ad is not self._parent:
                self._begin_group(cluster.ad, private)
            if self.projection is None:
                own = job.own()
            elif not all(map(is_plain_literal, (own := job.own_among(self._names)).values())):
                own = self._own_part(job.ad)
            is_own_formula = sweeps.LEARNED_MEMORY in own.get("RequestMemory", "")
            if is_own_formula or (is_auto and "MaxRequestMemory" in own):
                own |= self._auto_request(job.ad)
            if self._append(own, private):
                await self.flush()

    async def flush(self) -> None:
        groups, self._groups, self._size = self._groups, [], 0
        if groups:
            await self.session.send_part(self.request, self.as_part(groups))

    def _append(self, own: Attributes, private: bool) -> bool:
        """Add an ad to the last group, and say whether the part is full."""
        self._groups[-1][1].append(self._shown(own, private))
        self.count += 1
        self._size += sum(map(len, own.values()))
        return self.count % _ADS_PER_PART == 0 or self._size > _CHARACTERS_PER_PART

    def _begin_group(self, parent: ClassAd | None, private: bool) -> None:
        self._parent = parent
        shared = parent.own() if parent else {}
        if self.projection is not None:
            self._names = frozenset().union(*references(parent or ClassAd(), self.projection))
            shared = _restricted(shared, self._names)
        if parent:
            shared |= self._auto_request(parent)
        shared["ServerTime"] = str(int(time.time()))
        self._groups.append((self._shown(shared, private), []))
        self._size += sum(map(len, shared.values()))

    def _shown(self, attributes: Attributes, private: bool) -> Attributes:
        """Owners paste their ads into mail, so only a rerun or a replay gets URLs' secrets."""
        if not private:
            return public_part(attributes)
        if SECRETS in attributes and not self.as_stored:
            return {name: text for name, text in attributes.items() if name != SECRETS}
        return attributes

    def _auto_request(self, ad: ClassAd) -> Attributes:
        """What `request_memory = auto` comes to now, in place of the formula that is stored."""
        is_wanted = self.projection is None or "requestmemory" in self._names
        is_auto = is_wanted and sweeps.LEARNED_MEMORY in (ad.find("requestmemory") or "")
        if is_auto and not self.as_stored:
            return {"RequestMemory": str(ad.integer("RequestMemory"))}
        return {}

    def _own_part(self, ad: ClassAd) -> Attributes:
        if self.projection is None:
            return ad.own()
        own = _restricted(ad.own(), self._names)
        formulas = [text for text in own.values() if parse(text).constant is None]
        if formulas:
            own |= _restricted(ad.attributes(), references(ad, formulas)[0])
        return own


def _restricted(attributes: Attributes, names: Container[str]) -> Attributes:
    return {name: text for name, text in attributes.items() if name.lower() in names}
