"""DAGs on a real pool, through the commands."""

import json
import os
import re
import shutil
import signal
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

import pytest
from support.waiting import wait_until

from kuntur.scheduler.dagman.journal import is_locked
from kuntur.shared.client import Schedd
from kuntur.shared.client.connection import connect
from kuntur.shared.protocol.client.jobs import WasSubmitted
from kuntur.shared.submit import Description, build

STEP = """#!/bin/sh
cd "$(dirname "$0")"
echo "$*" >>ran
while [ -e "$1.wait" ]; do sleep 0.05; done
[ ! -e "$1.broken" ]
"""


class Folder:
    """Its step.sub adds the node's name to `ran`, waits while NAME.wait exists, and fails if
    NAME.broken does."""

    def __init__(self, pool, path):
        self.pool, self.path, self.cluster = pool, path, None
        self.write("step", STEP).chmod(0o755)
        self.write(
            "step.sub",
            f"executable = {path}/step\nshould_transfer_files = no\narguments = $(JOB) $(x)\nqueue",
        )

    def write(self, name, text=""):
        (self.path / name).write_text(text)
        return self.path / name

    def read(self, name):
        return (self.path / name).read_text() if (self.path / name).exists() else ""

    def ran(self):
        return self.read("ran").splitlines()

    def run(self, *command, **options):
        return self.pool.run(*command, cwd=self.path, **options)

    def submit(self, text=None, *options, file="x.dag"):
        if text is not None:
            self.write(file, text)
        printed = self.run("condor_submit_dag", *options, file).stdout
        self.cluster = int(re.search(r"submitted to cluster (\d+)\.", printed)[1])

    def attributes(self, *names, command="condor_q"):
        return self.run(command, self.cluster, "-af", *names).stdout.split()

    def nodes(self, *names, command="condor_q"):
        mine = f"DAGManJobId == {self.cluster}"
        return sorted(self.run(command, "-constraint", mine, "-af", *names).stdout.splitlines())

    def exit_code(self, file="x.dag"):
        self.run("condor_wait", "-wait", 100, f"{file}.dagman.log", self.cluster)
        return self.attributes("ExitCode", command="condor_history")[0]

    def pids(self):
        return [int(pid) for pid in re.findall(r"\*\* PID = (\d+)", self.read("x.dag.dagman.out"))]


@pytest.fixture
def here(pool, tmp_path):
    folder = Folder(pool, tmp_path)
    yield folder
    if folder.cluster:
        pool.run("condor_rm", folder.cluster, check=False)


def chain(names):
    edges = (f"PARENT {a} CHILD {b}\n" for a, b in pairwise(names))
    return "".join([*(f"JOB {name} step.sub\n" for name in names), *edges])


def test_the_example_counts_primes(here):
    shutil.copytree(Path(__file__).parents[2] / "examples/dag", here.path, dirs_exist_ok=True)
    here.submit(None, "-force", file="primes.dag")
    assert here.exit_code("primes.dag") == "0"
    assert here.read("total.out") == "25997\n"


def test_files_and_attributes_are_htcondors(here):
    dag = chain("ab") + "PRIORITY b 3\nDOT x.dot\nNODE_STATUS_FILE x.status\nSET_JOB_ATTR Mine = 4"
    here.submit(dag, "-Priority", 2)
    assert here.exit_code() == "0"
    batch = f"x.dag+{here.cluster}"
    names = ("DAGNodeName", "DAGParentNodeNames", "JobPrio", "JobBatchName")
    assert here.nodes(*names, command="condor_history") == [f"a  2 {batch}", f"b a 5 {batch}"]
    names = ("DAG_NodesDone", "DAG_JobsCompleted", "DAG_Status", "Mine")
    assert here.attributes(*names, command="condor_history") == ["2", "2", "0", "4"]
    lines = [line[18:] for line in here.read("x.dag.dagman.out").splitlines()]
    assert lines[-5:-2] == [
        " Done     Pre   Queued    Post   Ready   Un-Ready   Failed   Futile",
        "  ===     ===      ===     ===     ===        ===      ===      ===",
        "    2       0        0       0       0          0        0        0",
    ]
    assert re.findall(r"DAG Node: (\w+)", here.read("x.dag.nodes.log")) == ["a", "b"]
    assert '"a" -> "b";' in here.read("x.dot")
    assert 'label="a (I)"' in here.read("x.dot")
    assert 'DagStatus = 5; /* "STATUS_DONE (success)" */' in here.read("x.status")
    assert json.loads(here.read("x.dag.metrics"))["jobs_succeeded"] == 2
    assert here.read("x.dag.lib.err") == ""
    assert not (here.path / "x.dag.lock").exists()


