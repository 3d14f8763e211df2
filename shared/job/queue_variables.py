"""How a job's ad records the variables of its queue statement, such as a table's columns.

The names and the values are each one string, with commas between them and a URL's escapes. So
they are always plain literals, which the schedd takes in without parsing, and hold no `$$()`.
"""

import re
from collections.abc import Sequence

NAMES = "QueueVariables"
VALUES = "QueueValues"  # private, since a value may go into the environment

# A sheet's unused columns must not make a job too large to queue.
MAX_VARIABLES = 200
MAX_CHARACTERS = 1000

_SPECIAL = re.compile(r'[^ -~]|["$%\\]')
_SPECIAL_OR_COMMA = re.compile(f"{_SPECIAL.pattern}|,")
_ESCAPES = re.compile(r"(?:%[0-9a-f]{2})+")


def encode(texts: Sequence[str]) -> str:
    """The ClassAd literal for some names or values. One that is too long ends in `...`."""
    joined = ",".join(texts)
    if len(joined) > MAX_CHARACTERS or joined.count(",") >= len(texts) or _SPECIAL.search(joined):
        cut = (t if len(t) <= MAX_CHARACTERS else f"{t[:MAX_CHARACTERS]}..." for t in texts)
        joined = ",".join(_SPECIAL_OR_COMMA.sub(_escape, text) for text in cut)
    return f'"{joined}"'


def decode(literal: str | None) -> list[str]:
    if literal is None or literal == "undefined":
        return []
    texts = literal[1:-1].split(",")
    return [_ESCAPES.sub(_unescape, text) for text in texts] if "%" in literal else texts


def _escape(match: re.Match[str]) -> str:
    return "%" + match[0].encode(errors="surrogateescape").hex("%")


def _unescape(match: re.Match[str]) -> str:
    return bytes.fromhex(match[0].replace("%", "")).decode(errors="surrogateescape")
