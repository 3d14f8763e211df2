"""What tests need of their host, as a pytest plug-in. CONTRIBUTING.md lists the marks.

A test gets most marks from its fixtures. CI has everything, so there a lack is a failure.
"""

import os
import shutil
import sys

import pytest

_MARK_OF_FIXTURE = {
    "pool": "brokers",
    "second_pool": "brokers",
    "brokers": "brokers",
    "needs_root": "root",
    "need_programs": "programs",
    "s3": "programs",
}
_ONLY_ON_REQUEST = ("systemd", "guest", "upgrade")

_running = []  # the test that is being set up or run, if any


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def check_root():
    check_mark("root")
    need(os.geteuid() == 0, "root")


def check_programs(*names):
    for name in names:
        need(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), name)


def check_mark(name):
    """Keeps the marks true: called by whatever uses the thing that a mark stands for."""
    for test in _running:
        assert test.get_closest_marker(name), f"this test lacks the mark `{name}`"


def htcondor_bindings():
    if sys.version_info >= (3, 15):
        pytest.skip("needs HTCondor's own bindings, which have no wheel for this Python")
    import htcondor2

    return htcondor2


@pytest.fixture(scope="session")
def needs_root():
    check_root()


@pytest.fixture(scope="session")
def need_programs():
    """Call it with the names of the programs that the test runs."""
    return check_programs


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by the marks
def pytest_collection_modifyitems(config, items):
    for test in items:
        marks = {_MARK_OF_FIXTURE.get(name) for name in test.fixturenames} - {None}
        if test.path.parent.name in ("end_to_end", "faults"):
            marks.add("brokers")
        if test.path.parent.name == "guest":
            marks.add("guest")
        for mark in marks:
            test.add_marker(mark)
    unwanted = set(_ONLY_ON_REQUEST) - set(config.option.markexpr.replace("not ", "-").split())
    left_out = [test for test in items if any(map(test.get_closest_marker, unwanted))]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [test for test in items if not any(map(test.get_closest_marker, unwanted))]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _running[:] = [item]
    try:
        return (yield)
    finally:
        _running.clear()
