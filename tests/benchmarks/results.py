"""A measured row, as the tables, the chart and the JSON file all take it."""

from dataclasses import dataclass

from targets import OWN, Verdict


@dataclass(frozen=True)
class Result:
    name: str
    title: str
    is_rate: bool
    medians: dict[str, float]
    runs: dict[str, list[float]]
    unmeasured: dict[str, str]
    """For each entrant without a figure, the reason."""
    verdicts: list[Verdict]
    details: dict[str, dict[str, dict[str, float]]]
    """Medians by table, column and process."""

    @property
    def met(self):
        """None if there is no target, or one could not be judged and none was missed."""
        answers = {verdict.met for verdict in self.verdicts}
        return False if False in answers else True if answers == {True} else None


def measure(bench, name, row):
    outcomes = dict(zip(row.entrants, bench.outcomes(list(row.entrants.values())), strict=True))
    measured = {who: outcome for who, outcome in outcomes.items() if outcome.runs}
    medians = {who: outcome.median(row.figure) for who, outcome in measured.items()}
    details = {}
    if row.detail and OWN in measured:
        details[row.detail.table] = {row.detail.column: measured[OWN].median(row.detail.figure)}
    return Result(
        name,
        row.title,
        is_rate=row.figure == "rate",
        medians=medians,
        runs={who: [run[row.figure] for run in each.runs] for who, each in measured.items()},
        unmeasured={who: each.why_none for who, each in outcomes.items() if not each.runs},
        verdicts=[target.judge(medians) for target in row.targets],
        details=details,
    )


def rounded(figure):
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"
