"""Results as Markdown."""

from collections import defaultdict

from results import rounded
from systems import SLOTS
from targets import OWN

_MET = {True: "yes", False: "**no**", None: ""}


def heading():
    return _heading(f"On {SLOTS} slots", OWN, "Peers", "Target (reached)", "Met")


def line(result):
    own = rounded(result.medians[OWN]) if OWN in result.medians else ""
    peers = [f"{who} {rounded(figure)}" for who, figure in result.medians.items() if who != OWN]
    targets = [
        each.target if each.ratio is None else f"{each.target} ({rounded(each.ratio)}x)"
        for each in result.verdicts
    ]
    return _line(result.title, own, "; ".join(peers), "; ".join(targets), _MET[result.met])


def notes(results, repeats):
    """How often each figure was taken, and why any is missing."""
    fewer, missing = defaultdict(list), defaultdict(list)
    for result in results:
        for who, runs in result.runs.items():
            if len(runs) < repeats:
                fewer[who, len(runs)].append(result.name)
        for who, reason in result.unmeasured.items():
            missing[who, reason].append(result.name)
    yield f"Each figure is the median of {_runs(repeats)}."
    for (who, count), names in fewer.items():
        yield f"{who} had only {_runs(count)} for: {', '.join(names)}."
    for (who, reason), names in missing.items():
        yield f"{who} was not measured, as {reason}: {', '.join(names)}."


def details(results):
    """Tables of figures by process, each with its largest first."""
    tables = defaultdict(dict)
    for result in results:
        for title, columns in result.details.items():
            tables[title] |= columns
    for title, columns in tables.items():
        parts = {part for column in columns.values() for part in column}
        cells = {part: [column.get(part, 0) for column in columns.values()] for part in parts}
        ordered = sorted(cells, key=cells.get, reverse=True)
        lines = [_line(part, *(f"{figure:.2f}" for figure in cells[part])) for part in ordered]
        yield "\n".join([_heading(title, *columns), *lines])


def _runs(count):
    return "1 run" if count == 1 else f"{count} runs"


def _heading(*cells):
    return f"{_line(*cells)}\n{'|---' * len(cells)}|"


def _line(*cells):
    return f"| {' | '.join(cells)} |"
