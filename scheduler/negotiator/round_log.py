"""Logging each round, which a large one takes in several parts."""

import time

import structlog

_NOTABLE_SECONDS = 0.25
_NOTABLE_OFFERS = 250

log = structlog.get_logger()


class RoundLog:
    def __init__(self) -> None:
        self._begun = self._part_begun = self._cpu_before = 0.0
        self._seconds = self._cpu_seconds = 0.0
        self._offers = 0

    def begin_part(self) -> None:
        self._part_begun, self._cpu_before = time.monotonic(), time.thread_time()
        self._begun = self._begun or self._part_begun

    def end_part(self, offers: int, *, is_last: bool) -> None:
        """`elapsed` also has what came between the parts: grants, matches and heartbeats."""
        now = time.monotonic()
        self._seconds += now - self._part_begun
        self._cpu_seconds += time.thread_time() - self._cpu_before
        self._offers += offers
        if not is_last:
            return
        is_notable = self._cpu_seconds >= _NOTABLE_SECONDS or self._offers >= _NOTABLE_OFFERS
        if is_notable or self._offers:
            (log.info if is_notable else log.debug)(
                "round",
                offers=self._offers,
                seconds=round(self._seconds, 6),
                cpu_seconds=round(self._cpu_seconds, 6),
                elapsed=round(now - self._begun, 6),
            )
        self._begun = self._seconds = self._cpu_seconds = self._offers = 0
