import json

from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.history import prefilter_for
from kuntur.shared.classad import literal
from kuntur.shared.protocol.client.web import JobFilter


def stored(**values):
    return json.dumps({name: literal(v) for name, v in values.items()}, separators=(",", ":"))


@settings(derandomize=True, deadline=None)
@given(st.text('aB1 "\\\n/é:', min_size=1), st.integers(0, 9))
def test_a_search_for_any_part_of_the_arguments_passes(arguments, start):
    may_meet = prefilter_for(JobFilter(text=arguments[start:]))
    assert may_meet("{}", stored(Args=arguments)) and may_meet(stored(Args=arguments), "{}")


def test_an_environment_changes_nothing():
    secret = stored(Environment='"Cmd":"hunter2"', Cmd="x")
    assert not prefilter_for(JobFilter(text="hunter2"))(secret, secret)
