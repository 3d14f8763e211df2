from kuntur.shared.collector.machines import Holdings
from kuntur.worker.startd.ledger import Ledger


def test_a_number_is_open_once_and_marks_are_by_schedd():
    ledger = Ledger("first")
    assert [ledger.raise_mark("a", number) for number in (5, 5, 4, 6)] == [True, False, False, True]
    assert ledger.raise_mark("b", 1)


def test_the_mark_outlives_the_attempts():
    ledger = Ledger("first")
    ledger.hold("a", 7)
    ledger.hold("a", 3)
    assert ledger.holdings() == {"a": Holdings(7, [3, 7])}
    ledger.release("a", 7)
    ledger.release("a", 3)
    assert ledger.holdings() == {"a": Holdings(7, [])}


def test_only_this_incarnations_recent_beats_are_known():
    ledger = Ledger("first")
    beats = [ledger.next_beat(float(now)) for now in range(30_000)]
    assert ledger.sent_at("first", beats[-2]) == 29_998
    assert ledger.sent_at("other", beats[-2]) is None
    assert ledger.sent_at("first", beats[-1] + 1) is None
    assert ledger.sent_at("first", beats[0]) is None
