"""Fetches outputs to a laptop unasked, for what waits there: `kuntur watch`, `wait` and others."""

import time
from collections.abc import Callable

from ..errors import KunturError
from ..job import spooling
from ..job.status import JobStatus, Universe
from . import Schedd, Selection
from .event_feed import with_retries
from .fetch import fetch_outputs
from .selection import narrowed

_SHORTEST_PAUSE_SECONDS = 1
# Those that were spooled on the host itself are left for condor_transfer_data there.
_NOT_SPOOLED_THERE = f"{spooling.SPOOLS_OUTPUTS} =?= true || {spooling.MANIFEST} is undefined"
_HAS_RESULTS = f"JobStatus == {JobStatus.COMPLETED:d} || JobUniverse == {Universe.SCHEDULER:d}"


def fetch_patiently(selection: Selection, say: Callable[[str], None]) -> None:
    """Fetch once, though it may take several logins. Raises KunturError if an output stays."""

    def attempt() -> list[str]:
        with Schedd() as schedd:
            return OutputFetcher(selection, say).finish(schedd)

    if failures := with_retries(attempt, None):
        raise KunturError("\n".join(failures))


class OutputFetcher:
    """Fetches for those of some jobs that this computer submitted, and leaves the others."""

    def __init__(self, selection: Selection, say: Callable[[str], None]) -> None:
        """`say` gets remarks, such as that an output has another name."""
        self._selection = narrowed(selection, _NOT_SPOOLED_THERE)
        self._say = say
        self._ended = 0
        self._due = 0.0

    def is_due(self, ended: int) -> bool:
        """Whether more jobs have ended, and the last fetch is long enough ago."""
        if ended == self._ended or time.monotonic() < self._due:
            return False
        self._ended = ended
        return True

    def fetch_completed(self, schedd: Schedd) -> None:
        """What fails is left for `finish` to try again."""
        self._fetch(schedd, narrowed(self._selection, _HAS_RESULTS))
        self._due = time.monotonic() + _SHORTEST_PAUSE_SECONDS

    def finish(self, schedd: Schedd) -> list[str]:
        """Fetch all there is, with held jobs' outputs and every log. Returns what failed."""
        return self._fetch(schedd, self._selection)

    def _fetch(self, schedd: Schedd, selection: Selection) -> list[str]:
        fetched = fetch_outputs(schedd, selection, recorded_only=True)
        for remark in fetched.notes:
            self._say(remark)
        return fetched.failures
