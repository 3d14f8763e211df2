"""The manual lists the declared keys. Run this file as a script to rewrite its table."""

from pathlib import Path

from kuntur.shared.submit.keys import KEYS
from kuntur.shared.submit.rules.unavailable import UNAVAILABLE_FEATURES

PAGE = Path(__file__).parents[3] / "docs/reference/submit.md"
HEADER = "| Key | Also spelt | Attribute | Meaning |\n|---|---|---|---|\n"


def key_table():
    notes = {
        attribute: " **No effect; warns.**" if row.harmless else " **Refused.**"
        for row in UNAVAILABLE_FEATURES
        for attribute in row.attributes.split()
    }
    return "".join(
        f"| `{key.name}` | {', '.join(key.names[1:])} | {key.attribute} "
        f"| {key.help}{notes.get(key.attribute, '')} |\n"
        for key in KEYS
    )


def test_the_page_lists_every_key():
    assert PAGE.read_text().partition(HEADER)[2] == key_table()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADER)[0] + HEADER + key_table())
