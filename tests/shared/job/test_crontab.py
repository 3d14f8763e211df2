from datetime import datetime

import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.job.crontab import CrontabError, next_run, parse_field

FRIDAY = datetime(2026, 1, 2, 10, 30)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"CronMinute": "30"}, "2026-01-02 11:30"),
        ({"CronMinute": "*/20", "CronHour": "2, 14"}, "2026-01-02 14:00"),
        ({"CronHour": 3}, "2026-01-03 03:00"),
        ({"CronDayOfWeek": "7"}, "2026-01-04 00:00"),
        ({"CronDayOfWeek": "1", "CronDayOfMonth": "20"}, "2026-01-05 00:00"),
        ({"CronMonth": "2", "CronDayOfMonth": "29"}, "2028-02-29 00:00"),
    ],
)
def test_the_next_run(fields, expected):
    job = ClassAd()
    for name, value in fields.items():
        job.set(name, value)
    assert next_run(job, FRIDAY.timestamp()) == datetime.fromisoformat(expected).timestamp()


def test_ranges_steps_and_lists_combine():
    assert parse_field("CronHour", "1-5/2,20/3,0") == {0, 1, 3, 5, 20, 23}


@pytest.mark.parametrize("text", ["", "24", "5-1", "*/0", "mon", "1,", "-1"])
def test_a_bad_field_is_refused(text):
    with pytest.raises(CrontabError, match="from 0 to 23"):
        parse_field("CronHour", text)
