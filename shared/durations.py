"""Reads durations such as `2h`, `1h30m`, `12:00:00` and `1-12:00:00`, wherever seconds are taken.

A bare number or an expression is not a duration, and each caller reads those in its own way.
"""

import re

EXAMPLES = "90, 15m, 2h, 1h30m, 12:00:00 or 1-12:00:00"

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_UNITS = {"d|days?": _DAY, "h|hrs?|hours?": _HOUR, "m|mins?|minutes?": _MINUTE}
_UNITS["s|secs?|seconds?"] = 1
_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)"
_WITH_UNITS = "".join(rf"(?:{_NUMBER}\s*(?:{names})\s*)?" for names in _UNITS)
_UNIT_MISSING = r"([0-9]{1,9}\s*[dhm]\s*)+[0-9]{1,9}"
# Slurm puts `-` after the days, and condor_q puts `+`.
_CLOCK = r"(?:([0-9]{1,6})[-+])?([0-9]{1,6}):([0-9]{1,2})(?::([0-9]{1,2}))?"
_DAYS_AND_HOURS = r"([0-9]{1,2})-([0-9]{1,2})"


class DurationError(ValueError):
    """Text that is meant as a duration, but has no one meaning."""


def parse_duration(text: str) -> float | None:
    """The seconds of a duration, as an int if they are whole; None if the text is not one."""
    text = text.strip().lower()
    if not text[:1].isdigit() or text.isdigit():
        return None
    if found := re.fullmatch(_WITH_UNITS, text):
        parts = zip(found.groups("0"), _UNITS.values(), strict=True)
        seconds = round(sum(float(number) * unit for number, unit in parts), 6)
        return int(seconds) if seconds.is_integer() else seconds
    if found := re.fullmatch(_CLOCK, text):
        return _clock_seconds(found)
    if re.fullmatch(_UNIT_MISSING, text):
        raise DurationError("each number needs its unit, as in 1h30m")
    if found := re.fullmatch(_DAYS_AND_HOURS, text):
        days, hours = map(int, found.groups())
        if hours > days:
            raise DurationError(
                f"{text} is a subtraction, and negative; for days and hours, write {days}d{hours}h"
            )
    return None


def subtraction_hint(text: str) -> str | None:
    """A hint if the text is a subtraction, as in HTCondor, that Slurm reads as days and hours."""
    if found := re.fullmatch(_DAYS_AND_HOURS, text.strip()):
        days, hours = map(int, found.groups())
        if hours <= days and hours < 24:
            return (
                f"this is a subtraction, and gives {days - hours}s; write {days}d{hours}h for "
                f"Slurm's days and hours, or {days} - {hours} with spaces"
            )
    return None


def _clock_seconds(clock: re.Match[str]) -> int:
    days, hours, minutes, seconds = map(int, clock.groups("0"))
    if clock[1] is None and clock[4] is None:
        raise DurationError(
            f"{clock[0]} could be minutes and seconds, or hours and minutes; "
            f"write {hours}m{minutes}s or {hours}h{minutes}m"
        )
    if max(minutes, seconds) >= 60:
        raise DurationError("the minutes and seconds of HH:MM:SS go up to 59")
    return days * _DAY + hours * _HOUR + minutes * _MINUTE + seconds


def parse_whole_duration(text: str) -> int | None:
    """Like `parse_duration`, for a place that has no use for parts of a second."""
    seconds = parse_duration(text)
    if seconds is None or isinstance(seconds, int):
        return seconds
    raise DurationError("expected a whole number of seconds")
