"""Which jobs have had a whole allocation."""

import pytest

from kuntur.shared.attempt.records import VACATED, StopReason
from kuntur.worker.starter import allocation_end


@pytest.mark.parametrize("is_time_limit", [True, False])
def test_only_the_time_limit_shows_that_an_allocation_is_too_short(monkeypatch, is_time_limit):
    now, reason = 500, StopReason("evicted", "the end")
    monkeypatch.setattr(allocation_end, "boot_time", lambda: now)
    end = allocation_end.AllocationEnd()
    now += 1000
    end.begin(reason, is_time_limit)
    now += 200  # the job ignores its signal
    assert end.was_too_short(reason, 1150) == is_time_limit
    assert not end.was_too_short(reason, 1050)
    assert not end.was_too_short(VACATED, 1150)
