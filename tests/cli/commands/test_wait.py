import json
from functools import partial

import pytest
from support.poolless import finish, run, start
from support.sample_events import append

DONE, EXPIRED = (0, "All jobs done.\n"), (1, "Time expired.\n")


@pytest.fixture
def wait(tmp_path):
    append(tmp_path / "log", "SUBMIT 1.0", "SUBMIT 1.1", "SUBMIT 2.0", "JOB_HELD 1.1")
    append(tmp_path / "log", "JOB_TERMINATED 1.0", "JOB_ABORTED 2.0", style="xml")
    return partial(run, tmp_path, "condor_wait", "-wait", "0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("log", EXPIRED),
        ("log 1", EXPIRED),
        ("log 1.0", DONE),
        ("log 2", DONE),
        ("-all log 2", EXPIRED),
        ("-num 2 log", (0, "Specifed number of jobs (2) done.\n")),
        ("-num 3 log", EXPIRED),
        ("-num 2 log 2", EXPIRED),
        ("-status log 2.0.0", (0, "2.0.0 submitted\n2.0.0 aborted\nAll jobs done.\n")),
    ],
)
def test_what_is_waited_for(wait, arguments, expected):
    assert wait(*arguments.split()) == (*expected, "")


def test_a_job_that_the_log_lacks_draws_a_warning(wait):
    assert wait("log", "9") == (*DONE, "Warning: log mentions no job 9.\n")


def test_echo_copies_or_converts(wait, tmp_path):
    assert wait("-echo", "log")[1] == (tmp_path / "log").read_text() + EXPIRED[1]
    first, _ = json.JSONDecoder().raw_decode(wait("-echo:json,utc", "log", "2")[1])
    assert (first["Cluster"], first["EventTime"]) == (2, "2026-12-25T19:06:58Z")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.log", "Couldn't open absent.log: No such file"),
        ("log x", "Couldn't understand job number: x"),
        ("-num 0 log", "greater than zero"),
        ("-wait nan log", "number of seconds"),
        ("-echo:yaml log", "not YAML"),
    ],
)
def test_refusals(wait, arguments, message):
    status, _, err = wait(*arguments.split())
    assert status == 1
    assert message in err


def test_with_no_pool_it_says_so_and_goes_on_waiting(tmp_path):
    append(tmp_path / "log", "SUBMIT 1.0")
    waiting = start(tmp_path, "condor_wait", "-wait", "60", "log")
    notice = waiting.stderr.readline()
    append(tmp_path / "log", "JOB_TERMINATED 1.0")
    assert finish(waiting)[:2] == DONE
    assert "kuntur up" in notice
