"""The audit finds each broken promise when it is there, and only then."""

import pytest
from faults import audit
from faults.workload import Batch, Plan, Run

DONE = audit.Past((1, 0), "4", "0", "b1-0")
FIRST, SECOND = Run("10.00-5", 10, True, "worker1"), Run("20.00-9", 20, True, "worker2")


def log_of(*numbers, reason="text"):
    return audit.EventLog(
        "".join(f"{n:03} (001.000.000) 2026-01-01 00:00:00 It.\n\t{reason}\n...\n" for n in numbers)
    )


def finds(problems):
    return bool(list(problems))


@pytest.mark.parametrize(
    ("fate", "queued", "broken"),
    [
        ("acknowledged", 2, False),
        ("acknowledged", 1, True),
        ("refused", 0, False),
        ("refused", 2, True),
        ("unknown", 0, False),
        ("unknown", 2, False),
        ("unknown", 1, True),
    ],
)
def test_submissions(fate, queued, broken):
    history = [DONE._replace(key=f"b1-{n}") for n in range(queued)]
    runs = {past.key: [FIRST] for past in history}
    assert finds(audit.submissions([Batch("b1", [Plan()] * 2, fate)], history, runs)) == broken


def test_endings():
    assert not finds(audit.endings(log_of(0, 1, 4, 1, 5), [DONE], audit.TERMINATED))
    for events in [(), (0, 1), (0, 5, 5), (0, 0, 5), (0, 5, 1), (0, 9)]:
        assert finds(audit.endings(log_of(*events), [DONE], audit.TERMINATED))
    for history in [[], [DONE, DONE], [DONE._replace(exit_code="1")]]:
        assert finds(audit.endings(log_of(0, 5), history, audit.TERMINATED))
    whole = "005 (001.000.000) 2026-01-01 00:00:00 It.\n\ttext\n...\n"
    assert all(audit.EventLog(whole[:cut] + whole).damaged for cut in range(1, len(whole)))


def test_overlaps():
    assert not finds(audit.overlaps({"a": [FIRST, SECOND]}))
    assert finds(audit.overlaps({"a": [FIRST, SECOND._replace(alone=False)]}))


def test_reruns():
    runs = {"a": [FIRST, SECOND]}
    assert not finds(audit.reruns(runs, {}, [audit.Window("worker1", 12, 13)]))
    assert not finds(audit.reruns(runs, {"a": 1}, []))
    for window in [("worker2", 12, 13), ("worker1", 5, 6), ("worker1", 25, 26)]:
        assert finds(audit.reruns(runs, {}, [audit.Window(*window)]))


def test_holds():
    assert not finds(audit.holds(log_of(12, reason=audit.FULL_DISK), [audit.FULL_DISK]))
    assert finds(audit.holds(log_of(12, reason="unknown"), [audit.FULL_DISK]))


def test_outputs(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.stdout").write_text("begin a 10.00-5\nend a 10.00-5\n")
    (tmp_path / "out/a.result").write_text("a 10.00-5\ndataa 10.00-5\n")
    assert not finds(audit.outputs(tmp_path, "a", Plan(), FIRST, b"data"))
    assert finds(audit.outputs(tmp_path, "a", Plan(), SECOND, b"data"))
    assert finds(audit.outputs(tmp_path, "a", Plan(), FIRST, b"data and more"))
    assert finds(audit.outputs(tmp_path, "a", Plan(pieces=1), FIRST, b"data"))
