"""Functions of job arguments, environments and accounts."""

import re
import time
from collections.abc import Iterable

from ...quoting import QuotingError, join_quoted, split_plain, split_quoted
from ..calls import CallContext, builtin
from ..limits import MAX_STEPS, STEPS_PER_SECOND
from ..operators import wrong_type
from ..values import ERROR, UNDEFINED, Value, to_bytes

_V1_DELIMITERS = "!#$%&*+,-/:;<>?@^`|~"
_STEPS_PER_ACCOUNT = 1000  # a look-up may go over the network


def _split_words(context: CallContext, text: str) -> list[str] | None:
    """Words in HTCondor's quoted syntax, or None if a quote is not closed."""
    context.budget.spend(len(text) // 2)
    try:
        return split_quoted(text)
    except QuotingError:
        return None


def _join_words(context: CallContext, words: list[str]) -> str:
    context.budget.spend(sum(map(len, words)) // 2)
    return join_quoted(words)


def _environment(context: CallContext, assignments: Iterable[str]) -> Value:
    variables = {}
    for assignment in assignments:
        name, equals, _ = assignment.partition("=")
        if not name or not (equals or "$$" in name):
            return ERROR
        variables[name] = assignment
    return _join_words(context, [variables[name] for name in sorted(variables, key=to_bytes)])


@builtin("envV1ToV2", context=True)
def environment_v1_to_v2(context: CallContext, text: Value) -> Value:
    if not isinstance(text, str):
        return wrong_type(text)
    context.budget.spend(len(text) // 2)
    delimiter = text[0] if text and text[0] in _V1_DELIMITERS else ";"
    entries = (entry.lstrip(" \t\r") for entry in text.replace(delimiter, "\n").split("\n"))
    return _environment(context, filter(None, entries))


@builtin("mergeEnvironment", context=True)
def merge_environment(context: CallContext, *environments: Value) -> Value:
    assignments = []
    for text in environments:
        if text is not UNDEFINED:
            words = _split_words(context, text) if isinstance(text, str) else None
            if words is None:
                return ERROR
            assignments += words
    return _environment(context, assignments)


@builtin("argsToList", context=True)
def arguments_to_list(context: CallContext, text: Value, syntax: Value = 2) -> Value:
    if not isinstance(text, str) or type(syntax) is not int or syntax not in (1, 2):
        return ERROR
    words = _split_words(context, text) if syntax == 2 else split_plain(text)
    return ERROR if words is None else [*words]


@builtin("listToArgs", context=True)
def list_to_arguments(context: CallContext, items: Value, syntax: Value = 2) -> Value:
    if not isinstance(items, list) or type(syntax) is not int or syntax not in (1, 2):
        return ERROR
    words = [item for item in items if isinstance(item, str)]
    if len(words) < len(items):
        return ERROR
    if syntax == 2:
        return _join_words(context, words)
    return ERROR if re.search(r"[ \t\r\n]", "".join(words)) else " ".join(words)


@builtin("userHome", context=True)
def user_home(context: CallContext, user: Value, default: Value = UNDEFINED) -> Value:
    fallback = default if isinstance(default, str) and default else None
    if not isinstance(user, str):
        return fallback or wrong_type(user)
    from ...system.accounts import DirectoryError, find_account  # it brings threads and asyncio

    began = time.monotonic()
    try:
        account = find_account(user)
    except DirectoryError:
        return ERROR
    finally:
        waited = min(int((time.monotonic() - began) * STEPS_PER_SECOND), MAX_STEPS // 2)
        context.budget.spend(_STEPS_PER_ACCOUNT + waited)
    return account.pw_dir if account else fallback or UNDEFINED


@builtin("userMap")
def user_map(
    map_name: Value, user: Value, _preferred: Value = UNDEFINED, default: Value = UNDEFINED
) -> Value:
    """No map can be configured, so nobody is in one."""
    return ERROR if ERROR in (map_name, user) else default
