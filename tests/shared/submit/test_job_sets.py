import itertools
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import load_config
from kuntur.shared.macros import Source
from kuntur.shared.submit import SubmitError, SubmitOptions
from kuntur.shared.submit.job_sets import build_job_set, read_job_set

HEAD = "name = fits\niterator = table a, b {\n  1,x y\n  2,z\n}\n"
JOB = 'job {\n  executable = /bin/true\n  +Seen = "$(b)"\n}\n'


@pytest.fixture
def built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUNTUR_HOME", str(tmp_path))

    def built(text, attribute="Seen"):
        Path("a.set").write_bytes(text.encode())
        warnings = []
        options = SubmitOptions(warn=warnings.append)
        _, clusters = build_job_set("a.set", load_config(), itertools.count(1).__next__, options)
        jobs = [[ClassAd(own, ClassAd(each.ad)) for own in each.jobs] for each in clusters]
        assert {job.string("JobSetName") for each in jobs for job in each} == {"fits"}
        return [[job.string(attribute) for job in each] for each in jobs], warnings

    return built


@pytest.mark.parametrize("queue", ["", "queue 5", "queue v in (p q)", "queue v from (\np\nq\n)"])
def test_each_job_is_queued_once_for_each_row(built, queue):
    Path("b.sub").write_text(f'executable = /bin/true\n+Seen = "$(x)$(y)"\n{queue}\n')
    jobs, warnings = built(f"{HEAD}job x=a, y=A b.sub\n{JOB}")
    assert jobs == [["11", "22"], ["x y", "z"]]
    ignored = ["b.sub, line 3: what follows `queue`"] if queue else []
    assert [each.partition(" has no effect")[0] for each in warnings] == ignored


def test_two_jobs_of_a_set_do_not_write_one_file(built):
    job = JOB.replace("+Seen", "output = $(a).out\n+Seen")
    jobs, [warning] = built(HEAD + job + job, "Out")
    assert jobs == [["1.out", "2.out"], ["1.job2.0.out", "2.job2.1.out"]]
    assert "several jobs have output = 1.out" in warning


def test_files_as_windows_and_spreadsheets_save_them(built):
    Path("my rows.csv").write_bytes(b"\xef\xbb\xbf1,x y,\r\n,,\r\n2, z\r\n")
    text = f'\ufeffNAME = "fits"\nIterator = Table a,b my rows.csv\n{JOB}'
    assert built(text.replace("\n", "\r\n")) == ([["x y", "z"]], [])


def test_a_row_of_headings_gets_a_warning(built):
    jobs, [warning] = built(HEAD.replace("1,x y", "a,b") + JOB)
    assert jobs == [["b", "z"]] and warning.startswith("a.set, line 3: `a,b` makes jobs")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD, "a.set: a job set needs a job"),
        (f"name = fits\n{JOB}", "a.set: a job set needs an iterator"),
        (f"{HEAD}name = b\n", "line 6: a job set has only one name"),
        (f"{HEAD}queue\n", "line 6: expected name, iterator or job"),
        (f"{HEAD}job none.sub\n", "line 6: cannot read none.sub"),
        (HEAD + JOB.replace("job", "job x=c"), "line 6: the iterator has no variable c"),
        (HEAD + JOB.replace("}\n", "") + JOB, "line 6: this `{` needs a `}`"),
        (HEAD + JOB + JOB.replace("+Seen", "request_cpus = (\n+Seen"), "a.set, line 12: "),
        (f"{HEAD}job {{\n}}\n", "a.set, line 6: "),
        (HEAD.replace("2,z", "2;z") + JOB, "line 4: `2;z` is not 2 values"),
        (HEAD.replace("2,z", "2,z,3") + JOB, "line 4: `2,z,3` is not 2 values"),
        ("iterator = table a {\n}", "line 1: the iterator's table has no rows"),
        ("iterator = table a,A {\n}", "line 1: the iterator names a variable twice"),
        ("iterator = range 5", "line 1: expected `iterator = table"),
    ],
)
def test_a_mistake_is_named_with_its_line(built, text, message):
    with pytest.raises(SubmitError) as raised:
        built(text)
    assert message in str(raised.value)


CELLS = st.text("ab1 ./-", min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.sampled_from([",", " , "]))
def test_a_table_reads_back(rows, comma):
    lines = "\n".join(map(comma.join, rows))
    source = Source(f"name = n\niterator = table p{comma}q {{\n{lines}\n}}\n{JOB}", "a.set")
    assert read_job_set(source, print).rows == [{"p": p, "q": q} for p, q in rows]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*(HEAD + JOB).splitlines(), "job", "job x= {", "name", "\\"])))
def test_any_lines_give_a_whole_set_or_a_clear_error(lines):
    with suppress(SubmitError):
        assert all(read_job_set(Source("\n".join(lines), "a.set"), print))
