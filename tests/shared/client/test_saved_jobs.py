from functools import partial

import pytest
from support.poolless import run
from support.sample_events import append

ADS = (
    'ClusterId = 1\nProcId = 0\nJobStatus = 4\n*** ProcId = 0\nClusterId = 2\nProcId = 0\nA = "b"\n'
)


@pytest.fixture
def command(tmp_path):
    append(tmp_path / "log", "SUBMIT 1.0", "SUBMIT 1.1", "SUBMIT 2.0", "EXECUTE 1.0")
    append(tmp_path / "log", "JOB_TERMINATED 1.0", "JOB_HELD 1.1", "EXECUTE 2.0")
    (tmp_path / "ads").write_text(ADS)
    return partial(run, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("condor_q -userlog log -af:j JobStatus NumJobStarts", "1.0 4 1\n1.1 5 0\n2.0 2 1\n"),
        ("condor_q -userlog log -hold -af ProcId", "1\n"),
        ("condor_q -jobads ads 2 -af A", "b\n"),
        ("condor_history -userlog log 1 -const JobStatus==4 -af ExitCode", "0\n"),
        ("condor_history -file ads -af ClusterId", "2\n1\n"),
        ("condor_history -file ads -forwards -limit 1 -af ClusterId", "1\n"),
        ("condor_history -file ads -since 1 -af ClusterId", "2\n"),
    ],
)
def test_jobs_are_read_without_a_pool(command, line, expected):
    assert command(*line.split()) == (0, expected, "")


def test_the_view_of_a_log_has_a_line_for_each_job(command):
    shown = command("condor_q", "-userlog", "log")[1]
    assert "-- Userlog: log @" in shown
    assert [line.split()[5] for line in shown.splitlines() if "???" in line] == ["C", "H", "R"]
    assert "Total for query: 3 jobs; 1 completed, 0 removed, 0 idle, 1 running, 1 held" in shown


@pytest.mark.parametrize("line", ["condor_q -userlog ads", "condor_history -file log"])
def test_the_wrong_kind_of_file_is_named(command, line):
    status, out, err = command(*line.split())
    assert (status, out) == (1, "")
    assert line.split()[-1] in err
    assert "Traceback" not in err
