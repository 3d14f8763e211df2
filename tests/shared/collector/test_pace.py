import pytest

from kuntur.shared.collector.machines import BEAT_SECONDS, extra_interval


@pytest.mark.parametrize(
    ("machines", "leases", "seconds"),
    [
        (0, [], 2),
        (500, [2400], 2),
        (2500, [2400], 10),
        (10**6, [], 20),
        (5000, [2400, 100], 5),
        (5000, [3], 2),
    ],
)
def test_beats_slow_down_with_the_pool_but_not_past_what_leases_need(machines, leases, seconds):
    assert BEAT_SECONDS + extra_interval(machines, leases) == seconds
