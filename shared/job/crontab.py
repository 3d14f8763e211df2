"""Reads the `cron_*` fields of a job, and finds the next time that they allow."""

import re
from datetime import datetime, timedelta
from functools import lru_cache

from ..classad import ClassAd
from ..errors import KunturError

FIELDS = {
    "CronMinute": range(60),
    "CronHour": range(24),
    "CronDayOfMonth": range(1, 32),
    "CronMonth": range(1, 13),
    "CronDayOfWeek": range(8),  # Sunday is both 0 and 7
}

_PART = re.compile(r"(?:\*|([0-9]{1,2})(?:-([0-9]{1,2}))?)(?:/([1-9][0-9]?))?")
_LONGEST_WAIT_DAYS = 8 * 366  # from one 29 February to the next, across a century


class CrontabError(KunturError):
    """A field that cannot be read, or a schedule that no date meets."""


def has_crontab(job: ClassAd) -> bool:
    return any(job.text(name) not in (None, "undefined") for name in FIELDS)


def parse_field(name: str, text: str) -> set[int]:
    """The numbers that a field such as `1-5,*/10` stands for."""
    span, numbers = FIELDS[name], set[int]()
    for part in set(text.replace(" ", "").split(",")):
        found = _PART.fullmatch(part)
        if found:
            start, stop, step = found.groups()
            first = int(start or span[0])
            last = int(stop or (span[-1] if step or not start else first))
        if not found or not span[0] <= first <= last <= span[-1]:
            raise CrontabError(f"expected numbers from {span[0]} to {span[-1]}, as in 1-3,5 or */2")
        numbers.update(range(first, last + 1, int(step or 1)))
    return numbers


def next_run(job: ClassAd, now: float) -> int:
    """The first minute after `now`, in local time. As in cron, a day may meet either day field."""
    texts = {name: job.string(name) or str(job.integer(name, -1)) for name in FIELDS}
    texts = {name: "*" if text == "-1" else text for name, text in texts.items()}
    found = _next_run(tuple(texts.values()), int(now) // 60 * 60)
    if found is None:
        raise CrontabError("no date has that month and day")
    return found


@lru_cache(maxsize=256)  # the jobs of a sweep mostly share a schedule
def _next_run(texts: tuple[str, ...], now: int) -> int | None:
    minutes, hours, days, months, weekdays = map(parse_field, FIELDS, texts)
    either = all if "*" in (texts[2], texts[4]) else any
    weekdays = {weekday % 7 for weekday in weekdays}
    today = datetime.fromtimestamp(now)
    for day in (today + timedelta(days=ahead) for ahead in range(_LONGEST_WAIT_DAYS)):
        if day.month in months and either([day.day in days, day.isoweekday() % 7 in weekdays]):
            moments = (day.replace(hour=h, minute=m).timestamp() for h in hours for m in minutes)
            if coming := [moment for moment in moments if moment > now]:
                return int(min(coming))
    return None
