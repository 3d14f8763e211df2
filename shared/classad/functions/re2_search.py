"""Searches in linear time with RE2, for the patterns and texts that it reads as PCRE does."""

import re
from functools import lru_cache
from typing import Any

import re2

from ..limits import Budget

_MAX_PATTERN_LENGTH = 4096
_OPERATIONS_PER_STEP = 256  # at worst, each instruction of the program sees each character
# RE2 has no option x, and differs on the other escapes and on classes inside classes. It takes
# {,n}, and a count with a leading zero or many digits, for plain text.
_OTHER_COUNT = r"\{(?:,|(?:\d+,)?(?:0\d|\d{5}))"
_READ_ALIKE = re.compile(rf"(?:\\[dDwWsSbA]|\\[^\w]|(?!{_OTHER_COUNT}|\[:|\[\^?\])[^\\])*+")


def search(pattern: str, options: str, subject: str, budget: Budget) -> bool | None:
    """Whether the pattern matches; None if that is a case for Python's backtracking engine."""
    # The two differ on a final newline, and on the case of other letters.
    if not (subject.isascii() and subject.isprintable()):
        return None
    if (compiled := _compile(pattern, options)) is None:
        return None
    budget.spend(1 + compiled.programsize * len(subject) // _OPERATIONS_PER_STEP)
    return compiled.search(subject.encode()) is not None


@lru_cache(maxsize=256)
def _compile(pattern: str, options: str) -> Any:
    is_plain = len(pattern) <= _MAX_PATTERN_LENGTH and pattern.isascii() and "x" not in options
    if not (is_plain and _READ_ALIKE.fullmatch(pattern)):
        return None
    settings = re2.Options()
    settings.encoding = re2.Options.Encoding.LATIN1
    settings.case_sensitive = "i" not in options
    settings.never_capture = True
    settings.log_errors = False
    settings.max_mem = 2**19
    try:
        return re2.compile(pattern.encode(), settings)
    except re2.error:  # it has no back-references or look-around
        return None
