"""A bound on the CPU time that a daemon spends on each user's expressions."""

_REFILL_RATE = 0.5  # seconds in each second
_MAX_USERS = 10_000


class CpuQuota:
    """A token bucket of seconds for each user, which may go into debt."""

    def __init__(self, burst: float) -> None:
        self._burst = burst
        self._used: dict[str, tuple[float, float]] = {}  # seconds, and as of when

    def left(self, user: str, now: float) -> float:
        if (entry := self._used.get(user)) is None:
            return self._burst
        used, then = entry
        return self._burst - max(0.0, used - abs(now - then) * _REFILL_RATE)

    def charge(self, user: str, seconds: float, now: float) -> None:
        if len(self._used) >= _MAX_USERS:
            self._used = {u: e for u, e in self._used.items() if self.left(u, now) < self._burst}
        self._used[user] = self._burst - self.left(user, now) + seconds, now
