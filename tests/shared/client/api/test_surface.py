"""What needs no pool."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kuntur
from kuntur.shared.client import api
from kuntur.shared.client.api.jobs import JobSet
from kuntur.shared.client.api.submission import value_text
from kuntur.shared.quoting import split_quoted
from kuntur.shared.submit import keys


def modules_loaded_by(code, cwd):
    program = f"import sys; old = set(sys.modules); {code}; print(*sys.modules.keys() - old)"
    return set(subprocess.check_output([sys.executable, "-c", program], cwd=cwd, text=True).split())


def test_importing_the_package_loads_nothing_else(tmp_path):
    assert modules_loaded_by("import kuntur", tmp_path) == {"kuntur"}


def test_commands_do_not_load_the_api(tmp_path):
    loaded = modules_loaded_by("import kuntur.cli.main, kuntur.cli.commands.submit", tmp_path)
    assert not loaded & {"kuntur.shared.client.api", "concurrent.futures", "cloudpickle"}


def test_the_api_loads_no_daemon_library(tmp_path):
    loaded = modules_loaded_by("from kuntur import *", tmp_path)
    assert "kuntur.shared.client.api" in loaded
    assert not loaded & {"redis", "pika", "structlog", "msgspec", "psutil", "asyncio"}


def test_every_public_name_is_there_and_documented():
    manual = (Path(__file__).parents[4] / "docs/reference/python.md").read_text()
    assert kuntur.__all__ == api.__all__
    for name in kuntur.__all__:
        assert getattr(kuntur, name) is getattr(api, name)
        assert name in dir(kuntur)
        assert f"`{name}" in manual
    assert not hasattr(kuntur, "sumbit")


def test_ways_to_name_jobs():
    named = JobSet.of([7, "8", "9.1", kuntur.JobId(9, 2)])
    assert (named.clusters, named.jobs) == ({7, 8}, {(9, 1), (9, 2)})
    assert JobSet.of(kuntur.JobId(9, 2)) == JobSet.of("9.2")


@pytest.mark.parametrize("jobs", [(12, 3), 12.1, True, b"12", [None], "12.", "-1", "", "alice"])
def test_what_could_name_the_wrong_jobs_is_refused(jobs):
    with pytest.raises((TypeError, ValueError)):
        kuntur.remove(jobs)


def test_acting_on_everything_has_to_be_spelled_out():
    with pytest.raises(TypeError, match="needs jobs or a constraint"):
        kuntur.remove()


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.text("a '\"\\\t;,=é")))
def test_a_list_of_arguments_keeps_its_words(words):
    _, text = keys.ARGUMENTS.kind(value_text("arguments", words))
    assert split_quoted(text) == words


def test_a_file_name_with_a_comma_is_not_split():
    with pytest.raises(kuntur.KunturError, match="'a,b' cannot be one"):
        kuntur.submit({"executable": "/bin/true", "transfer_input_files": ["a,b"]})


def test_a_file_name_is_not_taken_for_text():
    with pytest.raises(kuntur.KunturError, match="pass Path"):
        kuntur.submit(__file__)


@pytest.mark.parametrize("key", ["arguments", "Args", "should_transfer_files", "PeriodicRelease"])
def test_the_executor_refuses_keys_that_it_could_not_honour(key):
    with pytest.raises(kuntur.KunturError, match=f"cannot take {key}"):
        kuntur.Executor(**{key: "x"})


def test_a_job_error_can_be_pickled():
    error = pickle.loads(pickle.dumps(kuntur.JobError(kuntur.JobId(1, 2), "is held")))
    assert (error.job, str(error)) == ((1, 2), "Job 1.2 is held")


def test_functions_and_job_errors_are_pickled_under_their_public_names():
    for name in ["JobError", *filter(str.islower, kuntur.__all__)]:
        pickled = pickle.dumps(getattr(kuntur, name))
        assert b"kuntur." not in pickled
        assert pickle.loads(pickled) is getattr(kuntur, name)


def test_without_a_pool_calls_fail_at_once_and_leave_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("KUNTUR_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CONDOR_CONFIG", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for call in (kuntur.query, lambda: kuntur.wait(1), lambda: kuntur.Executor().submit(int)):
        with pytest.raises(kuntur.KunturError, match="kuntur up"):
            call()
    assert not list(tmp_path.iterdir())
