"""What a caller sees of jobs' ads, and how it travels."""

import time
from collections.abc import AsyncIterator, Container, Sequence

from ....shared.classad import Attributes, ClassAd, is_true, parse, references
from ....shared.classad.analysis import sole_inputs
from ....shared.classad.limits import meter
from ....shared.client.requests import Selection
from ....shared.job import sweeps
from ....shared.job.cost import MAX_ROUTINE_STEPS, costly_attribute
from ..job import PRIVATE_NAMES, Job, Place, public_part
from ..likeness import agreeing_in_turns, in_pieces
from ..pacing import in_turns
from .checks import RequestError, expression, is_plain_literal
from .session import Session

_HIDDEN = dict.fromkeys(PRIVATE_NAMES, "undefined")
_ADS_PER_PART = 1000
_CHARACTERS_PER_PART = 2**20


class Condition:
    """A constraint, which cannot be used to spell out someone else's environment."""

    def __init__(self, session: Session, text: str, when_empty: bool = True) -> None:
        self._session = session
        self._text = text
        self._expression = expression(text, "The constraint") if text else None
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
            ad, names=references(ad, [self._text])[0], most=MAX_ROUTINE_STEPS
        ):
            raise RequestError("The constraint is too costly to evaluate.")
        return is_true(value)

    async def among(self, piece: list[Job]) -> list[Job]:
        """Those of one cluster's jobs for which it holds."""
        if self._expression is None:
            return piece if self._when_empty else []
        chosen: set[Job] = set()
        async for like in agreeing_in_turns(piece, lambda job: sole_inputs(job.ad, self._text)):
            if self.holds(like[0].ad, like[0].cluster.owner):
                chosen.update(like)
        return [job for job in piece if job in chosen and job.place is not Place.HISTORY]


async def selected_pieces(
    session: Session, selection: Selection, *, unborn: bool = False
) -> AsyncIterator[list[Job]]:
    """The selected jobs in order, in lists of one cluster each."""
    condition = Condition(session, selection.constraint)
    named = session.services.clerk.queue.named(selection, unborn=unborn)
    async for piece in in_turns(in_pieces(named)):
        if chosen := await condition.among(piece):
            yield chosen


class AdSender:
    """Sends ads in parts; those that share a parent ad send it once."""

    def __init__(
        self, session: Session, projection: Sequence[str] | None = None, *, as_stored: bool = False
    ) -> None:
        self.count = 0
        self._as_stored = as_stored
        self._session = session
        self._projection = projection
        self._families: list[tuple[Attributes, list[Attributes]]] = []
        self._parent: ClassAd | None = None
        self._names: frozenset[str] = frozenset()
        self._size = 0

    async def add(self, ad: ClassAd, *, private: bool = True) -> None:
        """Without `private`, the environment is left out."""
        if not self._families or ad.parent is not self._parent:
            self._begin_family(ad.parent, private)
        if self._append(self._own_part(ad) | self._auto_request(ad), private):
            await self.flush()

    async def add_jobs(self, jobs: list[Job]) -> None:
        """`add` for jobs of one cluster, without making an ad where a job's row will do."""
        cluster = jobs[0].cluster
        private = self._session.may_touch(cluster.owner)
        is_auto = sweeps.is_auto_memory(cluster.ad)
        for job in jobs:
            if not self._families or cluster.ad is not self._parent:
                self._begin_family(cluster.ad, private)
            if self._projection is None:
                own = job.own()
            elif not all(map(is_plain_literal, (own := job.own_among(self._names)).values())):
                own = self._own_part(job.ad)
            is_own_formula = sweeps.LEARNED_MEMORY in own.get("RequestMemory", "")
            if is_own_formula or (is_auto and "MaxRequestMemory" in own):
                own |= self._auto_request(job.ad)
            if self._append(own, private):
                await self.flush()

    async def flush(self) -> None:
        families, self._families, self._size = self._families, [], 0
        if families:
            await self._session.send_part(families)

    def _append(self, own: Attributes, private: bool) -> bool:
        """Say whether the part is full."""
        self._families[-1][1].append(own if private else public_part(own))
        self.count += 1
        self._size += sum(map(len, own.values()))
        return self.count % _ADS_PER_PART == 0 or self._size > _CHARACTERS_PER_PART

    def _begin_family(self, parent: ClassAd | None, private: bool) -> None:
        self._parent = parent
        shared = parent.own() if parent else {}
        if self._projection is not None:
            self._names = frozenset().union(*references(parent or ClassAd(), self._projection))
            shared = _restricted(shared, self._names)
        if parent:
            shared |= self._auto_request(parent)
        shared["ServerTime"] = str(int(time.time()))
        self._families.append((shared if private else public_part(shared), []))
        self._size += sum(map(len, shared.values()))

    def _auto_request(self, ad: ClassAd) -> Attributes:
        """What `request_memory = auto` comes to now, in place of the formula that is stored."""
        is_wanted = self._projection is None or "requestmemory" in self._names
        if (
            is_wanted
            and not self._as_stored
            and sweeps.LEARNED_MEMORY in (ad.find("requestmemory") or "")
        ):
            return {"RequestMemory": str(ad.integer("RequestMemory"))}
        return {}

    def _own_part(self, ad: ClassAd) -> Attributes:
        if self._projection is None:
            return ad.own()
        own = _restricted(ad.own(), self._names)
        formulas = [text for text in own.values() if parse(text).constant is None]
        if formulas:
            own |= _restricted(ad.attributes(), references(ad, formulas)[0])
        return own


def _restricted(attributes: Attributes, names: Container[str]) -> Attributes:
    return {name: text for name, text in attributes.items() if name.lower() in names}
