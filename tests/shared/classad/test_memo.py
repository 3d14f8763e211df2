import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd
from kuntur.shared.classad.memo import Memo

NAMES = ["A", "B", "C", "D"]
TEXTS = [
    *("1", "2", "true", "false", "A", "b", "MY.C", "TARGET.D", "A ?: TARGET.B"),
    *("isUndefined(C) ? D : TARGET.A", "[ x = B ].x", "size(TARGET)", 'MY["d"]', 'eval("C")'),
]
own = st.dictionaries(st.sampled_from(NAMES), st.sampled_from(TEXTS))
ads = st.builds(lambda top, inherited: ClassAd(top, ClassAd(inherited)), own, own)


def counted():
    calls = []

    def value(job, slot):
        calls.append(1)
        return job.evaluate("A", slot)

    return Memo(value), calls


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(ads, ads), max_size=30))
def test_it_answers_as_the_function_does(pairs):
    memo, _ = counted()
    for job, slot in pairs * 3:
        assert repr(memo(job, slot)) == repr(job.evaluate("A", slot))


def test_only_what_was_read_makes_jobs_differ():
    memo, calls = counted()
    cluster, slot = ClassAd({"A": "max({B, TARGET.C})"}), ClassAd({"C": "5"})
    assert [memo(ClassAd({"ProcId": str(n)}, cluster), slot) for n in range(3)] == [5] * 3
    assert len(calls) == 1
    assert memo(ClassAd({"b": "7"}, cluster), slot) == 7
    slot.set("C", 9)
    assert memo(ClassAd({"b": "7"}, cluster), slot) == 9


def test_a_pair_is_remembered_once_its_like_has_come_again():
    memo, calls = counted()
    for number in [*range(1000), *[1000] * 10]:
        assert memo(ClassAd({"A": str(number)}), ClassAd()) == number
    assert len(calls) == 1002


@pytest.mark.parametrize("text", ["time()", "CurrentTime", "random(9)", "TARGET.Now", "eval(B)"])
def test_what_may_vary_is_not_remembered(text):
    memo, calls = counted()
    for _ in range(3):
        memo(ClassAd({"A": text, "B": '"time()"'}), ClassAd({"Now": "int(TIME())"}))
    assert len(calls) == 3
