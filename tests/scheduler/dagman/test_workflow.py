from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.dagman.graph import Dag, Kind, Node, Script
from kuntur.scheduler.dagman.jobs import Jobs
from kuntur.scheduler.dagman.states import NOT_SUBMITTED, DagStatus, Limits, Phase, Policy, Stop
from kuntur.scheduler.dagman.workflow import Workflow
from kuntur.shared.classad import ClassAd
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.macros import Location

HERE = Location("x.dag")
SCRIPT = Script(["script"])


def make_dag(*edges, **nodes):
    dag = Dag()
    for name, traits in nodes.items():
        node = dag.nodes[name] = Node(name, Kind.JOB, HERE)
        vars(node).update(traits)
        dag.final = node if node.kind is Kind.FINAL else dag.final
    for parents, children in edges:
        dag.join(*([dag.nodes[name] for name in side] for side in (parents, children)), HERE)
    return dag


def start(*edges, policy=None, **nodes):
    return Workflow(make_dag(*edges, **nodes), Limits(), policy or Policy())


def phases(workflow):
    return {node.name: progress.phase.name for node, progress in workflow.progress.items()}


def run_script(workflow, code, now=0):
    node, kind = workflow.next_script()
    workflow.script_ended(node, kind, code, now)
    return kind


def test_priority_comes_before_order():
    workflow = start(a={}, b={"priority": 2}, c={}, d={"priority": -1})
    assert [workflow.next_job(0).name for _ in "abcd"] == list("bacd")


def test_idle_jobs_keep_nodes_back():
    workflow = Workflow(make_dag(a={}), Limits(idle=2), Policy())
    assert workflow.next_job(2) is None
    assert workflow.next_job(1).name == "a"


def test_pre_skip_passes_over_the_job_and_the_post_script():
    workflow = start(a={"pre": SCRIPT, "post": SCRIPT, "pre_skip": 3})
    run_script(workflow, 3)
    assert phases(workflow) == {"a": "DONE"}


@pytest.mark.parametrize(("always", "phase"), [(False, "ERROR"), (True, "POSTRUN")])
def test_post_follows_a_failed_pre_only_on_request(always, phase):
    workflow = start(a={"pre": SCRIPT, "post": SCRIPT}, policy=Policy(always_run_post=always))
    run_script(workflow, 1)
    assert phases(workflow) == {"a": phase}


def test_a_deferred_script_runs_again_when_due():
    workflow = start(a={"pre": Script(["script"], 4, 10)})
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
    assert (workflow.is_settled, workflow.exit_code, workflow.abandoned) == (True, 5, [7])


def test_failed_submits_back_off_and_are_not_retried_by_retry():
    workflow = start(a={"retries": 5}, policy=Policy(submit_attempts=4))
    now, waits = 0, []
    while node := workflow.next_job(0):
        workflow.not_submitted(node, now, "no such file")
        if due := workflow.tick(now):
            waits.append(due - now)
            workflow.tick(now := due)
    progress = workflow.progress[workflow.dag.nodes["a"]]
    assert (waits, progress.phase, progress.job_return) == ([1, 2, 4], Phase.ERROR, NOT_SUBMITTED)


def test_a_halted_dag_ends_once_its_jobs_have():
    workflow = start(("a", "b"), a={}, b={})
    a = workflow.next_job(0)
    workflow.halted = True
    workflow.tick(0)
    workflow.job_ended(a, 0)
    assert workflow.next_job(0) is None
    workflow.tick(0)
    assert (workflow.status, phases(workflow)["a"]) == (DagStatus.HALTED, "DONE")


def test_the_final_node_runs_after_a_removal_but_does_not_undo_it():
    workflow = start(a={}, z={"kind": Kind.FINAL})
    workflow.stop(Stop(DagStatus.RM, 2))
    assert workflow.start_final()
    workflow.job_ended(workflow.next_job(0), 0)
    assert (phases(workflow), workflow.exit_code) == ({"a": "NOT_READY", "z": "DONE"}, 2)


def submitted_cluster(size):
    workflow = start(a={})
    jobs = Jobs(workflow, 1)
    workflow.reserved(node := workflow.next_job(0), 7, size)
    jobs.track(node)
    return workflow, jobs, node


