"""Functions that search and substitute with regular expressions."""

import re
from collections.abc import Callable, Sequence

from ..limits import MAX_BACKTRACKED_LENGTH, TooCostlyError, check_length
from ..operators import unfit
from ..values import ERROR, UNDEFINED, Value, from_bytes, to_bytes
from .pcre import compile_pattern, time_limit
from .registry import Site, builtin
from .string_lists import DELIMITERS, items_of


def search_any(site: Site, pattern: str, options: str, subjects: Sequence[Value]) -> Value:
    """Whether any subject matches. An undefined one leaves "no" undefined."""
    from . import linear  # loading RE2 is neither for every command, nor the search's to pay for

    with time_limit(site.budget):
        compiled = compile_pattern(pattern, options)
        if compiled is None:
            return ERROR
        for subject in subjects:
            if isinstance(subject, str):
                found = linear.search(pattern, options, subject, site.budget)
                if found or (found is None and compiled.search(_subject(pattern, subject))):
                    return True
            elif subject is not UNDEFINED:
                return ERROR
    return UNDEFINED if UNDEFINED in subjects else False


def _subject(pattern: str, text: str) -> bytes:
    """Python's engine heeds a signal only after thousands of repeats, which may each be long."""
    if len(text) > MAX_BACKTRACKED_LENGTH and any(sign in pattern for sign in "*+{"):
        raise TooCostlyError
    return to_bytes(text)


@builtin("regexp", site=True)
def regexp(site: Site, pattern: Value, subject: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(subject, str) and isinstance(options, str)):
        return unfit(pattern, subject, options)
    return search_any(site, pattern, options, [subject])


@builtin("regexpMember", site=True)
def regexp_member(site: Site, pattern: Value, subjects: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(subjects, list) and isinstance(options, str)):
        return unfit(pattern, subjects, options)
    return search_any(site, pattern, options, subjects)


@builtin("stringList_regexpMember", site=True)
def string_list_regexp_member(
    site: Site, pattern: Value, text: Value, delimiters: Value = DELIMITERS, options: Value = ""
) -> Value:
    if not (isinstance(pattern, str) and isinstance(options, str)):
        return ERROR
    if not (isinstance(text, str) and isinstance(delimiters, str)):
        return ERROR
    subjects = [from_bytes(item) for item in items_of(site, text, delimiters)]
    return search_any(site, pattern, options.lower(), subjects or [UNDEFINED])


def _substituter(implied_options: str) -> Callable[..., Value]:
    def apply(site: Site, pattern: Value, text: Value, new: Value, options: Value = "") -> Value:
        if not (isinstance(pattern, str) and isinstance(options, str)):
            return unfit(pattern, text, new, options)
        if not (isinstance(text, str) and isinstance(new, str)):
            return unfit(text, new)
        with time_limit(site.budget):
            compiled = compile_pattern(pattern, options)
            if compiled is None:
                return ERROR
            return _substitute(
                compiled, _subject(pattern, text), to_bytes(new), options + implied_options
            )

    return apply


def _substitute(pattern: re.Pattern[bytes], text: bytes, template: bytes, options: str) -> Value:
    """Option "f" keeps the text around a match, and "g" goes on past the first."""
    parts = re.split(rb"\\(\d)", template)  # text and group numbers by turns
    wanted = [int(number) for number in parts[1::2]]
    highest = max(wanted, default=0)
    result = bytearray()
    position = 0
    for match in pattern.finditer(text):
        captured = [match[0], *match.groups()]
        while captured[-1] is None:
            captured.pop()
        # HTCondor refuses a group past the last that matched, and repeating at the very end.
        if highest >= len(captured) or ("g" in options and match.start() == len(text)):
            return ERROR
        if "f" in options:
            result += text[position : match.start()]
        result += parts[0]
        for number, following in zip(wanted, parts[2::2], strict=True):
            result += (captured[number] or b"") + following
            check_length(len(result))
        check_length(len(result))
        position = match.end()
        if "g" not in options:
            break
    return from_bytes(bytes(result) + (text[position:] if "f" in options else b""))


builtin("regexps", site=True)(_substituter(""))
builtin("replace", site=True)(_substituter("f"))
builtin("replaceAll", site=True)(_substituter("fg"))
