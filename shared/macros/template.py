"""Splits a value into plain text, `$(references)` and `$FUNCTION(calls)`."""

import re
from functools import lru_cache
from typing import NamedTuple

from .limits import MAX_NESTING
from .source import MacroError

# `$$` belongs to the match, so it is found here only to be stepped over.
_OPENING = re.compile(
    r"\$\$|\$(|ENV|INT|REAL|STRING|EVAL|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER"
    r"|BASENAME|DIRNAME|F(?i:[fpdnxbqauw]*))\("
)
_PARENTHESIS = re.compile(r"[()]")
_NAME = re.compile(r"[\w./]+")


class Reference(NamedTuple):
    """`$(name)` or `$(name:default)`; the name may itself be built from macros."""

    name: "Template"
    default: "Template | None"
    key: str | None  # the name in lower case, if it is plain text


class Call(NamedTuple):
    function: str
    arguments: "Template"


Template = tuple[str | Reference | Call, ...]


@lru_cache(maxsize=4096)
def parse_template(text: str) -> Template:
    """Whatever is not a well-formed macro, such as a shell's `$(date +%s)`, stays text."""
    return _parse(text, 0, len(text), _pair_parentheses(text), 0)


def unparse(template: Template) -> str:
    return "".join(map(_unparse_part, template))


def _unparse_part(part: str | Reference | Call) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Call):
        return f"${part.function}({unparse(part.arguments)})"
    default = "" if part.default is None else f":{unparse(part.default)}"
    return f"$({unparse(part.name)}{default})"


def _pair_parentheses(text: str) -> dict[int, int]:
    closing: dict[int, int] = {}
    unclosed: list[int] = []
    for match in _PARENTHESIS.finditer(text):
        if match[0] == "(":
            unclosed.append(match.start())
        elif unclosed:
            closing[unclosed.pop()] = match.start()
    return closing


def _parse(text: str, start: int, end: int, closing: dict[int, int], depth: int) -> Template:
    if depth > MAX_NESTING:
        raise MacroError(f"macros are nested deeper than the limit of {MAX_NESTING}")
    parts: list[str | Reference | Call] = []
    position = start
    while match := _OPENING.search(text, position, end):
        position = match.end()
        close = closing.get(position - 1)
        if match[1] is None or close is None:
            continue
        body = _parse(text, position, close, closing, depth + 1)
        parts.append(text[start : match.start()])
        if match[1]:
            parts.append(Call(match[1], body))
        elif reference := _reference(body):
            parts.append(reference)
        else:
            parts += ["$(", *body, ")"]
        start = position = close + 1
    parts.append(text[start:end])
    return tuple(part for part in parts if part)


def _reference(body: Template) -> Reference | None:
    name: Template = body
    default = None
    for index, part in enumerate(body):
        if isinstance(part, str) and ":" in part:
            before, _, after = part.partition(":")
            name = (*body[:index], before) if before else body[:index]
            default = (after, *body[index + 1 :])
            break
    words = [part for part in name if isinstance(part, str)]
    if not name or not all(map(_NAME.fullmatch, words)):
        return None
    return Reference(name, default, "".join(words).lower() if len(words) == len(name) else None)
