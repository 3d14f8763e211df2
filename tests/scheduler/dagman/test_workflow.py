import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.dagman.graph import Dag, DagNode, NodeScript, NodeType
from kuntur.scheduler.dagman.node_jobs import NodeJobs
from kuntur.scheduler.dagman.parser import read_dag
from kuntur.scheduler.dagman.reports import metrics, rescue_file
from kuntur.scheduler.dagman.states import (
    NOT_SUBMITTED,
    DagPolicy,
    DagStatus,
    DagStop,
    NodeStatus,
    Throttles,
)
from kuntur.scheduler.dagman.workflow import Workflow
from kuntur.shared.classad import ClassAd
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.macros import Location

HERE = Location("x.dag")
SCRIPT = NodeScript(["script"])
ENDED = {NodeStatus.DONE, NodeStatus.ERROR}


def make_dag(*edges, **nodes):
    dag = Dag()
    for name, traits in nodes.items():
        node = dag.nodes[name] = DagNode(name, NodeType.JOB, HERE)
        vars(node).update(traits)
        dag.final = node if node.kind is NodeType.FINAL else dag.final
    for parents, children, *weak in edges:
        sides = ([dag.nodes[name] for name in side] for side in (parents, children))
        dag.add_edges(*sides, HERE, weak=any(weak))
    return dag


def start(*edges, policy=None, **nodes):
    return Workflow(make_dag(*edges, **nodes), Throttles(), policy or DagPolicy())


def statuses(workflow):
    return {node.name: progress.status.name for node, progress in workflow.progress.items()}


def run_script(workflow, code, now=0):
    node, kind = workflow.next_script()
    workflow.script_ended(node, kind, code, now)
    return kind


@pytest.mark.parametrize(("jobs", "idle", "room"), [(0, 0, 3), (3, 0, 2), (0, 6, 1), (9, 4, 0)])
def test_the_room_for_nodes_is_what_the_throttles_then_allow(jobs, idle, room):
    workflow = Workflow(make_dag(a={}, b={}, c={}, d={}), Throttles(jobs, idle), DagPolicy())
    workflow.next_job(0)
    assert workflow.room_for_nodes(5) == room
    assert sum(bool(workflow.next_job(5 + more)) for more in range(4)) == room


def test_priority_comes_before_order():
    workflow = start(a={}, b={"priority": 2}, c={}, d={"priority": -1})
    assert [workflow.next_job(0).name for _ in "abcd"] == list("bacd")


def test_idle_jobs_keep_nodes_back():
    workflow = Workflow(make_dag(a={}), Throttles(idle=2), DagPolicy())
    assert workflow.next_job(2) is None
    assert workflow.next_job(1).name == "a"


def test_pre_skip_passes_over_the_job_and_the_post_script():
    workflow = start(a={"pre": SCRIPT, "post": SCRIPT, "pre_skip": 3})
    run_script(workflow, 3)
    assert statuses(workflow) == {"a": "DONE"}


@pytest.mark.parametrize(("always", "status"), [(False, "ERROR"), (True, "POSTRUN")])
def test_post_follows_a_failed_pre_only_on_request(always, status):
    workflow = start(a={"pre": SCRIPT, "post": SCRIPT}, policy=DagPolicy(always_run_post=always))
    run_script(workflow, 1)
    assert statuses(workflow) == {"a": status}


def test_a_deferred_script_runs_again_when_due():
    workflow = start(a={"pre": NodeScript(["script"], 4, 10)})
    run_script(workflow, 4, now=100)
    assert (workflow.tick(109), workflow.next_script()) == (110, None)
    workflow.tick(110)
    assert run_script(workflow, 0) == "PRE"


def test_with_a_post_script_only_its_exit_code_aborts():
    workflow = start(a={"post": SCRIPT, "abort_on": 5, "retries": 9}, b={})
    a, b = workflow.next_job(0), workflow.next_job(0)
    workflow.reserved(b, 7, 1)
    workflow.job_ended(a, 5)
    assert workflow.stopped is None
    run_script(workflow, 5)
    assert (workflow.is_finished, workflow.exit_code, workflow.abandoned) == (True, 5, [7])


