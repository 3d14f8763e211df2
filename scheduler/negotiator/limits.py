"""How much of each concurrency limit is in use.

A schedd knows this best, for it stores each attempt before its match leaves and until its last
process is gone. It says what it holds in every answer to offers. For one that has fallen silent,
the machines' word is taken.
"""

from collections import defaultdict
from collections.abc import Iterable

from ...shared.job.charges import Limits, parse_limits
from .policy import Policy
from .tenants import Tenant

_SILENCE_SECONDS = 20
_ROUNDING = 1e-6


class LimitBook:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._held: dict[str, Limits] = {}  # by schedd
        self._heard: dict[str, float] = {}  # or first asked
        self._awaited: set[str] | None = None  # schedds that may hold any amount
        self._offered: defaultdict[str, float] = defaultdict(float)

    def allows(self, limits: Limits) -> bool:
        if not limits or self._awaited is None or self._awaited:
            return not limits
        return all(
            self.in_use(name) + count <= self.policy.limit(name) + _ROUNDING
            for name, count in limits.items()
        )

    def in_use(self, name: str) -> float:
        return self._offered.get(name, 0.0) + sum(h.get(name, 0.0) for h in self._held.values())

    def set_aside(self, limits: Limits, sign: int = 1) -> None:
        """For an offer, until it is answered."""
        for name, count in limits.items():
            self._offered[name] += sign * count
            if self._offered[name] < _ROUNDING:
                del self._offered[name]

    def report(self, schedd: str, held: Limits, now: float) -> None:
        self._held[schedd], self._heard[schedd] = held, now
        if self._awaited:
            self._awaited.discard(schedd)

    def review(self, schedds: Iterable[str], tenants: Iterable[Tenant], now: float) -> None:
        """`schedds` are all that the pool has, and each is about to be asked."""
        self._heard = {schedd: self._heard.get(schedd, now) for schedd in schedds}
        self._held = {s: held for s, held in self._held.items() if s in self._heard}
        silent = {s for s, heard in self._heard.items() if abs(now - heard) > _SILENCE_SECONDS}
        shown: dict[str, defaultdict[str, float]] = {s: defaultdict(float) for s in silent}
        for tenant in tenants if silent else ():
            if (counts := shown.get(tenant.schedd)) is not None:
                held = parse_limits(tenant.ad.short_string("ConcurrencyLimits"))
                for name, count in held.items():
                    counts[name] += count
        self._held.update(shown)
        # A schedd that joins later holds nothing but what this negotiator gives it.
        awaited = self._heard.keys() if self._awaited is None else self._awaited
        self._awaited = {s for s in awaited if s in self._heard and s not in self._held}
