"""Which attempts the machine holds, which it may still accept, and when its heartbeats left."""

from collections import OrderedDict
from dataclasses import dataclass, field

from ...shared.collector.machines import Holdings

# Minutes of heartbeats at the highest rate, and a day's at rest.
_REMEMBERED_BEATS = 20_000


@dataclass
class _Account:
    mark: int = 0
    held: set[int] = field(default_factory=set)


class Ledger:
    def __init__(self, incarnation: str) -> None:
        self.incarnation = incarnation
        self._accounts: dict[str, _Account] = {}
        self._beat = 0
        self._sent: OrderedDict[int, float] = OrderedDict()

    def raise_mark(self, schedd: str, attempt: int) -> bool:
        """Refuse this number and all below it from now on. True if it was still open."""
        account = self._accounts.setdefault(schedd, _Account())
        if attempt <= account.mark:
            return False
        account.mark = attempt
        return True

    def hold(self, schedd: str, attempt: int) -> None:
        self.raise_mark(schedd, attempt)
        self._accounts.setdefault(schedd, _Account()).held.add(attempt)

    def holds(self, schedd: str, attempt: int) -> bool:
        account = self._accounts.get(schedd)
        return account is not None and attempt in account.held

    def release(self, schedd: str, attempt: int) -> None:
        self._accounts[schedd].held.discard(attempt)

    def holdings(self) -> dict[str, Holdings]:
        return {
            schedd: Holdings(account.mark, sorted(account.held))
            for schedd, account in self._accounts.items()
        }

    def next_beat(self, now: float) -> int:
        """Number a heartbeat that is about to be sent."""
        self._beat += 1
        self._sent[self._beat] = now
        if len(self._sent) > _REMEMBERED_BEATS:
            self._sent.popitem(last=False)
        return self._beat

    def sent_at(self, incarnation: str, beat: int) -> float | None:
        """When a heartbeat left, if it is one of this startd's and not long forgotten."""
        return self._sent.get(beat) if incarnation == self.incarnation else None
