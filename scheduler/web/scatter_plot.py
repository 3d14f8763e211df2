"""Lays out a scatter plot of one column of results against another. The template draws it."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple, TypeGuard

from ...shared.client.results.table import cell_text
from ...shared.client.text import truncate

WIDTH, HEIGHT = 760, 340
LEFT, RIGHT, TOP, BOTTOM = 72, WIDTH - 16, 12, HEIGHT - 48

_MARGIN = 0.04  # of an axis, so that no point lies on its end
_LOG_RATIO = 1000  # positive values that span this much get a logarithmic axis
_MAX_LABELS = 10
_MAX_MEANS = 100
_DOT_PIXELS = 3  # of points that lie closer, one is drawn
_LARGEST = 1e150


class PlotAxis(NamedTuple):
    """Where values lie along an axis, from 0 to 1, and its labels."""

    place: Callable[[object], float]
    ticks: list[tuple[float, str]]
    is_numeric: bool = True
    is_log: bool = False


class ScatterPlot(NamedTuple):
    """A plot in the picture's coordinates."""

    points: list[tuple[int, int, int]]  # x, y and the row
    means: list[tuple[int, int]]  # of y at each x, if x is a number that rows share
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]
    is_log: tuple[bool, bool]
    jobs: int  # that have both values


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < _LARGEST


def scatter_plot(xs: Sequence[object], ys: Sequence[object]) -> ScatterPlot | None:
    """None if no row has both values."""
    rows = [row for row, pair in enumerate(zip(xs, ys, strict=True)) if None not in pair]
    if not rows:
        return None
    across, up = _axis([xs[row] for row in rows]), _axis([ys[row] for row in rows])

    def left(share: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (_MARGIN + (1 - 2 * _MARGIN) * share))

    def top(share: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (_MARGIN + (1 - 2 * _MARGIN) * share))

    points: dict[tuple[int, int], tuple[int, int, int]] = {}
    by_x: defaultdict[int, list[float]] = defaultdict(list)
    for row in rows:
        x, y = left(across.place(xs[row])), top(up.place(value := ys[row]))
        points.setdefault((x // _DOT_PIXELS, y // _DOT_PIXELS), (x, y, row))
        if across.is_numeric and up.is_numeric and is_number(value):
            by_x[x].append(value)
    has_means = 1 < len(by_x) <= min(_MAX_MEANS, len(rows) // 2)
    return ScatterPlot(
        list(points.values()),
        [(x, top(up.place(fmean(by_x[x])))) for x in sorted(by_x)] if has_means else [],
        [(left(share), label) for share, label in across.ticks],
        [(top(share), label) for share, label in up.ticks],
        (across.is_log, up.is_log),
        len(rows),
    )


def _axis(values: list[object]) -> PlotAxis:
    numbers = list(filter(is_number, values))
    if len(numbers) < len(values) or min(numbers) == max(numbers):
        return _categories(list(dict.fromkeys(map(cell_text, values))))
    low, high = min(numbers), max(numbers)
    is_log = low > 0 and high / low >= _LOG_RATIO and _is_skewed(numbers, low, high)
    scale = math.log10 if is_log else float
    start, span = scale(low), scale(high) - scale(low)
    if not span:  # integers that differ by less than a float can tell
        return _categories(list(dict.fromkeys(map(cell_text, values))))

    def place(value: object) -> float:
        return (scale(value) - start) / span if is_number(value) else 0

    step = max(1, math.ceil(span / 6)) if is_log else _round_step(span / 6)
    first, last = math.ceil(start / step - 1e-9), math.floor((start + span) / step + 1e-9)
    marks = [10.0 ** (n * step) if is_log else n * step for n in range(first, last + 1)]
    return PlotAxis(place, [(place(mark), f"{mark:.10g}") for mark in marks], is_log=is_log)


def _is_skewed(numbers: list[float], low: float, high: float) -> bool:
    """Whether a straight axis would crowd a third of the values into its first hundredth."""
    distinct = set(numbers)
    return 3 * sum(number < low + (high - low) / 100 for number in distinct) >= len(distinct)


def _categories(labels: list[str]) -> PlotAxis:
    places = {label: (index + 0.5) / len(labels) for index, label in enumerate(labels)}
    shown = labels[:: math.ceil(len(labels) / _MAX_LABELS)]
    ticks = [(places[label], truncate(label, 9)) for label in shown]
    return PlotAxis(lambda value: places[cell_text(value)], ticks, is_numeric=False)


def _round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, 20 and so on, up or down, that is as large."""
    unit = 10.0 ** math.floor(math.log10(max(least, 1 / _LARGEST)))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
