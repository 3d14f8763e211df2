"""Functions that search and substitute with regular expressions.

Patterns are in PCRE's syntax. They are translated for Python's engine, which runs under a time
limit; `re2_search` takes the searches that it can do in linear time.
"""

import gc
import re
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial

from .. import limits
from ..calls import CallContext, builtin
from ..operators import wrong_type
from ..values import ERROR, UNDEFINED, Value, from_bytes, to_bytes
from .lists import DELIMITERS, items_of

_RECHECK_SECONDS = 0.01
_OPTIONS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t\x20",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": r"\x20-~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}
_CLASS_ESCAPES = {
    r"\h": r"\t\x20",
    r"\v": r"\n-\r",
    r"\e": r"\x1b",
    r"\p{L}": "A-Za-z",
    r"\pL": "A-Za-z",
    r"\p{Lu}": "A-Z",
    r"\p{Ll}": "a-z",
    r"\p{N}": "0-9",
    r"\pN": "0-9",
    r"\p{Nd}": "0-9",
}
_OTHER_ESCAPES = {
    **{escape: f"[{members}]" for escape, members in _CLASS_ESCAPES.items()},
    r"\H": r"[^\t\x20]",
    r"\V": r"[^\n-\r]",
    r"\N": r"[^\n]",
    r"\R": r"(?>\r\n|[\n-\r])",
    r"\z": r"\Z",
    r"\Z": r"(?=\n?\Z)",
    r"\E": "",
}
_ESCAPE = r"\\Q.*?(?:\\E|\Z)|\\[xp]\{\w+\}|\\p\w|\\."
_PIECE = rf"""(?sx)
      \\[kg][<{{']\w+[>}}'] | \\g\d+ | {_ESCAPE}
    | \[ \^?+ \]?+ (?: \[:\^?\w+:\] | {_ESCAPE} | [^\]] )*+ \]
    | \(\? [imsx-]+ \) | \(\? [<'] \w+ [>'] | . """
_CLASS_PIECE = rf"(?s)\[:\^?\w+:\]|{_ESCAPE}|--|[\[&~|]"


def search_any(
    context: CallContext, pattern: str, options: str, subjects: Sequence[Value]
) -> Value:
    """Whether any subject matches. An undefined one leaves "no" undefined."""
    from . import re2_search  # slow to load, so imported late but outside the time limit

    with time_limit(context.budget):
        compiled = compile_pattern(pattern, options)
        if compiled is None:
            return ERROR
        for subject in subjects:
            if isinstance(subject, str):
                found = re2_search.search(pattern, options, subject, context.budget)
                if found or (found is None and compiled.search(_subject(pattern, subject))):
                    return True
            elif subject is not UNDEFINED:
                return ERROR
    return UNDEFINED if UNDEFINED in subjects else False


def _subject(pattern: str, text: str) -> bytes:
    """The text as bytes, unless it is too long to search under the time limit.

    Python's engine heeds a signal only after thousands of repeats, which may each be long.
    """
    if len(text) > limits.MAX_BACKTRACKED_LENGTH and any(sign in pattern for sign in "*+{"):
        raise limits.TooCostlyError
    return to_bytes(text)


@builtin("regexp", context=True)
def regexp(context: CallContext, pattern: Value, subject: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(subject, str) and isinstance(options, str)):
        return wrong_type(pattern, subject, options)
    return search_any(context, pattern, options, [subject])


@builtin("regexpMember", context=True)
def regexp_member(
    context: CallContext, pattern: Value, subjects: Value, options: Value = ""
) -> Value:
    if not (isinstance(pattern, str) and isinstance(subjects, list) and isinstance(options, str)):
        return wrong_type(pattern, subjects, options)
    return search_any(context, pattern, options, subjects)


@builtin("stringList_regexpMember", context=True)
def string_list_regexp_member(
    context: CallContext,
    pattern: Value,
    text: Value,
    delimiters: Value = DELIMITERS,
    options: Value = "",
) -> Value:
    if not (isinstance(pattern, str) and isinstance(options, str)):
        return ERROR
    if not (isinstance(text, str) and isinstance(delimiters, str)):
        return ERROR
    subjects = [from_bytes(item) for item in items_of(context, text, delimiters)]
    return search_any(context, pattern, options.lower(), subjects or [UNDEFINED])