def test_failed_submits_back_off_and_are_not_retried_by_retry():
    workflow = start(a={"retries": 5}, policy=DagPolicy(submit_attempts=4))
    now, waits = 0, []
    while node := workflow.next_job(0):
        workflow.not_submitted(node, now, "no such file")
        if due := workflow.tick(now):
            waits.append(due - now)
            workflow.tick(now := due)
    progress = workflow.progress[workflow.dag.nodes["a"]]
    assert (waits, progress.status, progress.job_return) == (
        [1, 2, 4],
        NodeStatus.ERROR,
        NOT_SUBMITTED,
    )


def test_a_halted_dag_ends_once_its_jobs_have():
    workflow = start(("a", "b"), a={}, b={})
    a = workflow.next_job(0)
    workflow.halted = True
    workflow.tick(0)
    workflow.job_ended(a, 0)
    assert workflow.next_job(0) is None
    workflow.tick(0)
    assert (workflow.status, statuses(workflow)["a"]) == (DagStatus.HALTED, "DONE")


def test_the_final_node_runs_after_a_removal_but_does_not_undo_it():
    workflow = start(a={}, z={"kind": NodeType.FINAL})
    workflow.stop(DagStop(DagStatus.RM, 2))
    assert workflow.start_final()
    workflow.job_ended(workflow.next_job(0), 0)
    assert (statuses(workflow), workflow.exit_code) == ({"a": "NOT_READY", "z": "DONE"}, 2)


def rescued(workflow):
    return {line[5:] for line in rescue_file(workflow, "", 0) if line.startswith("DONE ")}


def run_jobs(workflow, failing):
    while node := workflow.next_job(0):
        workflow.reserved(node, 7, 1)
        workflow.confirmed(node)
        workflow.job_ended(node, code := int(node.name in failing), exits=[code])


@pytest.mark.parametrize(
    ("edges", "failing", "futile", "repeated"),
    [
        ("WEAK PARENT s CHILD b", "s+p", "", "b"),
        ("PARENT s CHILD b", "s+p", "b", ""),
        ("WEAK PARENT s CHILD b\nPARENT s CHILD a", "s+p", "a", "b"),
        ("WEAK PARENT s CHILD b\nPARENT s+p CHILD b", "s+p", "b", ""),
        ("WEAK PARENT s a CHILD b t", "s+p", "", "b t+p t+q"),
        ("WEAK PARENT a CHILD s\nPARENT s CHILD b", "a", "", "s+p s+q b"),
        ("PARENT a CHILD s\nWEAK PARENT s CHILD b", "a", "b s+p s+q", ""),
        ("PARENT a CHILD none\nweak parent none child b", "a", "", "b"),
        ("", "s+p", "", ""),
    ],
)
def test_weak_edges_reach_through_splices(tmp_path, edges, failing, futile, repeated):
    nodes = "JOB a s\nJOB b s\nSPLICE s in.dag\nSPLICE t in.dag\nSPLICE none none.dag\n"
    for name, text in {"x": nodes + edges, "in": "JOB p s\nJOB q s", "none": ""}.items():
        (tmp_path / f"{name}.dag").write_text(text)
    workflow = Workflow(read_dag(["x.dag"], directory=str(tmp_path)), Throttles(), DagPolicy())
    run_jobs(workflow, [failing])
    unfinished = {name: status for name, status in statuses(workflow).items() if status != "DONE"}
    assert unfinished == {failing: "ERROR", **dict.fromkeys(futile.split(), "FUTILE")}
    assert workflow.dag.nodes.keys() - rescued(workflow) == {*unfinished, *repeated.split()}


def test_a_rescue_keeps_what_ran_below_a_node_that_was_marked_done():
    workflow = start(("a", "b"), ("b", "c"), a={}, b={"done": True}, c={})
    run_jobs(workflow, ["a"])
    assert rescued(workflow) == {"b", "c"}


def test_a_weak_parent_that_aborts_the_dag_runs_again_in_a_rescue():
    workflow = start(("a", "b", True), a={"abort_on": 1}, b={})
    run_jobs(workflow, ["a"])
    assert statuses(workflow) == {"a": "ERROR", "b": "NOT_READY"}
    assert "DONE a" not in rescue_file(workflow, "", 0)


