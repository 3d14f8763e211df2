"""Finds text that does not mean what it seems to: a trailing comment, or pasted characters."""

import re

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
    if "#" in text and _COMMENT.search(_QUOTED.sub('""', text)):
        return "the `#` and what follows are not a comment; a comment needs a line of its own"
    return None


def pasted_character(text: str) -> str | None:
    """What a word processor or a web page puts in place of a plain character."""
    if text.isascii():
        return None
    return next((cause for pattern, cause in _PASTED.items() if re.search(pattern, text)), None)


def misleading(text: str) -> str | None:
    return trailing_comment(text) or pasted_character(text)


def with_cause(problem: str, text: str) -> str:
    """A problem with `text`, and its likely cause."""
    cause = misleading(text)
    return f"{problem} ({cause})" if cause else problem