def test_mail_is_asked_for_the_dag_and_can_be_kept_from_its_nodes(here):
    here.write("loud.sub", "notification = Always\n" + here.read("step.sub"))
    here.write("inner.dag", "JOB deep loud.sub")
    options = ("-Notification", "Error", "-suppress_notification")
    here.submit("JOB a loud.sub\nSUBDAG EXTERNAL inner inner.dag", *options)
    assert here.exit_code() == "0"
    assert here.attributes("JobNotification", command="condor_history") == ["3"]
    nodes = f"DAGManJobId >= {here.cluster} && Iwd == {json.dumps(str(here.path))}"
    printed = here.run("condor_history", "-constraint", nodes, "-af", "JobNotification").stdout
    assert printed.split() == ["0", "0", "0"]


def test_a_post_script_hears_how_each_job_ended(here):
    here.write("pair.sub", here.read("step.sub") + " 2")
    here.submit("JOB a pair.sub\nSCRIPT POST a step $EXIT_CODES $EXIT_CODE_COUNTS $JOB_ABORT_COUNT")
    assert here.exit_code() == "0"
    assert here.ran() == ["a", "a", "0 0:2 0"]


def test_the_totals_count_a_running_dags_nodes_and_not_itself(here):
    here.write("a.wait")
    here.submit("JOB a step.sub")
    wait_until(lambda: here.nodes("JobStatus") == ["2"], "the node to run")
    totals = json.loads(here.run("condor_q", "-totals", "-json").stdout)[0]
    listed = here.run("condor_q", "-af", "JobUniverse").stdout.split()
    (here.path / "a.wait").unlink()
    assert totals["Jobs"] == totals["MyJobs"] == totals["AllusersJobs"] == len(listed) - 1
    assert here.exit_code() == "0"


def test_a_dag_is_sent_the_events_of_its_own_nodes_only(here, monkeypatch):
    here.pool.submit("executable = /bin/true\nqueue", here.path)
    here.submit(chain("ab"))
    assert here.exit_code() == "0"
    nodes = set(map(int, here.nodes("ClusterId", command="condor_history")))
    monkeypatch.setenv("KUNTUR_HOME", str(here.pool.home))
    heard = set()
    with Schedd() as schedd:
        for _, events in schedd.events(after="0", dag=here.cluster):
            if (heard := heard | {event.cluster for event in events}) >= nodes:
                break
    assert heard == nodes


def test_a_mistake_is_refused_and_leaves_no_file(here):
    here.write("x.dag", chain("ab") + "PARENT b CHILD a\n")
    result = here.run("condor_submit_dagman", "x.dag", check=False)
    assert result.returncode == 1
    assert result.stderr == "ERROR: x.dag, line 4: the DAG has a cycle: a -> b -> a\n"
    assert list(here.path.glob("x.dag.*")) == []


def test_rescue_files_add_up_until_force_starts_over(here):
    here.write("b.broken")
    here.submit(chain("abc"))
    assert here.exit_code() == "1"
    (here.path / "b.broken").rename(here.path / "c.broken")
    here.submit()
    assert here.exit_code() == "1"
    assert re.findall("^DONE (.*)", here.read("x.dag.rescue002"), re.MULTILINE) == ["a", "b"]
    (here.path / "c.broken").unlink()
    here.submit(None, "-f")
    assert here.exit_code() == "0"
    assert here.ran() == list("ab" + "bc" + "abc")
    assert (here.path / "x.dag.rescue002.old").exists()
    assert "already exists" in here.run("condor_submit_dag", "x.dag", check=False).stderr


def test_a_rescue_file_is_not_used_after_the_dag_has_succeeded(here):
    here.write("b.broken")
    here.submit(chain("ab"))
    assert here.exit_code() == "1"
    (here.path / "b.broken").unlink()
    for options in ([], ["-update_submit"]):
        here.submit(None, *options)
        assert here.exit_code() == "0"
    assert here.ran() == list("ab" + "b" + "ab")


def test_no_submit_writes_a_file_for_condor_submit_whatever_the_name(here):
    name = 'it\'s $(a) "b".dag'
    here.write(name, 'JOB $(x)a step.sub\nVARS ALL_NODES x="1"')
    here.run("condor_submit_dag", "-no_submit", name)
    assert here.ran() == []
    here.cluster = int(
        float(here.run("condor_submit", "-terse", f"{name}.condor.sub").stdout.split()[0])
    )
    assert here.exit_code(name) == "0"
    assert here.ran() == ["$(x)a 1"]