def test_metrics_count_nodes_by_kind_and_the_jobs_of_every_try():
    kinds = {"s": {"kind": NodeType.SERVICE}, "d": {"kind": NodeType.SUBDAG}}
    workflow = start(("a", "b"), a={"retries": 1}, b={}, c={}, **kinds)
    run_jobs(workflow, ["a"])
    old, new = (json.loads(metrics(workflow, version, {}, 0, 1)) for version in (1, 2))
    assert {"jobs": 3, "jobs_failed": 1, "total_jobs": 4, "total_jobs_run": 3}.items() < old.items()
    assert {
        "metrics_version": 2,
        "nodes": 3,
        "nodes_failed": 1,
        "dag_nodes_succeeded": 1,
        "service_nodes": 1,
        "total_nodes": 5,
        "total_nodes_run": 4,
        "jobs_submitted": 5,
        "jobs_succeeded": 3,
        "jobs_failed": 2,
    }.items() < new.items()


def submitted_cluster(size):
    workflow = start(a={})
    jobs = NodeJobs(workflow, 1)
    workflow.reserved(node := workflow.next_job(0), 7, size)
    jobs.track(node)
    return workflow, jobs, node


def test_a_node_ends_with_its_last_job_and_its_first_failure():
    workflow, jobs, node = submitted_cluster(3)
    for proc, code in ((0, 0), (0, 9), (1, 4)):  # the second is a repeat
        details = {"TerminatedNormally": True, "ReturnValue": code}
        jobs.observe(Event(EventType.JOB_TERMINATED, 7, proc, 0, details))
    assert (jobs.failed_clusters, statuses(workflow)) == ([7], {"a": "SUBMITTED"})
    jobs.observe(Event(EventType.JOB_ABORTED, 7, 2, 0, {}))
    assert (workflow.progress[node].job_return, statuses(workflow)) == (4, {"a": "ERROR"})


@pytest.mark.parametrize(("name", "status"), [('"a"', "ERROR"), ('"other"', "READY")])
def test_a_vanished_cluster_is_submitted_again_only_if_it_was_never_seen(name, status):
    workflow, jobs, _ = submitted_cluster(1)
    ad = {"ClusterId": "7", "ProcId": "0", "JobStatus": "1", "DAGNodeName": name}
    jobs.observe_ads([ClassAd(ad)])
    jobs.vanished(7)
    assert (statuses(workflow), jobs.idle) == ({"a": status}, 0)


@st.composite
def dags(draw):
    names = "abcdefg"[: draw(st.integers(1, 7))]
    traits = st.fixed_dictionaries(
        {},
        optional={
            "pre": st.just(SCRIPT),
            "post": st.just(SCRIPT),
            "retries": st.integers(0, 2),
            "priority": st.integers(0, 2),
            "category": st.just("few"),
            "abort_on": st.just(2),
            "save_file": st.just("save"),
        },
    )
    edges = []
    for cut in draw(st.lists(st.integers(1, len(names) - 1), max_size=4)) if names[1:] else ():
        sides = (st.lists(st.sampled_from(side), min_size=1) for side in (names[:cut], names[cut:]))
        edges.append([*(draw(side) for side in sides), draw(st.booleans())])
    nodes = {name: draw(traits) for name in names}
    dag = make_dag(
        *edges, **nodes, **({"z": {"kind": NodeType.FINAL}} if draw(st.booleans()) else {})
    )
    dag.category_limits["few"] = 1
    # For each node, the statuses in which each of its parents lets it run.
    dag.needs = {name: {} for name in dag.nodes}
    for parents, children, weak in sorted(edges, key=lambda edge: not edge[2]):
        for child in children:
            dag.needs[child] |= dict.fromkeys(parents, ENDED if weak else {NodeStatus.DONE})
    return dag


def may_run(workflow, node):
    dag = workflow.dag
    needs = dag.needs[node.name].items()
    return all(workflow.progress[dag.nodes[name]].status in enough for name, enough in needs)