def test_a_node_ends_with_its_last_job_and_its_first_failure():
    workflow, jobs, node = submitted_cluster(3)
    for proc, code in ((0, 0), (0, 9), (1, 4)):  # the second is a repeat
        details = {"TerminatedNormally": True, "ReturnValue": code}
        jobs.observe(Event(EventType.JOB_TERMINATED, 7, proc, 0, details))
    assert (jobs.spoilt, phases(workflow)) == ([7], {"a": "SUBMITTED"})
    jobs.observe(Event(EventType.JOB_ABORTED, 7, 2, 0, {}))
    assert (workflow.progress[node].job_return, phases(workflow)) == (4, {"a": "ERROR"})


@pytest.mark.parametrize(("name", "phase"), [('"a"', "ERROR"), ('"other"', "READY")])
def test_a_vanished_cluster_is_submitted_again_only_if_it_was_never_seen(name, phase):
    workflow, jobs, _ = submitted_cluster(1)
    ad = {"ClusterId": "7", "ProcId": "0", "JobStatus": "1", "DAGNodeName": name}
    jobs.observe_ads([ClassAd(ad)])
    jobs.vanished(7)
    assert (phases(workflow), jobs.idle) == ({"a": phase}, 0)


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
        },
    )
    edges = []
    for cut in draw(st.lists(st.integers(1, len(names) - 1), max_size=4)) if names[1:] else ():
        sides = (st.lists(st.sampled_from(side), min_size=1) for side in (names[:cut], names[cut:]))
        edges.append([draw(side) for side in sides])
    nodes = {name: draw(traits) for name in names}
    dag = make_dag(*edges, **nodes, **({"z": {"kind": Kind.FINAL}} if draw(st.booleans()) else {}))
    dag.category_limits["few"] = 1
    return dag


class World:
    """A driver, its journal and a queue. A crash loses all that the journal had not flushed."""

    def __init__(self, dag, limits, random):
        self.dag, self.limits, self.random = dag, limits, random
        self.journal, self.flushed = [], 0
        self.clusters = {}  # id: (node, exit code)
        self.tries = Counter()
        self.live = set()
        self.ids = iter(range(1, 10**6))
        self.crash()

    def crash(self):
        del self.journal[self.random.randint(self.flushed, len(self.journal)) :]
        saved = {name: each for changes, _ in self.journal for name, each in changes.items()}
        stop = self.journal[-1][1] if self.journal else None
        self.workflow = workflow = Workflow(self.dag, self.limits, Policy(), saved, stop)
        self.scripts = []
        for node, progress in list(workflow.progress.items()):
            if progress.phase is Phase.SUBMITTED and progress.cluster not in self.clusters:
                workflow.not_submitted(node, 0)

    def store(self):
        self.journal.append((self.workflow.take_changes(), self.workflow.stopped))
        if self.workflow.abandoned:
            self.flushed = len(self.journal)
            self.live -= set(self.workflow.abandoned)

    def submit(self, node):
        workflow, cluster = self.workflow, next(self.ids)
        parents = [self.dag.nodes[name] for name in node.parent_names()]
        assert all(workflow.progress[parent].phase is Phase.DONE for parent in parents)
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
        assert node.kind is not Kind.FINAL or live == [node]
        return None

    def exit_code(self):
        return self.random.choice([0, 0, 0, 0, 1, 1, 2])

    def step(self):
        workflow = self.workflow
        workflow.tick(0)
        self.scripts += iter(workflow.next_script, None)
        queued = [p.cluster for p in workflow.progress.values() if p.phase is Phase.SUBMITTED]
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


@given(dags(), st.integers(0, 3), st.randoms(use_true_random=True))
@settings(derandomize=True, max_examples=150, deadline=None)
def test_any_dag_ends_in_order_within_limits_whatever_crashes(dag, max_jobs, random):
    world = World(dag, Limits(jobs=max_jobs, pre=1, post=2), random)
    while not world.workflow.is_settled or world.workflow.start_final():
        world.step()
        if random.random() < 0.15:
            world.crash()
    workflow = world.workflow
    assert all(count == 1 and retry <= node.retries for (node, retry), count in world.tries.items())
    assert +workflow.counts == Counter(each.phase for each in workflow.progress.values())
    if not workflow.stopped:
        for node, progress in workflow.progress.items():
            above = {workflow.progress[dag.nodes[name]].phase for name in node.parent_names()}
            ends = (Phase.DONE, Phase.ERROR) if above <= {Phase.DONE} else (Phase.FUTILE,)
            assert progress.phase in ends
        deciding = [dag.final] if dag.final else dag.nodes.values()
        failed = any(workflow.progress[node].phase is not Phase.DONE for node in deciding)
        assert workflow.exit_code == failed
