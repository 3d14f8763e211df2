"""What a row's figures should be, and whether they are."""

import operator
from dataclasses import dataclass

OWN = "Kuntur"
_RELATIONS = {
    "at least": operator.ge,
    "over": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
}


@dataclass(frozen=True)
class Verdict:
    target: str
    ratio: float | None
    met: bool | None
    """None if a figure that the target needs was not measured."""


@dataclass(frozen=True)
class Bound:
    """On Kuntur's own figure."""

    relation: str
    limit: float

    def judge(self, figures):
        met = _RELATIONS[self.relation](figures[OWN], self.limit) if OWN in figures else None
        return Verdict(f"{self.relation} {self.limit:g}", None, met)


@dataclass(frozen=True)
class Ratio:
    """Kuntur's figure over a peer's."""

    relation: str
    limit: float
    peer: str

    def judge(self, figures):
        ratio = _quotient(figures, OWN, self.peer)
        met = None if ratio is None else _RELATIONS[self.relation](ratio, self.limit)
        return Verdict(f"{self.relation} {self.limit:g}x {self.peer}", ratio, met)


@dataclass(frozen=True)
class Speedup:
    """A peer's time over Kuntur's."""

    limit: float
    peer: str

    def judge(self, figures):
        ratio = _quotient(figures, self.peer, OWN)
        met = None if ratio is None else ratio >= self.limit
        return Verdict(f"{self.limit:g}x as fast as {self.peer}", ratio, met)


def _quotient(figures, above, below):
    return figures[above] / figures[below] if above in figures and below in figures else None
