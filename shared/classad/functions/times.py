"""Functions of the clock, of instants and of lengths of time."""

import re
import time
from collections.abc import Callable

from ..calls import CallContext, builtin
from ..limits import check_length
from ..operators import absolute_time, relative_time, wrong_type
from ..unparse import interval_text, literal
from ..values import (
    ERROR,
    UNDEFINED,
    AbsTime,
    BaseAd,
    NestedAd,
    RelTime,
    Special,
    Value,
    from_bytes,
    to_bytes,
)
from .conversions import to_integer, to_real

_INSTANT = r"""(?xa) \D*+ (\d{4}) (?: \D*+ (\d\d) (?: \D*+ (\d\d) (?: [^\d+-]*+ (\d\d)
    (?: [^\d+-]*+ (\d\d) (?: [^\d+-]*+ (\d\d) (?:\.\d++)? )?+ )?+ )?+ )?+ )?+
    \s*+ (?: (?P<utc>[zZ]) | (?P<sign>[-+]) (?P<hours>\d\d) :? (?P<minutes>\d\d) )? \s*+"""
_SPAN_IN_WORDS = r"""(?xia) (?:(\d++)[d+])? (?:(\d++)h)? (?:(\d++)m)? (?:(\d++\.?\d*+)s?)?"""
_SPAN_AS_CLOCK = r"""(?xia) (?:(\d++)[d+])? (?:(\d++):)?? (\d++): (\d++\.?\d*+)"""
_WIDEST_FIELD = 32


@builtin("time")
def now() -> int:
    return int(time.time())


def _instant(seconds: float) -> Value:
    """The instant, in this machine's zone."""
    moment = absolute_time(seconds, 0)
    if isinstance(moment, AbsTime):
        return AbsTime(moment.seconds, time.localtime(moment.seconds).tm_gmtoff)
    return moment


@builtin("currentTime")
def current_time() -> Value:
    return _instant(now())


@builtin("timeZoneOffset")
def time_zone_offset() -> Value:
    return relative_time(time.localtime().tm_gmtoff)


@builtin("dayTime")
def day_time() -> Value:
    clock = time.localtime()
    return relative_time(clock.tm_hour * 3600 + clock.tm_min * 60 + clock.tm_sec)


@builtin("absTime")
def to_absolute(value: "Value | None" = None, zone: "Value | None" = None) -> Value:
    if value is None:
        return current_time()
    if isinstance(value, bool) or isinstance(zone, (bool, str, list, BaseAd, AbsTime, Special)):
        return UNDEFINED if value is UNDEFINED and zone is UNDEFINED else ERROR
    if isinstance(value, AbsTime):
        return value
    moment = _read_instant(value)
    if zone is None or not isinstance(moment, AbsTime):
        return moment
    offset = to_real(zone)
    return ERROR if isinstance(offset, Special) else absolute_time(moment.seconds, offset)


def _read_instant(value: Value) -> Value:
    if not isinstance(value, str):
        seconds = to_real(value)
        return seconds if isinstance(seconds, Special) else _instant(seconds)
    match = re.fullmatch(_INSTANT, value)
    if not match:
        return ERROR
    year, month, day = (int(field or 1) for field in match.group(1, 2, 3))
    hour, minute, second = (int(field or 0) for field in match.group(4, 5, 6))
    if not (match["utc"] or match["sign"]):
        return _instant(time.mktime((year, month, day, hour, minute, second, 0, 0, -1)))
    if not year or not 1 <= month <= 12:
        return ERROR
    from calendar import timegm  # slow to load, and seldom wanted

    offset = int(match["hours"] or 0) * 3600 + int(match["minutes"] or 0) * 60
    offset *= -1 if match["sign"] == "-" else 1
    return AbsTime(timegm((year, month, day, hour, minute, second)) - offset, offset)


@builtin("relTime")
def to_relative(value: Value) -> Value:
    if isinstance(value, bool):
        return ERROR
    if not isinstance(value, str):
        seconds = to_real(value)
        return seconds if isinstance(seconds, Special) else relative_time(seconds)
    text = "".join(value.split())
    unsigned = text.removeprefix("-")
    match = re.fullmatch(_SPAN_IN_WORDS, unsigned) or re.fullmatch(_SPAN_AS_CLOCK, unsigned)
    if not match:
        return ERROR
    days, hours, minutes, rest = (float(field or 0) for field in match.groups())
    span = ((days * 24 + hours) * 60 + minutes) * 60 + rest
    return relative_time(span if text == unsigned else -span)


@builtin("interval")
def interval(seconds: Value) -> Value:
    whole = to_integer(seconds)
    return ERROR if isinstance(whole, Special) else interval_text(whole)


def _as_instant(value: "Value | None") -> Value:
    if value is None:
        return current_time()
    return _instant(value) if type(value) is int or isinstance(value, float) else value


@builtin("formatTime", context=True)
def format_time(context: CallContext, value: "Value | None" = None, layout: Value = "%c") -> Value:
    moment = _as_instant(value)
    if not isinstance(moment, AbsTime) or not isinstance(layout, str):
        return ERROR
    context.budget.spend(layout.count("%"))
    check_length(layout.count("%") * _WIDEST_FIELD)
    clock = time.localtime(moment.seconds)
    if clock.tm_gmtoff != moment.offset:
        clock = time.gmtime(moment.seconds + moment.offset)
    # Field by field, since the C library would mangle text that its locale cannot spell.
    formatted = re.sub(
        rb"%[-_0^#]?\d{0,2}[EO]?[%A-Za-z]",
        lambda field: to_bytes(time.strftime(field[0].decode(), clock)),
        to_bytes(layout),
    )
    return from_bytes(formatted)


def _fields(value: Value) -> dict[str, Value]:
    if isinstance(value, AbsTime):
        clock = time.gmtime(value.seconds + value.offset)
        names = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")
        fields = dict(zip(names, clock[:6], strict=True))
        return {"Type": "AbsoluteTime", **fields, "Offset": value.offset}
    if isinstance(value, RelTime):
        minutes, seconds = divmod(abs(value.seconds), 60)
        hours, minutes = divmod(int(minutes), 60)
        days, hours = divmod(hours, 24)
        parts = {"Days": days, "Hours": hours, "Minutes": minutes, "Seconds": seconds}
        if value.seconds < 0:  # only the largest part carries the sign
            largest = next(name for name, part in parts.items() if part)
            parts[largest] *= -1
        return {"Type": "RelativeTime", **parts}
    return {}


@builtin("splitTime")
def split_time(value: Value) -> Value:
    fields = _fields(_as_instant(value))
    content = BaseAd({name: literal(field) for name, field in fields.items()})
    return NestedAd(content, None, None) if fields else wrong_type(value)


def _getter(name: str) -> Callable[[Value], Value]:
    def apply(value: Value) -> Value:
        field = _fields(value).get(name, ERROR)
        return int(field) if isinstance(field, float) else field

    return apply


def _calendar_getter(pick: Callable[[time.struct_time], int]) -> Callable[[Value], Value]:
    def apply(value: Value) -> Value:
        if not isinstance(value, AbsTime):
            return ERROR
        return pick(time.gmtime(value.seconds + value.offset))

    return apply


for _name in ("Year", "Month", "Days", "Hours", "Minutes", "Seconds"):
    builtin(f"get{_name}")(_getter(_name))
builtin("getDayOfMonth")(_getter("Day"))
builtin("getDayOfYear")(_calendar_getter(lambda clock: clock.tm_yday - 1))
builtin("getDayOfWeek")(_calendar_getter(lambda clock: (clock.tm_wday + 1) % 7))
