import signal

import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.job.terms import kill_signal, vacate_seconds


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"SIGUSR1"', signal.SIGUSR1),
        ('"int"', signal.SIGINT),
        ("3", signal.SIGQUIT),
        ("999", signal.SIGTERM),
        ("undefined", signal.SIGTERM),
    ],
)
def test_kill_sig_is_a_name_or_a_number(text, expected):
    assert kill_signal(ClassAd({"KillSig": text})) == expected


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
