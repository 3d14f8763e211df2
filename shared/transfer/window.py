"""Flow control and repair of requests, with no clock and no I/O."""

from collections import deque
from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

Ticket = TypeVar("Ticket")


class CreditWindow(Generic[Ticket]):
    """Shares a number of bytes among transfers, which take turns."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._waiting: dict[Hashable, deque[tuple[Ticket, int]]] = {}

    def wait(self, transfer: Hashable, ticket: Ticket, cost: int) -> None:
        self._waiting.setdefault(transfer, deque()).append((ticket, cost))

    def release(self, cost: int) -> None:
        self.used -= cost

    def admit(self) -> list[tuple[Ticket, int]]:
        """The tickets whose turn it is, with the costs that each must `release`."""
        admitted = []
        # One may overshoot, so that no cost is too large ever to be admitted.
        while self._waiting and self.used < self.size:
            transfer = next(iter(self._waiting))
            queue = self._waiting.pop(transfer)
            ticket, cost = queue.popleft()
            if queue:
                self._waiting[transfer] = queue
            self.used += cost
            admitted.append((ticket, cost))
        return admitted


class Unanswered:
    """Finds the requests that were lost.

    Repeating after a timeout would pile chunks up behind a slow disk or a stopped shadow. So only
    small probes are sent on a timer, and a request is repeated once the answer to a later probe
    shows that nobody is working on it.
    """

    def __init__(self) -> None:
        self._probes = 0
        self._sent_after: dict[int, int] = {}  # request -> the last probe before it was sent

    def __bool__(self) -> bool:
        return bool(self._sent_after)

    def sent(self, request: int) -> None:
        self._sent_after[request] = self._probes

    def settled(self, request: int) -> None:
        self._sent_after.pop(request, None)

    def probe(self) -> int:
        """The number for a new probe."""
        self._probes += 1
        return self._probes

    def lost(self, probe: int, working: Collection[int]) -> list[int]:
        """The requests to repeat now, given the answer to a probe. They count as sent again."""
        if probe > self._probes:  # it was meant for an earlier process
            return []
        lost = [
            request
            for request, earlier_probe in self._sent_after.items()
            if earlier_probe < probe and request not in working
        ]
        for request in lost:
            self.sent(request)
        return lost
