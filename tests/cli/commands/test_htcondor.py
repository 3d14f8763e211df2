"""What the `htcondor` command does without a pool."""

import json

import pytest
from support.poolless import run, start

from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.eventlog.summaries import JobSummaries

STARTED = """\
000 (001.000.000) 2026-05-08 12:30:00 Job submitted from host: <127.0.0.1:9618>
...
000 (001.001.000) 2026-05-08 12:30:00 Job submitted from host: <127.0.0.1:9618>
...
001 (001.000.000) 2026-05-08 12:34:00 Job executing on host: <127.0.0.1:9618>
\tSlotName: slot1@a
...
004 (001.000.000) 2026-05-08 12:36:00 Job was evicted.
\t(0) CPU times
\t\tUsr 0 00:00:40, Sys 0 00:00:03  -  Run Remote Usage
...
001 (001.000.000) 2026-05-08 12:40:00 Job executing on host: <127.0.0.1:9618>
\tSlotName: slot1@b
\tGLIDEIN_ResourceName = "=north"
...
"""
ENDED = """\
005 (001.000.000) 2026-05-08 12:50:00 Job terminated.
\t(1) Normal termination (return value 3)
\t\tUsr 0 00:01:00, Sys 0 00:00:07  -  Run Remote Usage
\t\tUsr 0 00:01:40, Sys 0 00:00:10  -  Total Remote Usage
...
"""


@pytest.mark.slow
def test_eventlog_read_in_each_form(tmp_path):
    (tmp_path / "log").write_text(STARTED + ENDED)

    def read(*options):
        return run(tmp_path, "htcondor", "eventlog", "read", *options, "log")[1]

    assert [" ".join(line.split()) for line in read().splitlines()] == [
        "Job Host Start Time Evict Time Evictions Wall Time Good Time CPU Usage",
        "1.0 slot1@b 5/8/26 12:40 5/8/26 12:50 1 0+00:10:00 0+00:10:00 0+00:01:50",
        "1.1 0",
    ]
    first, second = json.loads(read("-json"))
    assert (first["starts"], first["Return Value"], second["Executed"]) == (2, 3, False)
    assert read("./log") == read()
    assert read("--csv", "--groupby", "GLIDEIN_ResourceName").splitlines() == [
        "Site,Evictions,Wall Time,Good Time,CPU Usage,Job Starts,Job Successes,Job Failures",
        "'=north,1,600,600,110,2,0,1",
    ]


def test_eventlog_follow_prints_a_job_again_when_it_changes(tmp_path):
    (tmp_path / "log").write_text(STARTED)
    with start(tmp_path, "htcondor", "eventlog", "follow", "-csv", "log") as process:
        try:
            lines = [process.stdout.readline() for _ in range(3)]
            assert lines[1] == "1.0,slot1@b,5/8/26 12:40,,1,0,0,43\n"
            with open(tmp_path / "log", "a") as log:
                log.write(ENDED)
            assert process.stdout.readline().endswith(",5/8/26 12:50,1,600,600,110\n")
        finally:
            process.kill()


def test_an_id_that_is_submitted_again_is_another_job():
    summaries = JobSummaries()
    for kind in (EventType.SUBMIT, EventType.EXECUTE, EventType.SUBMIT):
        summaries.note(Event(kind, 1, 0, 0, {}))
    assert [job.starts for job in summaries.jobs] == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("annex create", "does not support `htcondor annex`. Start a worker"),
        ("dag histogram 1", "does not support `htcondor dag histogram`. Use"),
        ("job submit --resource slurm a.sub", "does not support --resource"),
        ("job status 1.0", "kuntur up"),
        ("dag submit a.dag", "kuntur up"),
        ("eventlog read none", "Couldn't open none"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, line, message):
    status, out, err = run(tmp_path, "htcondor", *line.split())
    assert (status, out) == (1, "") and message in err and "Traceback" not in err
