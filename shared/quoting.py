"""HTCondor's two notations for a list of words, as in a job's arguments and environment.

The plain one separates words by white space. The quoted one adds single quotes, which group words
and are doubled to stand for themselves.
"""

import re
from collections.abc import Iterable

from .errors import KunturError

_PLAIN_WORD = re.compile(r"[^ \t\r\n]+")
_QUOTED = re.compile(r"'((?:[^']|'')*+)'")
_WORD = re.compile(r"(?:'[^']*+'|[^ \t\r\n'])++")
_NEEDS_QUOTES = re.compile(r"[ \t\r\n']+")


class QuotingError(KunturError):
    """An argument list or environment that cannot be read."""


def split_plain(text: str) -> list[str]:
    return _PLAIN_WORD.findall(text)


def split_quoted(text: str) -> list[str]:
    if "'" not in text:
        return split_plain(text)
    if text.count("'") % 2:
        raise QuotingError(f"unbalanced single quote at {text[text.rindex(chr(39)) :][:200]}")
    return [_QUOTED.sub(_unquote, word) for word in _WORD.findall(text)]


def join_quoted(words: Iterable[str]) -> str:
    """The inverse of `split_quoted`."""
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    # HTCondor quotes only the characters that need it, and scripts compare the result.
    return _NEEDS_QUOTES.sub(_quote_run, word) or "''"


def _quote_run(match: re.Match[str]) -> str:
    return "'" + match[0].replace("'", "''") + "'"


def _unquote(match: re.Match[str]) -> str:
    return match[1].replace("''", "'")
