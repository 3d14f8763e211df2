"""Numbers over time, as the lines of a picture that is 100 units wide and high."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...shared.client.browsing import Sample
from .rendering import clock, percent

_DAY_SECONDS = 86400
_SHORT_SECONDS = 600


class Line(NamedTuple):
    field: str
    label: str
    points: str
    latest: int


class Chart(NamedTuple):
    lines: list[Line]
    top: int
    times: list[str]  # at its left end, middle and right end


def chart(samples: Sequence[Sample], labels: Mapping[str, str]) -> Chart | None:
    """A line for each field in `labels`; None until there are two samples."""
    if len(samples) < 2:
        return None
    begin, length = samples[0].time, samples[-1].time - samples[0].time
    top = _round_up(max(getattr(sample, field) for sample in samples for field in labels))
    lines = []
    for field, label in labels.items():
        points = (
            f"{percent(each.time - begin, length)},{100 - percent(getattr(each, field), top):.2f}"
            for each in samples
        )
        lines.append(Line(field, label, " ".join(points), getattr(samples[-1], field)))
    style = "%a %H:%M" if length > _DAY_SECONDS / 2 else "%T" if length < _SHORT_SECONDS else "%R"
    return Chart(lines, top, [clock(begin + length * part, style) for part in (0, 0.5, 1)])


def _round_up(value: int) -> int:
    """To a round number whose half is round too."""
    scale: int = 10 ** (len(str(max(value, 1))) - 1)
    return next(step * scale for step in (2, 4, 6, 8, 10) if step * scale >= value)