def test_earlier_nodes_may_write_submit_files_and_sub_dags(here):
    here.write("inner.txt", "JOB deep step.sub")
    here.submit(
        "JOB a none NOOP\nSCRIPT PRE a /bin/cp step.sub late.sub\n"
        "SCRIPT POST a /bin/cp inner.txt inner.dag\n"
        "JOB b late.sub\nSUBDAG EXTERNAL c inner.dag\nPARENT a CHILD b\nPARENT b CHILD c"
    )
    assert here.exit_code() == "0"
    assert here.ran() == ["b", "deep"]


def test_a_bad_description_fails_its_node_with_its_line(here):
    here.write("x.config", "DAGMAN_MAX_SUBMIT_ATTEMPTS = 1")
    here.submit(
        "CONFIG x.config\nJOB good step.sub\nJOB bad {\nexecutable = step\n\npriority = high\n}\n"
        "SCRIPT POST bad step post $RETURN"
    )
    assert here.exit_code() == "0"
    assert sorted(here.ran()) == ["good", "post -1001"]
    assert "node bad: x.dag, line 6: priority = high" in here.read("x.dag.dagman.out")


def test_a_node_that_the_schedd_refuses_fails_no_other_of_its_batch(here):
    here.write("once", "DAGMAN_MAX_SUBMIT_ATTEMPTS = 1")
    nodes = "".join(f"JOB {name} step.sub\n" for name in "abc")
    here.submit(f'CONFIG once\n{nodes}VARS b +JobStatus="4"')
    assert here.exit_code() == "1"
    assert sorted(here.ran()) == ["a", "c"]
    assert "ERROR: node b: A new job must be idle or held" in here.read("x.dag.dagman.out")


def test_a_failed_job_takes_the_rest_of_its_cluster_along(here):
    here.write("p0.wait"), here.write("p1.broken")
    description = here.read("step.sub").replace("$(JOB)", "p$(Process)") + " 2"
    here.submit(f"JOB a {{\n{description}\n}}\nSCRIPT POST a step post $RETURN")
    assert here.exit_code() == "0"
    assert here.ran()[-1] == "post 1"
    assert here.nodes("ProcId", "JobStatus", command="condor_history") == ["0 3", "1 4"]


def test_a_dag_goes_on_from_a_save_point(here):
    here.write("c.broken")
    here.submit(chain("abc") + "SAVE_POINT_FILE b p\nSAVE_POINT_FILE c p")
    assert here.exit_code() == "1"
    assert re.findall("DONE (.)\n", here.read("save_files/p")) == ["a", "b"]
    refused = here.run("condor_submit_dag", "-load_save", "q", "x.dag", check=False)
    assert "cannot read save_files/q" in refused.stderr
    (here.path / "c.broken").unlink()
    here.submit(None, "-load_save", "p.old")
    assert (here.exit_code(), here.ran()) == ("0", list("abcbc"))
    assert (here.path / "x.dag.rescue001.old").exists()


def test_a_save_file_replaces_an_unfinished_run_only_with_force(here):
    wait = here.write("b.wait")
    here.submit(chain("ab") + "SAVE_POINT_FILE b p")
    wait_until(lambda: "b" in here.ran())
    load = ("condor_submit_dag", "-load_save", "p", "x.dag")
    assert "is running already" in here.run(*load, "-force", check=False).stderr
    here.run("condor_hold", here.cluster)
    wait_until(lambda: not is_locked(here.path / "x.dag.lock"))
    progress = here.read("x.dag.lock")
    assert "an unfinished run" in here.run(*load, check=False).stderr
    assert here.read("x.dag.lock") == progress != ""
    here.run("condor_rm", here.cluster)
    wait_until(lambda: not here.nodes("ProcId"))
    wait.unlink()
    here.submit(None, "-load_save", "p", "-force")
    assert (here.exit_code(), here.ran()) == ("0", list("abb"))


