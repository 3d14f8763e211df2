"""Writes the tables of docs/settings.md from the declarations.

Usage: python -m kuntur.shared.config.reference [PAGE]
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import settings
from .detected import DETECTED
from .setting import Setting

MARK = "<!-- The rest is written by: python -m kuntur.shared.config.reference -->"


def updated(page: str) -> str:
    """`page` with everything after the mark written afresh."""
    return "\n".join([page.partition(MARK)[0] + MARK, *_tables(), ""])


def _tables() -> Iterator[str]:
    listed: set[str] = set()
    for part in sorted(settings.parts(), key=lambda part: not part.__name__.endswith(".pool")):
        new = [setting for setting in settings.declared_in(part) if setting.name not in listed]
        listed.update(setting.name for setting in new)
        if new:
            yield f"\n## {part.__name__.rpartition('.')[2].capitalize()}\n"
            yield "| Setting | Kind | Default | Meaning |\n|---|---|---|---|"
            yield from map(_row, new)


def _row(setting: Setting[Any]) -> str:
    default = f"`{setting.default}`" if setting.default else ""
    kind = setting.kind.__name__.strip("_<>")
    cells = f"`{setting.name}`", kind, "detected" if setting.name in DETECTED else default
    escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in (*cells, setting.help))
    return f"| {' | '.join(escaped)} |"


if __name__ == "__main__":
    target = Path(sys.argv[1] if len(sys.argv) > 1 else "docs/settings.md")
    target.write_text(updated(target.read_text(encoding="utf-8")), encoding="utf-8")
