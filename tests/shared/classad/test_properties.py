import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd, ClassAdSyntaxError, formats, literal, parse
from kuntur.shared.classad.functions import BUILTINS
from kuntur.shared.classad.operators import BINARY

quick = settings(derandomize=True, max_examples=200, deadline=None)

AD = ClassAd({"a": "2", "b": "{a, [c = a]}"})
TOKENS = [*BINARY, *"&|?:!~.,;=()[]{}'\"\\ab1", "&&", "||", "?:", "2.5", '"s"', "size(", "MY"]

texts = st.text(st.characters(min_codepoint=1, codec="utf-8"))
scalars = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | texts
values = st.recursive(scalars, st.lists, max_leaves=5)


@pytest.mark.slow
@quick
@given(values)
def test_a_literal_evaluates_to_its_value(value):
    assert repr(parse(literal(value)).evaluate()) == repr(value)


@quick
@given(st.binary().filter(lambda data: 0 not in data))
def test_bytes_that_are_not_utf8_survive_as_plain_text(data):
    text = data.decode(errors="surrogateescape")
    assert parse(literal(text).encode().decode()).evaluate() == text


@quick
@given(st.lists(st.sampled_from(TOKENS), max_size=7).map(" ".join))
def test_text_is_refused_or_keeps_its_meaning_when_unparsed(text):
    try:
        expr = parse(text)
    except ClassAdSyntaxError:
        return
    again = parse(str(expr))
    assert str(again) == str(expr)
    assert literal(again.evaluate(AD)) == literal(expr.evaluate(AD))


@pytest.mark.slow
@quick
@given(st.sampled_from(sorted(BUILTINS)), st.lists(values, max_size=4))
def test_every_call_gives_a_value_that_can_be_stored(name, arguments):
    stored = literal(parse(f"{name}({','.join(map(literal, arguments))})").evaluate())
    assert literal(parse(stored).evaluate()) == stored


@quick
@given(texts.filter(lambda text: not {"\n", "\r"} & set(text)))
def test_a_string_survives_the_old_form_and_json(text):
    for written in (
        formats.write_old({"A": literal(text)}),
        formats.json_object({"A": literal(text)}),
    ):
        [ad] = formats.read_ads(written)
        assert ClassAd(ad).evaluate("A") == text
