"""What `kuntur watch` shows while jobs run: bars on a terminal, and plain lines elsewhere."""

import math
import os
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...shared.client.text import printable, rough_duration, truncate
from ...shared.client.watch.watcher import RateMeter, Tally, WatchedCluster
from ...shared.job.status import JobStatus
from ..output.screen import Screen
from ..output.table import print_lines
from .watch_q import progress_bar

_LINE_SECONDS = 5
_LONGEST_LABEL = 24
_NARROWEST_BAR = 10
_WIDEST_BAR = 50
_MAX_REPORTED = 4
_LONGEST_REPORT = 40
_ALL = "all"


class ProgressRow(NamedTuple):
    """One line of `kuntur watch`: a cluster, a DAG, or the sum of them all."""

    label: str
    tally: Tally
    rate: float  # jobs a second
    reported: Sequence[str] = ()  # the Progress of a few running jobs

    def words(self) -> list[str]:
        """The line's phrases, in the order in which a narrow terminal keeps them."""
        tally = self.tally
        trouble = [f"{n:,} {s}" for s in ("failed", "removed", "held") if (n := getattr(tally, s))]
        rest = [f"{n:,} {s}" for s in ("running", "idle") if (n := getattr(tally, s))]
        pace = [_speed(self.rate)] if self.rate else []
        if self.rate and (left := tally.running + tally.idle):
            pace.insert(0, f"{rough_duration(math.ceil(left / self.rate))} left")
        return [
            f"{tally.ended:,}/{tally.total:,}",
            *trouble,
            *self.reported[:1],
            *pace,
            *rest,
            *self.reported[1:],
        ]


def frame(rows: Sequence[ProgressRow], width: int) -> str:
    label_width = min(max(len(row.label) for row in rows), _LONGEST_LABEL, width // 4)
    # A steady share of the line, so that the bars do not move as the words change.
    bar_width = min((width - label_width) // 4, _WIDEST_BAR)
    has_bars = bar_width >= _NARROWEST_BAR
    room = width - label_width - 1 - (bar_width + 1) * has_bars
    lines = []
    for row in rows:
        bar = [progress_bar(_shares(row.tally), bar_width)] if has_bars else []
        label = row.label[:label_width].ljust(label_width)
        lines.append(" ".join([label, *bar, _fitted(row.words(), room)]))
    return "\n".join(lines)


class ProgressDisplay:
    """Shows the progress that a `Watcher` reports, no more often than the output can bear."""

    def __init__(self) -> None:
        is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        color = not os.environ.get("NO_COLOR")
        self._screen = Screen(refresh=True, color=color) if is_terminal else None
        self._meters: defaultdict[str, RateMeter] = defaultdict(RateMeter)
        self._printed: dict[str, tuple[Tally, Sequence[str]]] = {}
        self._due = 0.0

    def update(
        self, watched: Iterable[WatchedCluster], now: float, *, at_once: bool = False
    ) -> None:
        if now < self._due and not at_once:
            return
        by_label = {_label(each): each for each in watched}
        tallies = {label: each.tally() for label, each in by_label.items()}
        reported = {label: _reported(each) for label, each in by_label.items()}
        if len(tallies) > 1:
            tallies[_ALL] = Tally.of_all(tallies.values())
        rows = [
            ProgressRow(key, t, self._meters[key].rate(t.ended, now), reported.get(key, ()))
            for key, t in tallies.items()
        ]
        if self._screen:
            self._screen.show(frame(rows, shutil.get_terminal_size().columns))
        else:
            shown = {row.label: (row.tally, row.reported) for row in rows}
            news = [row for row in rows if shown[row.label] != self._printed.get(row.label)]
            self.say(f"{row.label}: {', '.join(row.words())}" for row in news)
            self._printed = shown
        self._due = now + (self._screen.interval if self._screen else _LINE_SECONDS)

    def say(self, lines: Iterable[str]) -> None:
        """Print lines that stay, above the bars."""
        if self._screen:
            self._screen.clear()
            self._due = 0
        print_lines(lines)
        sys.stdout.flush()


def _label(watched: WatchedCluster) -> str:
    number, chosen = str(watched.number), watched.chosen
    if len(chosen) == 1:
        number += f".{chosen[0]}"
    name = watched.ad.string("JobBatchName").removesuffix(f"+{watched.number}")
    return printable(f"{number} {name or os.path.basename(watched.ad.string('Cmd'))}".rstrip())


def _reported(watched: WatchedCluster) -> list[str]:
    running = [job for job in watched.progress if watched.jobs.get(job.proc) == JobStatus.RUNNING]
    return [
        f"{'progress' if len(watched.jobs) == 1 else f'{job} at'} "
        + printable(truncate(watched.progress[job], _LONGEST_REPORT))
        for job in running[:_MAX_REPORTED]
    ]


def _fitted(words: list[str], width: int) -> str:
    while len(words) > 1 and len(", ".join(words)) > width:
        words = words[:-1]
    return ", ".join(words)[: max(width, 0)]


def _shares(tally: Tally) -> Counter[JobStatus]:
    return Counter(
        {
            JobStatus.COMPLETED: tally.done,
            JobStatus.REMOVED: tally.failed + tally.removed,
            JobStatus.HELD: tally.held,
            JobStatus.RUNNING: tally.running,
            JobStatus.IDLE: tally.idle,
        }
    )


def _speed(rate: float) -> str:
    unit, seconds = ("s", 1) if rate >= 1 else ("min", 60) if rate >= 1 / 60 else ("h", 3600)
    return f"{rate * seconds:.{int(rate * seconds < 10)}f}/{unit}"