def test_a_weak_child_outlives_its_parent_and_the_jobstate_log_a_restart_and_a_rescue(here):
    here.write("a.broken"), here.write("c.broken")
    wait = here.write("b.wait")
    edges = "WEAK PARENT a CHILD b c\nPARENT b CHILD c\nJOBSTATE_LOG states"
    here.submit(chain("a") + chain("b") + chain("c") + edges)
    first = here.cluster
    wait_until(lambda: " b EXECUTE " in here.read("states"))
    wait_until(lambda: '["b","running"' in here.read("x.dag.graph"))
    why = " ".join(here.run("kuntur", "why", first, check=False).stdout.split())
    assert "c waits for its parent b (" in why
    os.kill(here.pids()[-1], signal.SIGKILL)
    wait_until(lambda: "RECOVERY_FINISHED" in here.read("states"))
    wait.unlink()
    assert here.exit_code() == "1"
    assert json.loads(here.read("x.dag.metrics"))["jobs_submitted"] == 3
    (here.path / "a.broken").unlink(), (here.path / "c.broken").unlink()
    here.submit()
    assert (here.exit_code(), here.ran()) == ("0", list("abcabc"))

    def tried(node, number, result):
        events = ("SUBMIT", "EXECUTE", "JOB_TERMINATED", f"JOB_{result}")
        return [f"{node} {event} {number}" for event in events]

    lines = [line.split() for line in here.read("states").splitlines()]
    assert [f"{line[1]} {line[2]} {line[6]}" for line in lines if line[1] != "INTERNAL"] == [
        *tried("a", 1, "FAILURE"),
        *tried("b", 2, "SUCCESS"),
        *tried("c", 3, "FAILURE"),
        *tried("a", 4, "SUCCESS"),
        *tried("b", 5, "SUCCESS"),
        *tried("c", 6, "SUCCESS"),
    ]
    assert [" ".join(line[3:-1]) for line in lines if line[1] == "INTERNAL"] == [
        *[f"DAGMAN_STARTED {first}.0"] * 2,
        *("RECOVERY_STARTED", "RECOVERY_FINISHED", "DAGMAN_FINISHED 1"),
        *(f"DAGMAN_STARTED {here.cluster}.0", "DAGMAN_FINISHED 0"),
    ]


def test_a_service_node_ends_with_the_dag(here):
    here.write("s.wait")
    here.submit("SERVICE s step.sub\nJOB a step.sub", "-maxjobs", 1)
    assert here.exit_code() == "0"
    states = ["a 4", "s 3"]
    wait_until(lambda: here.nodes("DAGNodeName", "JobStatus", command="condor_history") == states)


def test_holding_a_dag_holds_its_nodes_and_releasing_resumes_it(here):
    wait = here.write("a.wait")
    here.submit(chain("ab"))
    wait_until(here.ran)
    assert "is running already" in here.run("condor_submit_dag", "-f", "x.dag", check=False).stderr
    here.run("condor_hold", here.cluster)
    assert here.nodes("DAGNodeName", "JobStatus") == ["a 5"]
    here.run("condor_release", here.cluster)
    wait.unlink()
    assert here.exit_code() == "0"
    assert here.nodes("DAGNodeName", command="condor_history") == ["a", "b"]


def test_a_dag_that_was_removed_while_held_can_resume(here):
    wait = here.write("b.wait")
    here.submit(chain("abc"))
    wait_until(lambda: len(here.ran()) == 2)
    here.run("condor_hold", here.cluster)
    wait_until(lambda: here.attributes("RemoteHost") == ["undefined"])
    here.run("condor_rm", here.cluster)
    here.exit_code()
    wait.unlink()
    assert "to resume" in here.run("condor_submit_dag", "x.dag", check=False).stderr
    here.submit(None, "-update_submit")
    assert here.exit_code() == "0"
    assert here.ran() == list("abbc")


def test_removal_reaches_sub_dags_retries_nothing_and_runs_the_final_node(here):
    here.write("a.wait"), here.write("deep.wait"), here.write("inner.dag", "JOB deep step.sub")
    here.submit(
        "JOB a step.sub\nSUBDAG EXTERNAL in inner.dag\nRETRY ALL_NODES 5\n"
        'FINAL z step.sub\nVARS z x="$(DAG_STATUS)"'
    )
    wait_until(lambda: len(here.ran()) == 2)
    batch = rf"x\.dag\+{here.cluster} .* _ +2 +_ +4 \d+\.0 \.\.\. \d+\.0\n"
    wait_until(lambda: re.search(batch, here.run("condor_q").stdout))
    tree = here.run("condor_q", "-dag", "-nobatch", here.cluster).stdout
    assert re.findall(r"\.0  ( +\|-\w+)", tree) == ["  |-a", "  |-in", "   |-deep"]
    here.run("condor_rm", here.cluster)
    here.exit_code()
    assert sorted(here.ran()) == ["a", "deep", "z 4"]
    assert "EXITING WITH STATUS 2" in here.read("x.dag.dagman.out")
    assert (here.path / "x.dag.rescue001").exists()


