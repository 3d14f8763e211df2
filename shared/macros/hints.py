"""Guesses what a user got wrong: a trailing comment, a pasted character or a misspelt name."""

import re
from collections.abc import Iterable

_QUOTED = re.compile(r"""(?<!\\)"(?:[^"\\]|\\.)*+"|(?<!\S)'[^']*+'(?!\S)""")
_COMMENT = re.compile(r"\s#(?!(?:\d+|[0-9a-fA-F]{3}|[0-9a-fA-F]{6})\b)")  # not `#1` or a colour
_PASTED = {
    # Between letters, it is an apostrophe.
    "[\u201c-\u201f]|(?<!\\w)[\u2018-\u201b]": "curly quotes do not quote; type \" or '",
    "[\u00a0\u2000-\u200a\u202f\u3000]": "it holds a no-break space; type a plain one",
    "(?<![^\\s\"'=])[\u2010-\u2015\u2212](?=[\\w-])": "a long dash is not a hyphen; type - or --",
    "[\u00ad\u200b\u2060\ufeff]": "it holds an invisible character; type it again",
}


def trailing_comment(text: str) -> str | None:
    """A hint if the text seems to end in a comment, which the language does not allow."""
    if "#" in text and _COMMENT.search(_QUOTED.sub('""', text)):
        return "the `#` and what follows are not a comment; a comment needs a line of its own"
    return None


def pasted_character(text: str) -> str | None:
    """A hint if the text holds what a word processor puts in place of a plain character."""
    if text.isascii():
        return None
    return next((cause for pattern, cause in _PASTED.items() if re.search(pattern, text)), None)


def likely_mistake(text: str) -> str | None:
    return trailing_comment(text) or pasted_character(text)


def with_hint(problem: str, text: str) -> str:
    """A problem with `text`, followed by its likely cause if there is one."""
    cause = likely_mistake(text)
    return f"{problem} ({cause})" if cause else problem


def closest_name(name: str, known: Iterable[str], cutoff: float) -> str | None:
    """The known name that `name` may be a misspelling of. `cutoff` is from 0 (lax) to 1."""
    from difflib import get_close_matches  # slow to import, and to compare long names with

    return next(iter(get_close_matches(name[:100], known, 1, cutoff)), None)
