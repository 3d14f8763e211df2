"""Keeps data, such as a table's cell, from being read as syntax by macro expansion or parsing.

`mask` replaces each character that a notation could read as syntax with a lone surrogate, which no
file, argument or variable can hold. Expansion and splitting pass over those, and `unmask` puts the
characters back once the words are known.
"""

import re

EMPTY = "\ud880"  # data of no length, which is still a word
WORD_BREAK = "\ud881"  # starts each word of a list that a program gave as a list
MATCH_OPENING = "\ud882"  # `$$(`, which would be expanded once more, at the match

_OFFSET = 0xD800
_SYNTAX = re.compile(r"""[\s!"#$&'()*;<>?\[\\\]^`{|}~]""", re.ASCII)
_SYNTAX_BUT_SPACE = re.compile(_SYNTAX.pattern.replace(r"\s", r"\t-\r"))
_MASKED = re.compile("[\ud800-\ud882]")
_MASKS = {code: code + _OFFSET for code in range(128) if _SYNTAX.match(chr(code))}
_CHARACTERS = {
    **{masked: chr(code) for code, masked in _MASKS.items()},
    ord(EMPTY): "",
    ord(WORD_BREAK): " ",
}

DOLLAR = chr(ord("$") + _OFFSET)
SPACE = chr(ord(" ") + _OFFSET)


def mask(text: str) -> str:
    if not _SYNTAX_BUT_SPACE.search(text):
        return text.replace(" ", SPACE) or EMPTY
    return text.replace("$$(", MATCH_OPENING).translate(_MASKS)


def mask_all(texts: list[str]) -> list[str]:
    if _SYNTAX_BUT_SPACE.search(joined := "".join(texts)):
        return list(map(mask, texts))
    if " " in joined or "" in texts:
        return [text.replace(" ", SPACE) or EMPTY for text in texts]
    return texts


def is_masked(text: str) -> bool:
    return not text.isascii() and _MASKED.search(text) is not None


def unmask(text: str, match_opening: str = "$$(") -> str:
    """Restore masked characters. A `$$(` that was data is written as `match_opening`."""
    if text.isascii():
        return text
    return text.translate(_CHARACTERS).replace(MATCH_OPENING, match_opening)


def mask_dollars(text: str) -> str:
    """Mask only the dollar signs, for text that has a notation of its own but no macros."""
    return text.replace("$$(", MATCH_OPENING).replace("$", DOLLAR)
