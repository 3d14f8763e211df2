"""The offers that backlogs call for, and those that they hold up."""

from collections.abc import Iterator

from ...shared.protocol.matching import Grant, Offer, Recall
from .backlogs import Backlogs, Refill
from .pool import Pool
from .wants import Want


class BacklogOffers:
    def __init__(self, pool: Pool, offer_ids: Iterator[int]) -> None:
        self.backlogs = Backlogs(pool)
        self._offer_ids = offer_ids
        self._unanswered: dict[int, Refill] = {}
        self._withheld: dict[Want, list[Offer]] = {}

    def __bool__(self) -> bool:
        return bool(self.backlogs or self._withheld)

    def withheld(self, want: Want) -> list[Offer]:
        """Offers that wait for a backlogged job to be back at its schedd. Their slots are kept."""
        return self._withheld.setdefault(want, [])

    def tend(self, now: float) -> tuple[list[tuple[Want, Offer]], list[tuple[str, Recall]]]:
        """The offers to send, and recalls with their machines."""
        offers = list(self._take_ready())
        awaited = {want: len(withheld) for want, withheld in self._withheld.items()}
        refills, recalls = self.backlogs.review(awaited, now)
        for refill in refills:
            self._unanswered[offer_id := next(self._offer_ids)] = refill
            want, lane = refill.want, refill.lane
            place = lane.machine.name, refill.incarnation, lane.appetite.slot
            offers.append((want, Offer(offer_id, want.group, *place, backlog=refill.offered)))
        return offers, recalls

    def answered(self, schedd: str, offer: int, grants: list[Grant]) -> Refill | None:
        """None unless it is a refill's offer that was made to this schedd."""
        refill = self._unanswered.get(offer)
        if refill is None or refill.want.schedd != schedd:
            return None
        del self._unanswered[offer]
        self.backlogs.answered(refill, [grant.attempt for grant in grants[: refill.offered]])
        return refill

    def expire(self, now: float, patience: float) -> None:
        for offer, refill in list(self._unanswered.items()):
            if abs(now - refill.made) > patience:
                self.answered(refill.want.schedd, offer, [])

    def _take_ready(self) -> Iterator[tuple[Want, Offer]]:
        for want, withheld in list(self._withheld.items()):
            back = max(0, want.unmet + len(withheld)) if want.backlogged else len(withheld)
            yield from ((want, offer) for offer in withheld[:back])
            del withheld[:back]
            if not withheld:
                del self._withheld[want]
