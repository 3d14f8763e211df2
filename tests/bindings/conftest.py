import pytest
from support.bindings import Interpreter
from support.needs import htcondor_bindings


@pytest.fixture(scope="session")
def ours():
    with Interpreter(ours=True) as interpreter:
        yield interpreter


@pytest.fixture(scope="session")
def same(ours):
    """Checks that code gives one result on HTCondor's bindings and on ours, and returns it."""
    htcondor_bindings()
    with Interpreter(ours=False) as theirs:

        def same(code, **variables):
            expected = theirs.run(code, **variables)
            assert ours.run(code, **variables) == expected
            return expected

        yield same
