"""Functions of job arguments, environments and accounts."""

import re
import time
from collections.abc import Iterable

from ..limits import MAX_STEPS, STEPS_PER_SECOND
from ..operators import unfit
from ..values import ERROR, UNDEFINED, Value, to_bytes
from .registry import Site, builtin

_QUOTED = r"'((?:[^']++|'')*+)'"
_WORD = rf"(?:{_QUOTED}|[^ \t\r\n']++)++"
_V1_DELIMITERS = "!#$%&*+,-/:;<>?@^`|~"
_STEPS_PER_ACCOUNT = 1000  # a look-up may go over the network


def _split_words(site: Site, text: str) -> list[str] | None:
    """Words in HTCondor's quoted syntax, or None if a quote is not closed."""
    site.budget.spend(len(text) // 2)
    if text.count("'") % 2:
        return None
    return [
        re.sub(_QUOTED, lambda quoted: quoted[1].replace("''", "'"), word[0])
        for word in re.finditer(_WORD, text)
    ]


def _join_words(site: Site, words: list[str]) -> str:
    site.budget.spend(sum(map(len, words)) // 2)
    return " ".join(
        re.sub(r"[ \t\r\n']+", lambda run: "'" + run[0].replace("'", "''") + "'", word) or "''"
        for word in words
    )


def _environment(site: Site, assignments: Iterable[str]) -> Value:
    variables = {}
    for assignment in assignments:
        name, equals, _ = assignment.partition("=")
        if not name or not (equals or "$$" in name):
            return ERROR
        variables[name] = assignment
    return _join_words(site, [variables[name] for name in sorted(variables, key=to_bytes)])


@builtin("envV1ToV2", site=True)
def environment_v1_to_v2(site: Site, text: Value) -> Value:
    if not isinstance(text, str):
        return unfit(text)
    site.budget.spend(len(text) // 2)
    delimiter = text[0] if text and text[0] in _V1_DELIMITERS else ";"
    entries = (entry.lstrip(" \t\r") for entry in text.replace(delimiter, "\n").split("\n"))
    return _environment(site, filter(None, entries))


@builtin("mergeEnvironment", site=True)
def merge_environment(site: Site, *environments: Value) -> Value:
    assignments = []
    for text in environments:
        if text is not UNDEFINED:
            words = _split_words(site, text) if isinstance(text, str) else None
            if words is None:
                return ERROR
            assignments += words
    return _environment(site, assignments)


@builtin("argsToList", site=True)
def arguments_to_list(site: Site, text: Value, syntax: Value = 2) -> Value:
    if not isinstance(text, str) or type(syntax) is not int or syntax not in (1, 2):
        return ERROR
    words = _split_words(site, text) if syntax == 2 else re.findall(r"[^ \t\r\n]+", text)
    return ERROR if words is None else [*words]


@builtin("listToArgs", site=True)
def list_to_arguments(site: Site, items: Value, syntax: Value = 2) -> Value:
    if not isinstance(items, list) or type(syntax) is not int or syntax not in (1, 2):
        return ERROR
    words = [item for item in items if isinstance(item, str)]
    if len(words) < len(items):
        return ERROR
    if syntax == 2:
        return _join_words(site, words)
    return ERROR if re.search(r"[ \t\r\n]", "".join(words)) else " ".join(words)


@builtin("userHome", site=True)
def user_home(site: Site, user: Value, default: Value = UNDEFINED) -> Value:
    fallback = default if isinstance(default, str) and default else None
    if not isinstance(user, str):
        return fallback or unfit(user)
    from ...directory import DirectoryError, find_account  # it brings threads and asyncio

    began = time.monotonic()
    try:
        account = find_account(user)
    except DirectoryError:
        return ERROR
    finally:
        waited = min(int((time.monotonic() - began) * STEPS_PER_SECOND), MAX_STEPS // 2)
        site.budget.spend(_STEPS_PER_ACCOUNT + waited)
    return account.pw_dir if account else fallback or UNDEFINED


@builtin("userMap")
def user_map(
    map_name: Value, user: Value, _preferred: Value = UNDEFINED, default: Value = UNDEFINED
) -> Value:
    """No map can be configured, so nobody is in one."""
    return ERROR if ERROR in (map_name, user) else default
