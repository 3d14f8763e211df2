"""C's printf, for a format that takes one value."""

import re
from typing import NamedTuple

WHOLE_NUMBER_LETTERS = "diuxXo"
REAL_LETTERS = "fFeEgG"

_FORMAT = (
    r"(?s)((?:[^%]|%%)*+)%([-+ #0]*+)([0-9]{0,4})(\.[0-9]{0,4})?[hlLqjz]*+([A-Za-z])((?:[^%]|%%)*+)"
)


class Conversion(NamedTuple):
    """A printf format with one conversion, ready to be filled in."""

    letter: str
    width: int
    template: str  # for Python's %, in which any letter that is not a number's takes a string

    def fill(self, value: float | str) -> str:
        if self.letter in WHOLE_NUMBER_LETTERS:
            value = int(value) if self.letter in "di" else int(value) % 2**64
        return self.template % (value,)


def read_format(text: str, letters: str) -> Conversion | None:
    """None unless there is just one conversion, by a number's letter or one of `letters`."""
    numeric = WHOLE_NUMBER_LETTERS + REAL_LETTERS
    found = re.fullmatch(_FORMAT, text)
    if not found or found[5] not in numeric + letters:
        return None
    before, flags, width, precision, letter, after = found.groups("")
    template = f"{before}%{flags}{width}{precision}{letter if letter in numeric else 's'}{after}"
    return Conversion(letter, int(width or 0), template)
