"""Durations, and each place that takes them."""

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.cli.options import Duration
from kuntur.scheduler.dagman.commands import CommandWords
from kuntur.scheduler.dagman.graph import DagError
from kuntur.shared.classad import ClassAd
from kuntur.shared.client.rerun.copies import changed_attributes
from kuntur.shared.config import config_from_text
from kuntur.shared.config.settings import policy, schedd
from kuntur.shared.durations import DurationError, parse_duration
from kuntur.shared.errors import KunturError
from kuntur.shared.submit import Description, SubmitOptions, build
from kuntur.shared.submit.keys import KEYS

SIXTY = st.integers(0, 59)


@settings(derandomize=True, max_examples=60)
@given(st.integers(0, 999), st.integers(0, 23), SIXTY, SIXTY)
def test_every_notation_gives_the_same_seconds(d, h, m, s):
    forms = [
        f"{d}d{h}h{m}m{s}s",
        f"{d} Days {h} hours {m} min {s} S",
        f"{d}-{h:02}:{m:02}:{s:02}",
        f"{d}+{h}:{m}:{s}",
        f" {d * 24 + h}:{m:02}:{s:02}\r",
    ]
    assert set(map(parse_duration, forms)) == {((d * 24 + h) * 60 + m) * 60 + s}


@settings(derandomize=True, max_examples=200)
@given(st.text("0129dhms:-+. \u0663", max_size=10))
def test_any_text_is_read_passed_over_or_refused(text):
    try:
        seconds = parse_duration(text)
    except DurationError:
        return
    assert seconds is None or (seconds >= 0 and not text.strip().isdigit())


@pytest.mark.parametrize(
    ("text", "seconds"), [("90m", 5400), ("1.1h", 3960), ("0.5s", 0.5), ("2-12:30", 217800)]
)
def test_forms(text, seconds):
    assert repr(parse_duration(text)) == repr(seconds)


@pytest.mark.parametrize(
    "text", ["", "90", "1.5", "2*60", "3600-60", "60-5", "7-0", "5-5", "1 - 12", "a ? 1:30", "-1"]
)
def test_numbers_and_expressions_are_left_alone(text):
    assert parse_duration(text) is None


@pytest.mark.parametrize(
    ("text", "advice"),
    [("30:00", "30m0s or 30h0m"), ("1-12", "1d12h"), ("1h30", "1h30m"), ("1:60:00", "up to 59")],
)
def test_what_is_ambiguous_is_refused_with_what_to_write(text, advice):
    with pytest.raises(DurationError, match=advice):
        parse_duration(text)


def test_each_submit_key_for_seconds_takes_one():
    keys = [key for key in KEYS if "seconds" in key.help.lower() or key.name == "kill_sig_timeout"]
    assert len(keys) > 10
    assert {key.name: str(key.kind("2h")) for key in keys} == {key.name: "7200" for key in keys}


@pytest.mark.parametrize("key", ["allowed_job_duration", "kill_sig_timeout"])
@pytest.mark.parametrize(("text", "warnings"), [("60-5", 1), ("60 - 5", 0), ("85-30", 0)])
def test_a_subtraction_keeps_its_value_in_a_submit_file(key, text, warnings):
    said = []
    description = Description(f"shell = true\n{key} = $(t)\nt = {text}\nqueue 2", "job.sub")
    [cluster] = build(description, config_from_text(), lambda: 1, SubmitOptions(warn=said.append))
    attribute = key.title().replace("_", "")
    assert ClassAd(cluster.ad).integer(attribute) == 55
    assert len(said) == warnings
    assert all(each.startswith("job.sub, line 2") and "60d5h" in each for each in said)


def test_a_subtraction_keeps_its_value_in_a_setting():
    config = config_from_text("SET_ASIDE_TIME = 60-5\nMaxVacateTime = 60-5\nNUM_CPUS = 60-5")
    assert (config[schedd.SET_ASIDE_TIME], config[policy.MACHINE_MAX_VACATE_TIME]) == (55, "60-5")
    assert ["60d5h" in warning for warning in config.warnings] == [True, True]


def test_a_rerun_takes_one():
    said, asked = [], {"allowed_job_duration": "1-00:00:00", "allowed_execute_duration": "7-0"}
    changes = changed_attributes(asked, config_from_text(), said.append)
    assert changes == {"AllowedJobDuration": "86400", "AllowedExecuteDuration": "7 - 0"}
    assert ["7d0h" in each for each in said] == [True]


def test_settings_take_one_even_inside_a_policy():
    config = config_from_text(
        "SET_ASIDE_TIME = 1h\nFLOCK_DELAY = 0.5m\nMaxVacateTime = 5m\n"
        "use POLICY : Limit_Job_Runtimes(2d)"
    )
    assert (config[schedd.SET_ASIDE_TIME], config[schedd.FLOCK_DELAY]) == (3600, 30)
    assert config[policy.MACHINE_MAX_VACATE_TIME] == "300"
    assert config[policy.MAX_JOB_RETIREMENT_TIME] == "(172800 + 120)"
    for name in ("SET_ASIDE_TIME", "MaxVacateTime"):
        with pytest.raises(KunturError, match=f"{name} is `10:00`.*10m0s"):
            config_from_text(f"{name} = 10:00").check()


def test_a_dag_file_takes_one():
    words = CommandWords("SCRIPT 2m 7 1-12")
    assert [words.seconds("a delay"), words.seconds("a delay")] == [120, 7]
    with pytest.raises(DagError, match="1d12h"):
        words.seconds("a delay")


def test_an_option_takes_one():
    assert [Duration()(text) for text in ("2h", "0.5", "inf")] == [7200, 0.5, float("inf")]
    for text in ("30:00", "nan", "-1", "soon", "1.5", "2d"):
        with pytest.raises(click.BadParameter):
            Duration(1, 86400, whole=True)(text)
