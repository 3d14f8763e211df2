"""The manual lists the declared settings. Run this file as a script to rewrite its tables."""

import ast
import inspect
from collections import Counter
from itertools import pairwise
from pathlib import Path

from kuntur.shared.config import settings
from kuntur.shared.config.detected import DETECTED
from kuntur.shared.config.setting import Setting

PAGE = Path(__file__).parents[3] / "docs/reference/settings.md"
MARK = "<!-- The rest is written by: python tests/shared/config/test_reference.py -->"
_HEADER = "| Setting | Kind | Default | Meaning |\n|---|---|---|---|"


def updated(page):
    """`page` with everything after the mark written afresh."""
    return "\n".join([page.partition(MARK)[0] + MARK, *_tables(), ""])


def _tables():
    for part in sorted(settings.parts(), key=lambda part: not part.__name__.endswith(".pool")):
        source = inspect.getsource(part)
        lines = source.splitlines()
        for statement, following in pairwise([*ast.parse(source).body, ast.Pass()]):
            name = ast.unparse(statement).partition(" = ")[0]
            if isinstance(setting := vars(part).get(name), Setting):
                if (above := lines[statement.lineno - 2]).startswith("## "):
                    yield f"\n{above}\n\n{_HEADER}"
                if not isinstance(following, ast.Expr):
                    raise ValueError(f"{setting.name} needs a docstring below it")
                yield _row(setting, ast.literal_eval(following.value))


def _row(setting, meaning):
    default = f"`{setting.default}`" if setting.default else ""
    kind = setting.kind.__name__
    cells = f"`{setting.name}`", kind, "detected" if setting.name in DETECTED else default
    escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in (*cells, meaning))
    return f"| {' | '.join(escaped)} |"


def test_the_page_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == updated(page), "run this file as a script"


def test_each_setting_is_declared_once():
    distinct = {setting for part in settings.parts() for setting in settings.declared_in(part)}
    counts = Counter(setting.name.upper() for setting in distinct)
    assert [name for name, count in counts.items() if count > 1] == []


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