class World:
    """A driver, its journal and a queue. A crash loses all that the journal had not flushed."""

    def __init__(self, dag, limits, random):
        self.dag, self.limits, self.random = dag, limits, random
        self.journal, self.flushed = [], 0
        self.clusters = {}  # id: (node, exit code)
        self.tries = Counter()
        self.live = set()
        self.saves = set()
        self.ids = iter(range(1, 10**6))
        self.crash()

    def crash(self):
        del self.journal[self.random.randint(self.flushed, len(self.journal)) :]
        saved = {name: each for changes, _ in self.journal for name, each in changes.items()}
        stop = self.journal[-1][1] if self.journal else None
        self.workflow = workflow = Workflow(self.dag, self.limits, DagPolicy(), saved, stop)
        self.scripts = []
        for node, progress in list(workflow.progress.items()):
            if progress.status is NodeStatus.SUBMITTED and progress.cluster not in self.clusters:
                workflow.not_submitted(node, 0)

    def store(self):
        for node in self.workflow.take_save_points():
            assert not self.tries[node, 0], "a save file is written before its node runs"
            self.saves.add(node)
        self.journal.append((self.workflow.take_changes(), self.workflow.stopped))
        if self.workflow.abandoned:
            self.flushed = len(self.journal)
            self.live -= set(self.workflow.abandoned)

    def submit(self, node):
        workflow, cluster = self.workflow, next(self.ids)
        assert may_run(workflow, node)
        assert not node.save_file or node in self.saves
        workflow.reserved(node, cluster, 1)
        self.store()
        self.flushed = len(self.journal)
        if self.random.random() < 0.1:
            return self.crash()
        self.clusters[cluster] = (node, self.exit_code())
        self.live.add(cluster)
        self.tries[node, workflow.progress[node].retries] += 1
        live = [self.clusters[each][0] for each in self.live]
        assert sum(each.category == "few" for each in live) <= 1
        assert len(live) <= (self.limits.jobs or 99)
        assert node.kind is not NodeType.FINAL or live == [node]
        return None

    def exit_code(self):
        return self.random.choice([0, 0, 0, 0, 1, 1, 2])

    def step(self):
        workflow = self.workflow
        workflow.tick(0)
        self.store()
        self.scripts += iter(workflow.next_script, None)
        queued = [p.cluster for p in workflow.progress.values() if p.status is NodeStatus.SUBMITTED]
        if (not (queued or self.scripts) or self.random.random() < 0.5) and (
            node := workflow.next_job(0)
        ):
            self.submit(node)
        elif queued and (not self.scripts or self.random.random() < 0.5):
            self.live.discard(cluster := self.random.choice(queued))
            workflow.job_ended(*self.clusters[cluster])
        else:
            assert self.scripts, "the DAG is stuck"
            script = self.scripts.pop(self.random.randrange(len(self.scripts)))
            workflow.script_ended(*script, self.exit_code(), 0)
        self.store()


@pytest.mark.slow
@given(dags(), st.integers(0, 3), st.randoms(use_true_random=True))
@settings(derandomize=True, max_examples=250, deadline=None)
def test_any_dag_ends_in_order_within_limits_whatever_crashes(dag, max_jobs, random):
    world = World(dag, Throttles(jobs=max_jobs, pre=1, post=2), random)
    while not world.workflow.is_finished or world.workflow.start_final():
        world.step()
        if random.random() < 0.15:
            world.crash()
    workflow = world.workflow
    assert all(count == 1 and retry <= node.retries for (node, retry), count in world.tries.items())
    assert +workflow.counts == Counter(each.status for each in workflow.progress.values())
    if not workflow.stopped:
        for node, progress in workflow.progress.items():
            assert progress.status in (ENDED if may_run(workflow, node) else {NodeStatus.FUTILE})
        deciding = [dag.final] if dag.final else dag.nodes.values()
        failed = any(workflow.progress[node].status is not NodeStatus.DONE for node in deciding)
        assert workflow.exit_code == failed
        skipped = rescued(workflow)
        for name, status in statuses(workflow).items():
            is_current = status == "DONE" and dag.needs[name].keys() <= skipped
            assert (name in skipped) == (name != "z" and is_current)
