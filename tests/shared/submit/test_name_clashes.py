import itertools
import os

import pytest
from support.transfers import names_in, write_files

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

CONFIG = config_from_text()


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a/x", "b/x", "b/y", "c/a/x", "d/a/z", "x", "sh"], "1"))
    (tmp_path / "link").symlink_to("x")
    (tmp_path / "here").symlink_to(".")
    return tmp_path


def submit(folder, lines, **options):
    warnings = []
    text = f"executable = /bin/sh\n{lines}" + ("" if "queue" in lines else "\nqueue")
    options = SubmitOptions(warn=warnings.append, directory=str(folder), **options)
    clusters = build(Description(text, "job.sub"), CONFIG, itertools.count(1).__next__, options)
    return [ClassAd(cluster.ad | job) for cluster in clusters for job in cluster.jobs], warnings


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("transfer_input_files = a/x, b/x", "a/x and b/x would both arrive as x"),
        ("transfer_input_files = a/, b/", "a/x and b/x would both arrive as x"),
        ("transfer_input_files = a, c/a", "a/x and c/a/x would both arrive as a/x"),
        ("transfer_input_files = x, https://host/x", "both arrive as x"),
        ("transfer_input_files = a/x\ninput = x", "both arrive as x"),
        ("transfer_input_files = sh", "both arrive as sh"),
        ("transfer_input_files = x, $(f)\nqueue f in (b/y, b/x)", "both arrive as x"),
        ("transfer_output_files = a/r, b/r", "a/r and b/r would both come back as r"),
        ('transfer_output_files = r, s\ntransfer_output_remaps = "r = s"', "both become s"),
        ("input = x\noutput = ./x", "output = ./x would overwrite the job's input"),
        ("input = x\nerror = link", "error = link would overwrite the job's input"),
        ("input = x\noutput = here/x\nuniverse = local", "would overwrite the job's input"),
        ("input = x\noutput = $(f)\nqueue f in (p, q, x)", "would overwrite the job's input"),
        ("transfer_input_files = x\noutput = x", "would overwrite an input file"),
        ("executable = sh\noutput = sh", "would overwrite the executable"),
        ("log = l\noutput = l", "output = l would overwrite the event log"),
        ("log = l\ntransfer_output_files = l", "l would overwrite the event log"),
        ('log = l\ntransfer_output_files = r\ntransfer_output_remaps = "r=l"', "the event log"),
        ('should_transfer_files = NO\ntransfer_output_remaps = "r=s"', "contradicts"),
        ("output = x/under/out", "Not a directory"),
        ("output = new/", "Is a directory"),
    ],
)
def test_names_that_would_lose_data_are_refused_with_their_line(folder, lines, problem):
    with pytest.raises(SubmitError, match=rf"job\.sub.*\d.*{problem}"):
        submit(folder, lines)


@pytest.mark.parametrize(
    "lines",
    [
        "transfer_input_files = x, ./x, here/x, /bin/sh\ninput = x",
        "transfer_input_files = a/x, b/x\npreserve_relative_paths = true",
        "transfer_input_files = a, d/a",
        "transfer_output_files = a\nqueue 2",
        "output = both\nerror = both",
        "output = /dev/stdout\ninput = /dev/null\nerror = /dev/null\nqueue 2",
        "output = o\ninitialdir = $(d)\nqueue d in (a, b)",
        'output = o\ntransfer_output_remaps = "o = o.$(Process)"\nqueue 2',
        "output = logs/deep/$(Process)\nlog = events/log\nqueue 2",
        "should_transfer_files = ALWAYS",
    ],
)
def test_harmless_names_pass_in_silence_and_no_file_is_made(folder, lines):
    before = names_in(folder / "a"), sorted(os.listdir(folder))
    jobs, warnings = submit(folder, lines)
    assert warnings == []
    assert not any("job1" in job.string("Out") or "WantScratchFolder" in job for job in jobs)
    assert (names_in(folder / "a"), sorted(os.listdir(folder))) == before


def test_jobs_that_share_an_output_each_get_a_file(folder):
    lines = "output = all.out\nerror = all.out\nqueue 2\nexecutable = /bin/cat\nqueue"
    jobs, warnings = submit(folder, lines)
    names = ["all.out", "all.job1.1.out", "all.job2.0.out"]
    assert [job.string("Out") for job in jobs] == [job.string("Err") for job in jobs] == names
    assert "all.job1.1.out" in warnings[0]


def test_a_name_that_a_sweep_repeats_is_parted_too(folder):
    jobs, _ = submit(folder, "output = $(name).txt\nqueue name in (p, q, p, r)")
    assert [job.string("Out") for job in jobs] == ["p.txt", "q.txt", "p.job1.2.txt", "r.txt"]


def test_jobs_that_list_one_output_do_not_run_in_place(folder):
    jobs, [warning] = submit(folder, "transfer_output_files = $(f)\nqueue f in (r, s, r)")
    assert [job.boolean("WantScratchFolder") for job in jobs] == [True, False, True]
    assert "r.jobCLUSTER.PROC" in warning


@pytest.mark.parametrize("last", ["x", "link", "./x"])
def test_a_large_sweep_is_checked_to_its_last_job(folder, last):
    names = " ".join(f"o{number}" for number in range(2500))
    with pytest.raises(SubmitError, match="would overwrite the job's input"):
        submit(folder, f"input = x\noutput = $(f)\nqueue f in ({names} {last})")
    jobs, _ = submit(folder, f"output = $(f)\nqueue f in ({names} x {last} o2400)")
    assert [".job1." in job.string("Out") for job in jobs[-4:]] == [False, False, True, True]


def test_remaps_say_that_they_have_no_effect_on_the_submit_host(folder):
    _, [warning] = submit(folder, 'universe = local\ntransfer_output_remaps = "a = b"')
    assert "transfer_output_remaps has no effect" in warning
