"""`kuntur results`, and the same table in Python and on the web pages."""

import csv
import json
import re
import sys

import pytest
from support.web import Server

FIT = """#!/bin/sh
[ "$2" != 0 ] || [ -e "$HERE/mended" ] || exit 3
printf '{"dose": %s, "fit": {"loss": %s.5}, "remark": "=<b>%s"}' "$2" "$2" "$1" >"${3:-$1}.json"
"""
SHEET = 'name,dose,site (city)\na,0,Köln\nb,2,"x, y"\nc,0,007\nd,10,\n'


def run_study(pool, folder, extra=""):
    (folder / "fit").write_text(FIT)
    (folder / "fit").chmod(0o755)
    (folder / "sheet.csv").write_text(SHEET)
    cluster = pool.submit(
        f"executable = fit\narguments = $(name) $(dose)\nenvironment = HERE={folder}\n"
        f"log = log\n{extra}\nqueue from table sheet.csv",
        folder,
    )
    pool.run("condor_wait", folder / "log")
    return cluster


def rows_of(pool, cluster, *options):
    return json.loads(pool.run("kuntur", "results", cluster, "--json", *options).stdout)


@pytest.fixture(scope="module")
def study(pool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return run_study(pool, folder), folder


def test_a_row_has_a_jobs_variables_outcome_and_fields(pool, study):
    cluster, _ = study
    printed = pool.run("kuntur", "results", cluster, "--csv", "--from", "$(name).json")
    a, b, c, _ = csv.DictReader(printed.stdout.splitlines())
    assert list(a) == [
        *("job", "name", "dose", "site_city", "outcome", "exit_code", "seconds", "memory_mb"),
        *("machine", "result.dose", "fit.loss", "remark", "note"),
    ]
    assert [row["site_city"] for row in (a, b, c)] == ["Köln", "x, y", "007"]
    assert (a["outcome"], a["exit_code"], a["fit.loss"]) == ("failed", "3", "")
    assert a["note"] == "a.json: No such file or directory"
    assert (b["job"], b["outcome"], b["fit.loss"]) == (f"{cluster}.1", "succeeded", "2.5")
    assert b["remark"] == "'=<b>b" and b["machine"].startswith("worker")
    assert "Results are missing for 2 jobs" in printed.stderr


def test_python_gets_rows_for_pandas(pool, study):
    code = (
        f"import kuntur, pandas; frame = pandas.DataFrame(kuntur.results({study[0]}, "
        "'$(name).json')); print(frame.dose.sum(), frame['fit.loss'].sum(), frame.site_city[2])"
    )
    assert pool.run(sys.executable, "-c", code).stdout == "12 13.0 007\n"


def test_why_names_the_value_that_the_failures_share(pool, study):
    assert "all 2 have dose = 0, and no other does" in pool.run("kuntur", "why", study[0]).stdout


def test_mistakes_are_explained(pool, study):
    misspelt = pool.run("kuntur", "results", study[0], "--from", "$(nmae).json", check=False)
    assert misspelt.returncode == 1 and "They have name, dose, site" in misspelt.stderr
    assert "no cluster 999999" in pool.run("kuntur", "results", 999999, check=False).stderr


def test_the_page_sorts_plots_and_downloads(pool, study):
    cluster, folder = study
    asked = {"cluster": cluster, "from": "$(name).json"}
    with Server(pool) as server, server.client() as client:
        part = f"/parts/results?cluster={cluster}"
        assert part in client.get(f"/history?cluster={cluster}").text
        assert "Köln" in client.get(part).text
        page = client.get("/results", params=asked | {"sort": "fit.loss", "down": 1}).text
        assert re.findall(r'<td><a href="/jobs/\d+\.(\d)"', page) == ["3", "1", "0", "2"]
        assert 'aria-label="fit.loss against dose, for 2 jobs"' in page
        assert page.count("<circle") == 2 and "<b>" not in page and "=&lt;b&gt;b" in page
        printed = pool.run("kuntur", "results", cluster, "--csv", "--from", "$(name).json").stdout
        assert client.get("/results.csv", params=asked).content.decode("utf-8-sig") == printed
        # A token reads nothing that the job could not have made.
        for path in (folder / "later.json", folder.parent / "b.json", folder / ".b.json"):
            path.write_text('{"secret": "hunter2"}')
        for pattern in ("../$(name).json", ".$(name).json", f"{folder}/../$(name).json"):
            page = client.get("/results", params=asked | {"from": pattern}).text
            assert "outside the job&#39;s folder" in page and "hunter2" not in page


def test_a_column_keeps_its_headings_letter_case_whether_it_is_used_or_not(pool, tmp_path):
    (tmp_path / "sheet.csv").write_text("Dose (mg),Age (years)\n5,40\n")
    text = "executable = /bin/true\narguments = $(dose_mg)\nqueue from table sheet.csv"
    [row] = rows_of(pool, pool.submit(text, tmp_path))
    assert (row["Dose_mg"], row["Age_years"]) == (5, 40)


def test_a_row_shows_the_latest_run(pool, tmp_path):
    cluster = run_study(pool, tmp_path)
    for attempt in ("fails again", "succeeds"):
        if attempt == "succeeds":
            (tmp_path / "mended").touch()
        pool.run("kuntur", "rerun", rows_of(pool, cluster)[0]["job"].partition(".")[0])
        pool.run("condor_wait", tmp_path / "log")
    rows = rows_of(pool, cluster, "--from", "$(name).json")
    assert [(row["name"], row["outcome"], row["fit.loss"]) for row in rows] == [
        (name, "succeeded", dose + 0.5) for name, dose in zip("abcd", (0, 2, 0, 10), strict=True)
    ]
    assert [row["job"].startswith(f"{cluster}.") for row in rows] == [False, True, False, True]


def test_a_file_of_another_cluster_is_not_taken_for_a_jobs_own(pool, tmp_path):
    (tmp_path / "mended").touch()
    first = run_study(pool, tmp_path)
    (tmp_path / "mended").unlink()
    second = run_study(pool, tmp_path)

    def losses(cluster, *options):
        return [row["fit.loss"] for row in rows_of(pool, cluster, "--from=$(name).json", *options)]

    assert losses(first) == [0.5, None, 0.5, None]
    assert losses(second) == [None, 2.5, None, 10.5]
    assert losses(second, "--anyway") == [0.5, 2.5, 0.5, 10.5]


def test_jobs_that_return_one_name_each_get_their_own_file(pool, tmp_path):
    extra = "arguments = $(name) $(dose) result\nshould_transfer_files = YES"
    rows = rows_of(pool, run_study(pool, tmp_path, extra), "--from", "result.json")
    assert [row["fit.loss"] for row in rows] == [None, 2.5, None, 10.5]


def test_a_dag_has_a_row_for_the_last_try_of_each_node(pool, tmp_path):
    (tmp_path / "fit").write_text(FIT)
    (tmp_path / "fit").chmod(0o755)
    (tmp_path / "fit.sub").write_text("executable = fit\narguments = $(JOB) $(dose)\nqueue")
    lines = ["JOB a fit.sub", "JOB b fit.sub", "RETRY b 1", 'VARS b dose="$(RETRY)"']
    lines += ["JOB c fit.sub", "JOB d fit.sub", 'VARS c dose="0"', 'VARS d dose="0"']
    (tmp_path / "x.dag").write_text("\n".join([*lines, 'VARS a dose="7" unused="$INT(x)"']))
    printed = pool.run("condor_submit_dag", "x.dag", cwd=tmp_path).stdout
    pool.run("condor_wait", tmp_path / "x.dag.dagman.log")
    rows = rows_of(pool, dag := re.search(r"to cluster (\d+)", printed)[1], "--from=$(JOB).json")
    assert [(row["node"], row["dose"], row["fit.loss"], row["unused"]) for row in rows] == [
        ("a", 7, 7.5, "$INT(x)"),
        ("b", 1, 1.5, None),
        ("c", 0, None, None),
        ("d", 0, None, None),
    ]
    assert "all 2 have dose = 0, and no other does" in pool.run("kuntur", "why", dag).stdout


def test_waiting_jobs_have_rows_and_keep_their_variables_private(pool, submit):
    cluster = submit(
        "executable = /bin/true\narguments = $(a) $(job)\nhold = true\n"
        "queue 2 a in (s3cret)\nqueue job in (\nx$(Process)\n)"
    )
    assert [
        (row["a"], row["Step"], row["queue.job"], row["outcome"]) for row in rows_of(pool, cluster)
    ] == [("s3cret", 0, None, "held"), ("s3cret", 1, None, "held"), (None, None, "x2", "held")]
    key = f"queue:{pool.run('condor_config_val', 'SCHEDD_NAME').stdout.strip()}:job:{cluster}.1"
    stored = pool.run("kuntur", "redis-cli", "hgetall", key).stdout
    assert "ProcId" in stored and "QueueValues" not in stored
