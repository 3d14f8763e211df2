"""Splits expression text into tokens."""

import re
from typing import NamedTuple

from ..errors import KunturError
from .limits import MAX_LENGTH, MAX_TOKENS
from .values import ERROR, UNDEFINED, Special, from_bytes, to_bytes

CONSTANTS: dict[str, bool | Special] = {
    "true": True,
    "false": False,
    "undefined": UNDEFINED,
    "error": ERROR,
}
WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}

_TOKEN = r"""(?xsa)
    (?: \s++ | //[^\n]*+ | /\*.*?\*/ )*+
    (?: (?P<name> [A-Za-z_]\w*+ )
      | (?P<real> \d*+\.\d++ (?:[eE][-+]?\d++)? | \d++[eE][-+]?\d++ )
      | (?P<integer> \d++ )
      | (?P<string> "(?:[^"\\]++|\\.)*+" )
      | (?P<quoted> '(?:[^'\\]++|\\.)*+' )
      | (?P<unclosed> ["'] | /\* )
      | (?P<operator> =[?!]= | >>> | << | >> | [<>=!]= | && | \|\| | \?\s*+:
                    | [-+*/%<>=!~&|^?:.,;(){}\[\]] )
      | (?P<end> \Z )
      | (?P<stray> . )
    )"""
_ESCAPE = rb"(?s)\\(?:([0-3][0-7]{2}|[0-7]{1,2})|(.))"
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_EXCERPT = 40


class ClassAdSyntaxError(KunturError):
    """Text that is not a ClassAd expression, or not an ad."""


class Token(NamedTuple):
    kind: str  # name, constant, integer, real, string, end, or an operator's own symbol
    text: str  # without quotes and escapes
    start: int


def syntax_error(problem: str, source: str, position: int) -> ClassAdSyntaxError:
    start, end = max(position - _EXCERPT, 0), position + _EXCERPT
    excerpt = "..." * (start > 0) + source[start:end] + "..." * (end < len(source))
    shown = "".join(character if character.isprintable() else " " for character in excerpt)
    place = f"column {position - source.rfind(chr(10), 0, position)}"
    if "\n" in source:
        place = f"line {source.count(chr(10), 0, position) + 1}, {place}"
    return ClassAdSyntaxError(f"{problem} at {place} of: {shown}")


def tokenize(source: str) -> list[Token]:
    """The tokens, of which the last is `end`."""
    if len(source) > MAX_LENGTH:
        raise ClassAdSyntaxError(f"the expression is longer than {MAX_LENGTH:,} characters")
    tokens = []
    for match in re.finditer(_TOKEN, source):
        tokens.append(_token(match))
        if match.lastgroup == "end":
            break
        if len(tokens) > MAX_TOKENS:
            raise ClassAdSyntaxError(f"the expression has more than {MAX_TOKENS:,} tokens")
    return tokens


def _token(match: re.Match[str]) -> Token:
    kind = str(match.lastgroup)
    text, start = match[kind], match.start(kind)
    if kind == "name":
        word = text.lower()
        kind = "constant" if word in CONSTANTS else WORD_OPERATORS.get(word, kind)
    elif kind == "operator":
        kind = "?:" if text[0] == "?" and text[-1] == ":" else text
    elif kind in ("string", "quoted"):
        kind = "name" if kind == "quoted" else kind
        try:
            text = _unescape(text[1:-1])
        except UnicodeEncodeError:
            raise syntax_error("invalid Unicode in quotes", match.string, start) from None
        if "\0" in text:
            raise syntax_error("a NUL character in quotes", match.string, start)
    elif kind == "unclosed":
        raise syntax_error(f"nothing closes the {text}", match.string, start)
    elif kind == "stray":
        raise syntax_error(f"unexpected character {text!r}", match.string, start)
    return Token(kind, text, start)


def _unescape(body: str) -> str:
    def replace(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return bytes([int(match[1], 8)])
        return bytes([_CONTROLS.get(match[2][0], match[2][0])])

    if body.isascii() and "\\" not in body:
        return body
    return from_bytes(re.sub(_ESCAPE, replace, to_bytes(body)))
