import pytest

from kuntur.scheduler.dagman.jobstate import JobstateLog
from kuntur.scheduler.dagman.node_jobs import NodeJobs
from kuntur.scheduler.dagman.outputs import DebugLog
from kuntur.scheduler.dagman.parser import read_dag
from kuntur.scheduler.dagman.states import DagPolicy, Throttles
from kuntur.scheduler.dagman.workflow import Workflow
from kuntur.shared.classad import ClassAd
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.job.ids import JobId


class Run:
    """One life of DAGMan, for a DAG whose only node is `a`."""

    def __init__(self, folder, text="JOB a a.sub", saved=None, is_rescue=False):
        (folder / "x.dag").write_text(f"JOBSTATE_LOG states\n{text}")
        dag = read_dag(["x.dag"], directory=str(folder))
        self.path, self.node = folder / "states", dag.nodes["a"]
        self.workflow = Workflow(dag, Throttles(), DagPolicy(), saved)
        self.jobs = NodeJobs(self.workflow, 1)
        self.log = JobstateLog(dag.jobstate_log, DebugLog(str(folder / "out")))
        self.log.start(JobId(1, 0), is_recovery=saved is not None, is_rescue=is_rescue)

    def submit(self, cluster, *events, jobs=1):
        self.workflow.reserved(self.workflow.next_job(0), cluster, jobs)
        self.jobs.track(self.node)
        self.workflow.confirmed(self.node)
        for name in events:
            details = {"TerminatedNormally": True, "ReturnValue": 3}
            self.jobs.observe(Event(EventType[name], cluster, 0, 0, details))

    def script(self, code):
        self.workflow.script_ended(*self.workflow.next_script(), code, 0)

    def lines(self):
        self.log.write(self.workflow.events)
        self.workflow.events.clear()
        lines = self.path.read_text().splitlines()
        return [line.partition(" a ")[2] for line in lines if " a " in line]


def test_each_try_has_a_number_and_htcondors_lines(tmp_path):
    run = Run(tmp_path, "JOB a a.sub\nSCRIPT PRE a x\nSCRIPT POST a x\nRETRY a 1")
    run.script(1)
    run.script(0)
    run.workflow.not_submitted(run.workflow.next_job(0), 0, "no room")
    run.workflow.tick(9)
    run.submit(5, "SUBMIT", "IMAGE_SIZE", "JOB_HELD", "JOB_RELEASED", "EXECUTE", "JOB_TERMINATED")
    run.script(0)
    assert run.lines() == [
        "PRE_SCRIPT_STARTED - - - 1",
        "PRE_SCRIPT_FAILURE - - - 1",
        "PRE_SCRIPT_STARTED - - - 2",
        "PRE_SCRIPT_SUCCESS - - - 2",
        "SUBMIT_FAILURE - - - 2",
        "SUBMIT 5.0 - - 2",
        "JOB_HELD 5.0 - - 2",
        "JOB_RELEASED 5.0 - - 2",
        "EXECUTE 5.0 - - 2",
        "JOB_TERMINATED 5.0 - - 2",
        "JOB_FAILURE 3 - - 2",
        "POST_SCRIPT_STARTED 5.0 - - 2",
        "POST_SCRIPT_TERMINATED 5.0 - - 2",
        "POST_SCRIPT_SUCCESS 5.0 - - 2",
    ]


@pytest.mark.parametrize(
    ("description", "tag"),
    [
        ('if true\n+pegasus_site = "local"\nendif', "local"),
        ('+pegasus_site = "no"\r\nMY.Job_Tag_Name = "+mine"\r\n+Mine = "two words"', "two_words"),
        ('+job_tag_name = "+absent"', "-"),
    ],
)
def test_the_tag_comes_from_the_submit_description(tmp_path, description, tag):
    run = Run(tmp_path, f"JOB a {{\n{description}\nqueue\n}}")
    run.submit(5)
    assert run.lines() == [f"SUBMIT 5.0 {tag} - 1"]


def test_recovery_adds_what_was_missed_and_repeats_nothing(tmp_path):
    text = "JOB a a.sub\nRETRY a 1"
    earlier = Run(tmp_path, text)
    earlier.submit(2)
    earlier.lines()
    first = Run(tmp_path, text, is_rescue=True)
    first.submit(4, "JOB_TERMINATED")
    first.submit(5, "EXECUTE", jobs=2)
    before, saved = first.lines(), first.workflow.take_changes()
    ad = {"ClusterId": "5", "JobStatus": "4", "DAGNodeName": '"a"', "JobCurrentStartDate": "77"}
    for _ in range(2):  # the second time, the journal is behind the log
        run = Run(tmp_path, text, saved)
        run.jobs.observe_ads(ClassAd({**ad, "ProcId": proc}) for proc in "01")
        assert run.lines() == [
            *before,
            "JOB_TERMINATED 5.0 - - 3",
            "EXECUTE 5.1 - - 3",
            "JOB_TERMINATED 5.1 - - 3",
            "JOB_SUCCESS 0 - - 3",
        ]
    assert "\n77 a EXECUTE 5.1" in run.path.read_text()


@pytest.mark.parametrize(("is_rescue", "number"), [(True, 9), (False, 1)])
def test_only_a_rescue_goes_on_counting_and_a_cut_line_is_ended(tmp_path, is_rescue, number):
    (tmp_path / "states").write_text("junk\n1 b SUBMIT 2.0 - - 8\n1 b EXEC")
    run = Run(tmp_path, is_rescue=is_rescue)
    run.submit(5)
    assert run.lines() == [f"SUBMIT 5.0 - - {number}"]
    assert "1 b EXEC\n" in run.path.read_text()


def test_a_log_that_cannot_be_written_gives_a_warning(tmp_path):
    (tmp_path / "states").mkdir()
    Run(tmp_path)
    assert "Warning: cannot write" in (tmp_path / "out").read_text()