def _substituter(implied_options: str) -> Callable[..., Value]:
    def apply(
        context: CallContext, pattern: Value, text: Value, new: Value, options: Value = ""
    ) -> Value:
        if not (isinstance(pattern, str) and isinstance(options, str)):
            return wrong_type(pattern, text, new, options)
        if not (isinstance(text, str) and isinstance(new, str)):
            return wrong_type(text, new)
        with time_limit(context.budget):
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
            limits.check_length(len(result))
        limits.check_length(len(result))
        position = match.end()
        if "g" not in options:
            break
    return from_bytes(bytes(result) + (text[position:] if "f" in options else b""))


builtin("regexps", context=True)(_substituter(""))
builtin("replace", context=True)(_substituter("f"))
builtin("replaceAll", context=True)(_substituter("fg"))


@lru_cache(maxsize=256)
def compile_pattern(pattern: str, options: str) -> re.Pattern[bytes] | None:
    """A PCRE pattern, compiled for Python's engine; None if it is not valid."""
    if len(pattern) > limits.MAX_PATTERN_LENGTH:
        raise limits.TooCostlyError
    flags = sum(flag for letter, flag in _OPTIONS.items() if letter in options)
    try:
        return re.compile(to_bytes(_translate(pattern)), flags)
    except (re.error, OverflowError, ValueError):
        return None


def _translate(pattern: str) -> str:
    pieces = []
    # Python takes (?i) only at the very start, so each becomes a group: one list per open bracket.
    switches: list[list[str]] = [[]]
    for piece in re.findall(_PIECE, pattern):
        if piece.startswith("(?") and piece.endswith(")"):
            switches[-1].append(piece[:-1] + ":")
            pieces.append(switches[-1][-1])
        elif piece.startswith("("):
            switches.append([])
            pieces.append(piece if piece == "(" else f"(?P<{piece[3:-1]}>")
        elif piece == "|":
            pieces.append(")" * len(switches[-1]) + "|" + "".join(switches[-1]))
        elif piece == ")" and len(switches) > 1:
            pieces.append(")" * len(switches.pop()) + ")")
        elif piece.startswith("["):
            pieces.append("[" + re.sub(_CLASS_PIECE, _class_piece, piece[1:]))
        elif piece.startswith((r"\k", r"\g")):
            group = piece[2:].strip("<>{}'")
            pieces.append(rf"(?:\{group})" if group.isdigit() else f"(?P={group})")
        else:
            pieces.append(_OTHER_ESCAPES.get(piece, _literal_escape(piece)))
    return "".join(pieces) + ")" * len(switches[-1])


def _class_piece(match: re.Match[str]) -> str:
    piece = match[0]
    if piece.startswith("[:"):
        members = _POSIX_CLASSES.get(piece.strip("[:^]"))
        if members is None:
            raise re.error(f"unknown class {piece}")
        if "^" not in piece:
            return members
        outside = re.sub(f"[{members}]".encode(), b"", bytes(range(256)))
        return "".join(rf"\x{code:02x}" for code in outside)
    if piece.startswith("\\"):
        return _CLASS_ESCAPES.get(piece, _literal_escape(piece))
    return f"{piece[:-1]}\\{piece[-1]}"  # Python reserves these for set operations


def _literal_escape(piece: str) -> str:
    if piece.startswith(r"\Q"):
        return re.escape(piece[2:].removesuffix(r"\E"))
    if piece.startswith(r"\x{") and (code := int(piece[3:-1], 16)) < 256:
        return rf"\x{code:02x}"
    return piece


@contextmanager
def time_limit(budget: limits.Budget) -> Iterator[None]:
    """Charge the CPU time spent inside, and interrupt a search that outlasts the budget.

    Only a signal can stop Python's engine, and only in the main thread.
    """
    # A collection in a daemon with a million jobs takes longer than any search may.
    collects = gc.isenabled()
    started, allowed = time.thread_time(), (budget.steps + 1) / limits.STEPS_PER_SECOND
    interruptible = _claim_timer(started + allowed)
    try:
        gc.disable()
        if interruptible:
            signal.setitimer(signal.ITIMER_VIRTUAL, allowed, _RECHECK_SECONDS)
        yield
    finally:
        try:
            if interruptible:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            seconds = time.thread_time() - started
        finally:
            if collects:
                gc.enable()
    budget.spend(int(seconds * limits.STEPS_PER_SECOND))


def _claim_timer(deadline: float) -> bool:
    try:
        signal.signal(signal.SIGVTALRM, partial(_give_up_after, deadline))
    except (ValueError, AttributeError):  # not the main thread, or Windows
        return False
    return True


def _give_up_after(deadline: float, _signal: int, _frame: object) -> None:
    """Handle the timer's signal, which may come early as it counts other threads' time too."""
    if time.thread_time() > deadline:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)  # the error may cut the clean-up short
        raise limits.TooCostlyError
