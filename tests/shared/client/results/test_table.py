"""The decisions behind a table of results, which need no pool."""

import csv
import io
import random

import pytest

from kuntur.shared.classad import parse
from kuntur.shared.client.results.fields import TableCell
from kuntur.shared.client.results.files import FilePattern, doubt_about, sole_writers
from kuntur.shared.client.results.runs import LatestRun
from kuntur.shared.client.results.table import ResultTable
from kuntur.shared.client.why.shared_values import shared_values
from kuntur.shared.errors import KunturError
from kuntur.shared.job import queue_variables
from kuntur.shared.job.ids import JobId


def run(outcome="succeeded", **variables):
    job, original = JobId(9, 0), JobId(7, 3)
    return LatestRun(job, original, variables, outcome, 0, 1, 1, "m", "/s", False, 1000.5, 1010.5)


def column(*texts):
    return ResultTable({"c": [TableCell(text) for text in texts]}, ["c"], [])


def test_any_variable_comes_back_from_a_plain_literal():
    chance = random.Random(1)
    for _ in range(500):
        pieces = [*'a,%"\\\n é☃', "$$(", "%2c", "\udce9", ""]
        texts = ["".join(chance.choices(pieces, k=3)) for _ in range(chance.randint(1, 4))]
        literal = queue_variables.encode(texts)
        assert queue_variables.decode(literal) == texts
        assert parse(literal).constant == literal[1:-1] and "$" not in literal


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["0", "0.5", "1e-3", "", "NA"], [0, 0.5, 0.001, None, None]),
        (["1e-150", "0.03"], [1e-150, 0.03]),
        (["007", "8"], ["007", "8"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["2310009E13", "abc"], ["2310009E13", "abc"]),
        (["12345678901234567890"], ["12345678901234567890"]),
        (["NA", "EU"], ["NA", "EU"]),
    ],
)
def test_text_becomes_numbers_only_without_loss(texts, values):
    found = [row["c"] for row in column(*texts).rows()]
    assert (found, list(map(type, found))) == (values, list(map(type, values)))


def test_csv_keeps_text_as_text():
    texts = ["=1+1", "\t@x", "-1e-3", "-x", 'a,"b"\nc', "1.10", "\x1b[2J", "é\u00a0"]
    rows = list(csv.reader(io.StringIO(column(*texts).to_csv())))
    expected = ["c", "'=1+1", "'\t@x", "-1e-3", "'-x", 'a,"b"\nc', "1.10", "?[2J", "é\u00a0"]
    assert [row[0] for row in rows] == expected


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("$(FILE).json", "in/a $(x)%.dat.json"),
        ("100%/$(Cluster).$(Process)", "100%/7.3"),
        ("$Fn(file)-$INT(Process,%03d).json", "a $(x)%-003.json"),
    ],
)
def test_a_pattern_has_the_macros_of_the_first_submit(pattern, name):
    job = run(file="in/a $(x)%.dat")
    assert FilePattern(pattern, [job]).name_of(job) == name


def test_a_misspelt_variable_is_refused():
    with pytest.raises(KunturError, match=r"no variable \$\(nmae\). They have name, Process"):
        FilePattern("$(nmae).json", [run(name="a")])


@pytest.mark.parametrize(
    ("outcome", "modified", "others", "doubt"),
    [
        ("failed", 1005, [900, 1002], ""),
        ("failed", 1000.2, [], "is older"),
        ("succeeded", 950, [900], "is older"),
        ("succeeded", 950, [2000], ""),  # it was copied with its time
        ("succeeded", 5000, [], ""),  # it was edited
        ("succeeded", 1011, [1002], ""),  # the file server's clock is ahead
        ("succeeded", 1011, [1010.7], "was written after"),
        ("succeeded", 5000, [900], "was written after"),
    ],
)
def test_another_jobs_file_is_told_by_its_time(outcome, modified, others, doubt):
    found = doubt_about(run(outcome), modified, lambda: sorted([1000.5, *others]))
    assert found.startswith(doubt) and bool(found) == bool(doubt)


def test_jobs_that_take_turns_at_a_path_are_each_its_sole_writer():
    times = [(0, 5), (6, 9), (10, 20), (11, 12), (13, 14), (21, 22), (21, 30)]
    runs = [
        run("failed" if end == 30 else "succeeded")._replace(job=job, submitted=start, ended=end)
        for job, (start, end) in enumerate(times)
    ]
    assert sole_writers([("r.json", each) for each in runs]) == {0, 1, 5}


def test_only_a_value_that_sets_the_failures_apart_is_named():
    rows = [("0", "a", "x"), ("0", "a", "y"), ("1", "a", "x"), ("1", "b", "y")]
    variables = {
        JobId(1, proc): {"dose": dose, "site": site, "seed": seed, "study": "s"}
        for proc, (dose, site, seed) in enumerate(rows)
    }
    failed = [JobId(1, 0), JobId(1, 1)]
    assert shared_values(failed, variables) == [(0, "dose", "0"), (1, "site", "a")]
