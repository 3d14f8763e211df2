"""When a report on an attempt leaves: at once, or with others while jobs are fleeting."""

import asyncio
from collections.abc import Callable

from ...shared.agent.types import boot_time
from ...shared.protocol.reports import Report
from ..starter.starter import Starter

FLEETING_SECONDS = 0.05


class Reporter:
    def __init__(self, send: Callable[[str, Report], None]) -> None:
        self._send = send
        self._starts: dict[Starter, float] = {}
        self._ends: dict[Starter, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def at_once(self, starter: Starter) -> None:
        """Ends go first, so that a schedd never hears of two jobs in one slot."""
        self._starts.pop(starter, None)
        self._ends.pop(starter, None)
        self._send_ends()
        self._send(starter.assignment.schedd, starter.status())

    def start_unless_brief(self, starter: Starter) -> None:
        """The report of an end tells of the start too."""
        self._starts[starter] = boot_time()
        self._arm()

    def end_with_others(self, starter: Starter) -> None:
        self._starts.pop(starter, None)
        self._ends[starter] = None
        self._arm()

    def _arm(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(FLEETING_SECONDS, self._send_due)

    def _send_due(self) -> None:
        self._timer = None
        self._send_ends()
        due = boot_time() - FLEETING_SECONDS
        for starter in [starter for starter, began in self._starts.items() if began <= due]:
            self.at_once(starter)
        if self._starts:
            self._arm()

    def _send_ends(self) -> None:
        ends, self._ends = self._ends, {}
        for starter in ends:
            self._send(starter.assignment.schedd, starter.status())
