from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.job.arguments import format_quoted, job_arguments, job_environment
from kuntur.shared.quoting import join_quoted

WORDS = st.text("a '\"\t\n\\=;é")


@settings(derandomize=True, deadline=None)
@given(st.lists(WORDS), st.dictionaries(st.text("AB_", min_size=1), WORDS))
def test_quoting_loses_nothing(words, variables):
    texts = {"Arguments": join_quoted(words), "Environment": format_quoted(variables)}
    ad = ClassAd({name: literal(text) for name, text in texts.items()})
    assert (job_arguments(ad), job_environment(ad)) == (words, variables)


def test_the_old_notations():
    ad = ClassAd({"Args": literal("'a  b'"), "Env": literal("A=1 2;B=x=y")})
    assert (job_arguments(ad), job_environment(ad)) == (["'a", "b'"], {"A": "1 2", "B": "x=y"})
