"""Descriptions that share a `BuildCache` give what each gives alone, with less work."""

import os
import random

import pytest

from kuntur.shared.config import config_from_text
from kuntur.shared.submit import (
    BuildCache,
    Description,
    SubmitError,
    SubmitOptions,
    build,
    build_cache,
)

CONFIG = config_from_text("SUBMIT_ATTRS = Site\nSite = 3")
LINES = [
    *("x = 2", "x = $(Cluster)", "y = $(x)", "y = absent", "unused = 1", "executable = /bin/$(z)"),
    *("arguments = $(y) $(JOB)", 'arguments = "$INT(x) $(Process)"', "shell = echo $(x:0)"),
    *(
        "output = out.$(JOB)",
        "output = one",
        "error = $(x).$(Process)",
        "log = one",
        "input = $(y)",
    ),
    *("initialdir = inner", "transfer_input_files = 1, 2", "transfer_input_files = $(x)"),
    *("should_transfer_files = NO", "transfer_executable = false", "transfer_output_files = o"),
    *("request_memory = $(x)", "request_memory = auto", "request_gpus = $(x)", "request_cpus = 2"),
    *("gpus_minimum_memory = 8", "request_pens = $(x)", "+RequestInk = $(x)", "+Site = $(y)"),
    *('+args = "$(x)"', "+RequestMemory = $(y)", "+rank =", "rank = $(x)", "+JobUniverse = 12"),
    *("universe = local", "universe = docker", "docker_image = i$(x)", "job_lease_duration = 5"),
    *("requirements = Arch == $(x)", "max_retries = $(x)", "priority = $(x)", "hold = true"),
    *("getenv = true", "environment = A=$(x)", "reuse_results = true", "stream_output = true"),
    *("copy_to_spool = true", "deferral_time = 9", "if defined y\nnice_user = true\nendif"),
    *("queue", "queue 2", "queue x in 1, 2", "queue y in 1"),
]


def outcome(description, number, directory, cache):
    warnings = []
    options = SubmitOptions(warnings.append, directory, {"A": "b"}, recorded=["x"])
    try:
        clusters = build(description, CONFIG, lambda: number, options, cache=cache)
    except SubmitError as error:
        return str(error), warnings
    return clusters, warnings


@pytest.mark.parametrize("for_one_batch", [True, False])
def test_a_cache_changes_no_job_warning_or_error(tmp_path, for_one_batch):
    for folder in (tmp_path, tmp_path / "inner"):
        folder.mkdir(exist_ok=True)
        (folder / "1").write_text("short")
        (folder / "2").write_text("long" * 1000)
    dice, cache, lines, built = random.Random(1), BuildCache(for_one_batch=for_one_batch), [], 0
    for number in range(1, 500):
        lines.insert(dice.randint(0, len(lines)), dice.choice(LINES))
        while len(lines) > dice.randint(3, 9):
            del lines[dice.randrange(len(lines))]
        macros = [
            ("JOB", f"n{number}"),
            ("x", dice.choice("1112")),
            ("z", dice.choice(["sh", "ls"])),
        ]
        text = "\n".join(["executable = /bin/sh", *lines])
        description = Description(text, dice.choice(["a.sub", "b.sub"]), macros)
        directory = str(tmp_path / dice.choice(["", "", "", "inner"]))
        alone = outcome(description, number, directory, None)
        assert outcome(description, number, directory, cache) == alone, text
        built += isinstance(alone[0], list)
    assert built > 250


def test_a_lasting_cache_sees_every_change_around_the_description(tmp_path):
    text = """executable = run
        transfer_input_files = data
        getenv = A
        request_memory = $ENV(B)
        priority = random(1000000000)
    """
    cache, environ, settings = BuildCache(for_one_batch=False), {"A": "1", "B": "2"}, [""]
    priorities, umask = [], os.umask(0o022)

    def ad(cache):
        options = SubmitOptions(directory=str(tmp_path), environ=environ)
        config = config_from_text("\n".join(settings), environ=environ)
        try:
            [cluster] = build(Description(text), config, lambda: 1, options, cache=cache)
        except SubmitError as error:
            return str(error)
        priorities.append(cluster.ad.pop("JobPrio"))
        return cluster.ad

    changes = [
        (tmp_path / "run").touch,
        (tmp_path / "data").touch,
        lambda: (tmp_path / "data").write_text("x" * 5000),
        lambda: environ.update(A="3"),
        lambda: environ.update(B="4"),
        lambda: os.umask(0o077),
        lambda: settings.append("APPEND_RANK = 7"),
        lambda: settings.append("APPEND_RANK = $ENV(C:1)"),
        lambda: environ.update(C="8"),
        (tmp_path / "data").unlink,
    ]
    try:
        for change in changes:
            before = ad(cache)
            change()
            assert ad(cache) == ad(None) != before
    finally:
        os.umask(umask)
    assert len(set(priorities)) > len(priorities) - 2


def test_a_setting_that_a_function_works_out_is_read_anew():
    description, cache = Description("executable = /bin/sh"), BuildCache(for_one_batch=False)

    def rank():
        config = config_from_text("APPEND_RANK = $INT(random(1000000000000))")
        return build(description, config, lambda: 1, cache=cache)[0].ad["Rank"]

    assert rank() != rank()


@pytest.mark.parametrize("for_one_batch", [True, False])
def test_each_cluster_draws_its_own_random_numbers(for_one_batch):
    config = config_from_text("SUBMIT_ATTRS = Seed\nSeed = $RANDOM_INTEGER(0, 1000000000000)")
    description = Description("executable = /bin/sh\narguments = $INT(random(1000000000000))")
    cache = BuildCache(for_one_batch=for_one_batch)
    first, second = (build(description, config, lambda: 1, cache=cache)[0].ad for _ in "12")
    assert first["Args"] != second["Args"]
    assert first["Seed"] != second["Seed"]


def test_the_jobs_of_a_cluster_agree_in_a_value_that_is_worked_out_once():
    description = Description("executable = /bin/sh\npriority = random(1000000000)\nqueue 3")
    [cluster] = build(description, CONFIG, lambda: 1, cache=BuildCache())
    assert cluster.jobs == [{}] * 3


def test_only_the_rules_that_a_difference_reaches_run_again(monkeypatch):
    applied, run = [], build_cache._run

    def counted(rule, draft):
        applied.append(rule.__name__)
        return run(rule, draft)

    monkeypatch.setattr(build_cache, "_run", counted)
    cache = BuildCache()
    for memory in (1, 2):
        applied.clear()
        outcome(Description(f"executable = /bin/sh\nrequest_memory = {memory}"), 1, ".", cache)
    assert applied == ["site_attributes", "requests", "requirements", "check_reuse"]
