from collections import Counter
from pathlib import Path

from kuntur.shared.config import settings
from kuntur.shared.config.reference import updated

PAGE = Path(__file__).parents[3] / "docs/settings.md"


def test_the_page_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == updated(page), "run: python -m kuntur.shared.config.reference"


def test_each_setting_is_declared_once():
    distinct = {setting for part in settings.parts() for setting in settings.declared_in(part)}
    counts = Counter(setting.name.upper() for setting in distinct)
    assert [name for name, count in counts.items() if count > 1] == []
