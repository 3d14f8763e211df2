import pytest
from support.poolless import finish, run, start
from support.sample_events import append


@pytest.fixture
def folder(tmp_path):
    append(tmp_path / "log", "SUBMIT 1.0", "SUBMIT 2.0", "JOB_TERMINATED 1.0", "JOB_HELD 2.0")
    return tmp_path


def test_the_view_is_htcondors(folder):
    status, out, _ = run(folder, "condor_watch_q", "-files", "log", "-exit", "any,held,3")
    assert status == 3
    assert out.splitlines()[:7] == [
        "BATCH   HELD  IDLE  RUN  DONE  TOTAL  JOB_IDS",
        "ID: 1     -     -    -     1      1          [#################################]",
        "ID: 2     1     -    -     -      1   2.0    [!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!]",
        "",
        f"[{'#' * 39}{'!' * 38}]",
        "",
        "Total: 2 jobs; 1 completed, 1 held",
    ]
    assert out.splitlines()[-1].startswith('Exiting with code 3 because of condition "any held"')


def test_it_follows_the_log_until_a_condition_holds(folder):
    arguments = "-files log absent -no-table -no-progress -no-updated-at -refresh -exit all,done"
    watching = start(folder, "condor_watch_q", *arguments.split())
    first = watching.stdout.readline()
    append(folder / "log", "JOB_RELEASED 2.0", "JOB_TERMINATED 2.0")
    status, out, err = finish(watching)
    assert (first, status) == ("Total: 2 jobs; 1 completed, 1 held\n", 0)
    assert "\x1b[1F\x1b[JTotal: 2 jobs; 2 completed\n" in out
    assert "absent: No such file or directory; it will be ignored" in err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "kuntur up"),
        ("-exit all,finished", "as in any,held,1"),
        ("-clusters x", "not a valid integer"),
        ("-files absent", "no event log left"),
    ],
)
def test_refusals(folder, arguments, message):
    status, _, err = run(folder, "condor_watch_q", *arguments.split())
    assert status == 1
    assert message in err