def test_limits_can_be_changed_while_it_runs(here):
    here.write("a.wait")
    here.submit("JOB a step.sub\nJOB b step.sub", "-maxjobs", 1)
    wait_until(here.ran)
    assert here.nodes("DAGNodeName") == ["a"]
    here.run("condor_qedit", here.cluster, "DAGMan_MaxJobs", 2)
    wait_until(lambda: here.ran() == ["a", "b"])


def test_killed_again_and_again_it_submits_no_node_twice(here):
    names, wide = [f"n{n}" for n in range(12)], [f"w{n}" for n in range(150)]
    layer = [f'JOB {name} step.sub\nVARS {name} x="{name}"\n' for name in wide]
    here.submit(
        "".join([chain(names), *layer, f"PARENT n11 CHILD {' '.join(wide)}"]), "-maxidle", 40
    )
    for lives, reached in enumerate((3, 6, 12, 40, 90), 1):
        wait_until(lambda n=lives, r=reached: len(here.pids()) >= n and len(here.ran()) >= r)
        with suppress(ProcessLookupError):
            os.kill(here.pids()[-1], signal.SIGKILL)
    assert here.exit_code() == "0"
    assert here.ran()[:12] == names
    assert sorted(here.ran()[12:]) == sorted(f"{name} {name}" for name in wide)
    assert "RECOVERY" in here.read("x.dag.dagman.out")


@pytest.mark.parametrize("commits", [True, False])
def test_recovery_waits_for_a_submission_that_is_under_way(pool, monkeypatch, commits):
    monkeypatch.setenv("KUNTUR_HOME", str(pool.home))
    with Schedd() as first, closing(connect(first.config, 0, print)) as second:
        clusters = build(Description("shell = true"), first.config, first.new_cluster)
        second.post(question := WasSubmitted(clusters[0].id))
        Schedd().info()  # by when the schedd has read the question
        if commits:
            first.submit(clusters)
        first.close()
        assert second.call(question) is commits


def test_it_rides_through_restarts_of_the_schedd(reconfigurable_pool, tmp_path):
    here = Folder(reconfigurable_pool, tmp_path)
    names = [f"n{n}" for n in range(30)]
    here.submit(chain(names))
    for reached in (3, 15):
        wait_until(lambda n=reached: len(here.ran()) >= n)
        os.kill(here.pool.pid("schedd"), signal.SIGKILL)
    wait_until(lambda: "EXITING" in here.read("x.dag.dagman.out"), timeout=120)
    assert here.exit_code() == "0"
    assert (here.ran(), len(here.pids())) == (names, 1)


def test_a_pycondor_dag_runs_unmodified(here):
    here.write(
        "make.py",
        """
import os
from pycondor import Dagman, Job

step = os.path.abspath("step")
options = dict(submit="submit", log="log", extra_lines=["should_transfer_files = no"])
dag, inner = Dagman("outer", submit="submit"), Dagman("inner", submit="submit")
first = Job("first", step, arguments="first", retry=2, dag=dag, **options)
many = Job("many", step, arguments=["one", "two"], dag=dag, **options)
Job("last", step, arguments="last", dag=inner, **options)
dag.add_subdag(inner)
first.add_child(many)
many.add_child(inner)
dag.build_submit(fancyname=False)
""",
    )
    printed = here.run("python", "make.py").stdout
    here.cluster = int(re.search(r"submitted to cluster (\d+)", printed)[1])
    assert here.exit_code("submit/outer.submit") == "0"
    assert here.ran() in (["first", "one", "two", "last"], ["first", "two", "one", "last"])


def test_a_chain_of_subdags_that_comes_back_to_its_start_fails(here):
    here.write("inner.dag", "SUBDAG EXTERNAL back link.dag")
    (here.path / "link.dag").symlink_to("x.dag")
    here.submit("SUBDAG EXTERNAL in inner.dag")
    wait_until(lambda: "EXITING WITH STATUS 1" in here.read("x.dag.dagman.out"))
    assert "x.dag inside itself, which makes a cycle" in here.read("inner.dag.dagman.out")
    assert not here.read("link.dag.condor.sub")


def test_subdags_nest_100_deep_and_no_deeper(here):
    here.write("inner.dag", "SUBDAG EXTERNAL in innermost.dag")
    here.write("innermost.dag", "JOB a step.sub")
    outer = ", ".join(f'{{"/{level}.dag"}}' for level in range(99))
    here.submit("SUBDAG EXTERNAL in inner.dag", "-append", f"+DAGManOuterDags = {{{outer}}}")
    assert here.exit_code() == "1"
    assert "nested deeper than the limit of 100" in here.read("inner.dag.dagman.out")
    assert not here.read("innermost.dag.condor.sub")
