"""What the pool says, asked for once and only when an answer needs it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.client import RefusedError, Schedd
from ...shared.client.standing import Prospect
from ...shared.matching.objections import Objection, emptied, objections

# Pairs of a job and a slot that one answer may weigh: a few seconds' worth.
_MOST_PAIRS = 30_000


class Slot(NamedTuple):
    now: ClassAd
    whole: ClassAd  # with no job on it
    pool: str  # empty for this host's own

    @property
    def machine(self) -> str:
        return self.now.string("Machine")


Opinions = list[tuple[Slot, list[Objection]]]


class Survey:
    def __init__(self, schedd: Schedd, groups: Sequence[str] = ()) -> None:
        """`groups` are those of the waiting jobs that the answer is about."""
        self.config = schedd.config
        self.unreachable: set[str] = set()  # pools
        self._schedd = schedd
        self._groups = groups
        self._ads: dict[str, list[ClassAd]] = {}
        self._slots: dict[str, list[Slot]] = {}
        self._opinions: dict[ClassAd, Opinions] = {}
        self._pairs = 0

    def ads(self, pool: str = "") -> list[ClassAd]:
        if pool not in self._ads:
            self._ads[pool] = self._read(pool) if pool else list(self._schedd.ads("slots"))
        return self._ads[pool]

    def slots(self, flocks_to: Sequence[str] = ()) -> list[Slot]:
        """As machines are configured: the slots that jobs carve out of others are left out."""
        for pool in {"", *flocks_to} - self._slots.keys():
            configured = (ad for ad in self.ads(pool) if not ad.boolean("DynamicSlot"))
            self._slots[pool] = [Slot(ad, emptied(ad), pool) for ad in configured]
        return [slot for pool in ("", *flocks_to) for slot in self._slots[pool]]

    def is_silent(self, machine: str) -> bool:
        """Whether a machine of this host's own pool has stopped advertising."""
        is_at_home = bool(machine) and "/" not in machine
        return is_at_home and not list(self._schedd.ads("slots", hosts=[machine]))

    def opinions(self, job: ClassAd, flocks_to: Sequence[str] = ()) -> Opinions | None:
        """What each slot has against the job. None once too many jobs have been weighed."""
        if job not in self._opinions and self._pairs < _MOST_PAIRS:
            slots = self.slots(flocks_to)
            self._pairs += len(slots)
            self._opinions[job] = [(slot, objections(job, slot.whole)) for slot in slots]
        return self._opinions.get(job)

    @cached_property
    def prospects(self) -> dict[str, Prospect] | None:
        """By group. None if the negotiator does not answer."""
        try:
            return self._schedd.prospects(self._groups)
        except RefusedError:
            return None

    def _read(self, pool: str) -> list[ClassAd]:
        try:
            with self._schedd.in_pool(pool) as there:
                return list(there.ads("slots"))
        except RefusedError:
            self.unreachable.add(pool)
            return []
