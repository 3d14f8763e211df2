"""The pool's slots and the negotiator's opinion, as an explanation needs them."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from ...classad import ClassAd
from ...matching.objections import Objection, emptied_slot, objections
from ...protocol.client.diagnosis import GetMatchOutlooks, MatchOutlook
from ...protocol.client.pool import GetWorkerSources, WorkerSource
from .. import RefusedError, Schedd

# Pairs of a job and a slot that one answer may weigh: a few seconds' worth.
_MAX_PAIRS = 30_000


class PoolSlot(NamedTuple):
    """A slot as its machine configures it, now and when empty."""

    ad: ClassAd
    empty: ClassAd  # with no job on it
    pool: str  # empty for this host's own
    source: WorkerSource | None = None  # if the slot's worker is one that this could ask for

    @property
    def machine(self) -> str:
        return self.ad.string("Machine")


SlotObjections = list[tuple[PoolSlot, list[Objection]]]


class PoolView:
    """Reads slots from this pool and those that it flocks to, each once and only when needed."""

    def __init__(self, schedd: Schedd, autoclusters: Sequence[str] = ()) -> None:
        """`autoclusters` are those of the waiting jobs that the answer is about."""
        self.unreachable: set[str] = set()  # pools
        self._schedd = schedd
        self._autoclusters = autoclusters
        self._ads: dict[str, list[ClassAd]] = {}
        self._slots: dict[str, list[PoolSlot]] = {}
        self._objections: dict[ClassAd, SlotObjections] = {}
        self._pairs = 0

    def ads(self, pool: str = "") -> list[ClassAd]:
        if pool not in self._ads:
            self._ads[pool] = self._read(pool) if pool else list(self._schedd.ads("slots"))
        return self._ads[pool]

    def slots(self, flocks_to: Sequence[str] = ()) -> list[PoolSlot]:
        """The configured slots of this pool and of `flocks_to`. Dynamic slots are left out.

        With them comes the slot of a new allocation, for each source that asks for those.
        """
        for pool in {"", *flocks_to} - self._slots.keys():
            configured = (ad for ad in self.ads(pool) if not ad.boolean("DynamicSlot"))
            self._slots[pool] = [PoolSlot(ad, emptied_slot(ad), pool) for ad in configured]
        return [slot for pool in ("", *flocks_to) for slot in self._slots[pool]] + self._on_demand

    @cached_property
    def sources(self) -> list[WorkerSource]:
        return self._schedd.call(GetWorkerSources())

    @cached_property
    def _on_demand(self) -> list[PoolSlot]:
        ads = ((ClassAd(source.slot), source) for source in self.sources if source.slot)
        return [PoolSlot(ad, ad, "", source) for ad, source in ads]

    def is_silent(self, machine: str) -> bool:
        """Whether a machine of this host's own pool has stopped advertising."""
        is_local = bool(machine) and "/" not in machine
        return is_local and not list(self._schedd.ads("slots", hosts=[machine]))

    def objections_to(self, job: ClassAd, flocks_to: Sequence[str] = ()) -> SlotObjections | None:
        """What each slot has against the job. None once too many jobs have been weighed."""
        if job not in self._objections and self._pairs < _MAX_PAIRS:
            slots = self.slots(flocks_to)
            self._pairs += len(slots)
            self._objections[job] = [(slot, objections(job, slot.empty)) for slot in slots]
        return self._objections.get(job)

    @cached_property
    def match_outlooks(self) -> dict[str, MatchOutlook] | None:
        """The negotiator's outlook for each autocluster. None if it does not answer."""
        try:
            return self._schedd.call(GetMatchOutlooks(self._autoclusters))
        except RefusedError:
            return None

    def _read(self, pool: str) -> list[ClassAd]:
        try:
            with self._schedd.in_pool(pool) as there:
                return list(there.ads("slots"))
        except RefusedError:
            self.unreachable.add(pool)
            return []
