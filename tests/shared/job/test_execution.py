import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.job.execution import CannotStartError, deferred_until, vacate_seconds


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ({}, 600),
        ({"JobMaxVacateTime": "5"}, 5),
        ({"KillSigTimeout": "7"}, 7),
        ({"JobMaxVacateTime": "9999"}, 600),
    ],
)
def test_the_machine_bounds_the_vacate_time(job, expected):
    assert vacate_seconds(ClassAd(job), ClassAd({"MachineMaxVacateTime": "10 * 60"})) == expected


@pytest.mark.parametrize(("now", "expected"), [(50, 100), (100.5, None), (110.9, None)])
def test_a_deferred_job_waits_or_starts_within_its_window(now, expected):
    job = ClassAd({"DeferralTime": "100", "DeferralWindow": "10"})
    assert deferred_until(job, now) == expected


@pytest.mark.parametrize(("time", "reason"), [("100", "missed"), ('"noon"', "Invalid.*noon")])
def test_a_missed_or_senseless_deferral_time_is_a_hold(time, reason):
    with pytest.raises(CannotStartError, match=reason):
        deferred_until(ClassAd({"DeferralTime": time}), 101)
