"""Runs Perl-style regular expressions on Python's engine, for a bounded time."""

import gc
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

from ..limits import MAX_PATTERN_LENGTH, STEPS_PER_SECOND, Budget, TooCostlyError
from ..values import to_bytes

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


@lru_cache(maxsize=256)
def compile_pattern(pattern: str, options: str) -> re.Pattern[bytes] | None:
    """None if the pattern is not valid."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise TooCostlyError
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
def time_limit(budget: Budget) -> Iterator[None]:
    """Charge the CPU time spent inside, and interrupt a search that outlasts the budget.

    Only a signal can stop Python's engine, and only in the main thread.
    """
    # A collection in a daemon with a million jobs takes longer than any search may.
    collects = gc.isenabled()
    started, allowed = time.thread_time(), (budget.steps + 1) / STEPS_PER_SECOND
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
    budget.spend(int(seconds * STEPS_PER_SECOND))


def _claim_timer(deadline: float) -> bool:
    try:
        signal.signal(signal.SIGVTALRM, partial(_give_up_after, deadline))
    except ValueError:  # not the main thread
        return False
    return True


def _give_up_after(deadline: float, _signal: int, _frame: object) -> None:
    """The timer counts the time of the process's other threads too."""
    if time.thread_time() > deadline:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)  # the error may cut the clean-up short
        raise TooCostlyError
