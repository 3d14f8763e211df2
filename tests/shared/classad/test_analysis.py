import pytest

from kuntur.shared.classad.analysis import functions_in, is_volatile


@pytest.mark.parametrize(
    "text", ["TIME ()", "1 + MY.CurrentTime", "dayTime() > 5", "[ a = { random(3) } ].a"]
)
def test_the_clock_and_chance_are_volatile(text):
    assert is_volatile(text)


@pytest.mark.parametrize("text", ["RunTime > 5", '"time()"', "size(Time)", "time(", "relTime(5)"])
def test_what_only_resembles_them_is_not(text):
    assert not is_volatile(text)


def test_calls_are_found_at_any_depth():
    assert functions_in('a ? Max({ int(b) }) : [ c = eval("size(d)") ]') == {"max", "int", "eval"}
