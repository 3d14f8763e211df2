"""Where a DAG stands: its nodes' jobs by cause, and the nodes that have no job."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...shared.classad import ClassAd
from ...shared.client import Schedd, Selection
from ...shared.client.standing import Crowd
from ...shared.errors import KunturError
from ...shared.job.launch import command_line
from ...shared.job.status import JobStatus, Universe
from .answer import Finding, Group, Remedy, State
from .grouping import Gathered, gather
from .words import clipped, count, some

if TYPE_CHECKING:
    from ...scheduler.dagman.graph_file import Graph, GraphNode

LOG_SUFFIX = ".dagman.log"

_GRAPH_BYTES = 2**28
_MOST_TOLD = 5
_LONGEST_PROBLEM = 1000  # the cause comes last, after the paths of files
_COUNTED = {
    "Failed": "failed",
    "Futile": "given up",
    "Queued": "queued",
    "Prerun": "in a PRE script",
    "Postrun": "in a POST script",
    "Ready": "ready",
    "Unready": "waiting for parents",
    "Done": "done",
}
_FINAL_COUNTS = ("Failed", "Futile", "Done")


def is_dag(job: ClassAd) -> bool:
    is_manager = os.path.basename(job.string("Cmd")) == "condor_dagman" or "DAG_ExitCode" in job
    return is_manager and job.integer("JobUniverse") == Universe.SCHEDULER


def is_node_of(job: ClassAd, dag: ClassAd) -> bool:
    is_same_user = job.string("Owner") == dag.string("Owner")
    return is_same_user and job.integer("DAGManJobId") == dag.integer("ClusterId")


def resubmission(dag: ClassAd) -> str:
    """The command with which a DAG goes on from its rescue file."""
    words = [word for word in command_line(dag)[1:] if word.lower() not in ("-dag", "-force")]
    folder = shlex.quote(dag.string("Iwd"))
    return f"(cd {folder} && condor_submit_dag -update_submit {shlex.join(words)})"


class Dag:
    def __init__(self, schedd: Schedd, own: Crowd, stalled_after: int, may_read: bool) -> None:
        self.id = own.jobs[0].cluster
        self._schedd = schedd
        self._own = own
        self._stalled_after = stalled_after
        self._status = own.ad.integer("JobStatus")
        self._has_ended = self._status in (JobStatus.COMPLETED, JobStatus.REMOVED)
        self._absence = "Only its owner sees the nodes that have no job in the queue."
        self._graph = self._read_graph() if may_read else None
        self._nodes = self._graph.nodes if self._graph else []

    def headline(self) -> str:
        ad = self._own.ad
        state = JobStatus(self._status).name.lower()
        if self._status == JobStatus.COMPLETED:
            state = "done" if ad.integer("ExitCode", 1) == 0 else "over, and failed"
        counts: Counter[str] = Counter()
        for name, words in _COUNTED.items():
            # A DAGMan that was removed while held has left its last counts behind.
            is_stale = self._own.standing.place == "history" and name not in _FINAL_COUNTS
            counts["not finished" if is_stale else words] += ad.integer(f"DAG_Nodes{name}")
        parts = ", ".join(f"{number:,} {words}" for words, number in counts.items() if number)
        nodes = f" It has {count(counts.total(), 'node')}: {parts}." if parts else ""
        return f"DAG {self.id} is {state}.{nodes}"

    def gathered(self) -> list[Gathered]:
        """The jobs in the queue, those of failed nodes, and DAGMan's own if that is in trouble."""
        failed = [node.cluster for node in self._nodes if node.state == "failed" and node.cluster]
        crowds = self._schedd.census(Selection(clusters=failed), self._stalled_after, dag=self.id)
        # Anyone can claim to be a node, and the graph is its owner's to edit.
        crowds = [each for each in crowds if is_node_of(each.ad, self._own.ad)]
        names = {node.cluster: node.name for node in self._nodes}
        gathered = []
        for group, example in gather(self._schedd, self.id, crowds, self._stalled_after):
            finding = group.finding
            if is_dag(example.ad):
                inner = Remedy("That node is a DAG itself", f"kuntur why {example.jobs[0].cluster}")
                finding = finding._replace(remedies=[inner])
            nodes = dict.fromkeys(names[job.cluster] for job in group.jobs if job.cluster in names)
            if finding.state != "done":
                gathered.append(Gathered(Group(finding, group.jobs, None, list(nodes)), example))
        if self._status in (JobStatus.IDLE, JobStatus.HELD, JobStatus.SUSPENDED, JobStatus.REMOVED):
            [(group, own)] = gather(
                self._schedd, self._own.jobs[0], [self._own], self._stalled_after
            )
            finding = group.finding._replace(cause="dagman", variant=group.finding.name)
            if self._has_ended:
                finding = finding._replace(remedies=[self._going_on()])
            gathered.append(Gathered(group._replace(finding=finding), own))
        return gathered

    def groups(self) -> Iterator[Group]:
        by_state: defaultdict[str, list[GraphNode]] = defaultdict(list)
        for node in self._nodes:
            by_state["ready" if node.state == "idle" and not node.cluster else node.state].append(
                node
            )
        if failed := by_state["failed"]:
            yield self._failed(failed, by_state["futile"])
        elif self._status == JobStatus.COMPLETED and self._own.ad.integer("ExitCode", 1):
            summary = "DAGMan stopped before the DAG was done."
            finding = Finding("failed", "dagman", summary, (), [self._log(), self._going_on()])
            yield Group(finding, self._own.jobs)
        if self._graph is None and self._status != JobStatus.IDLE:
            yield Group(Finding("done" if self._has_ended else "idle", "unseen", self._absence), [])
        if self._has_ended:
            return
        if waiting := by_state["waiting"]:
            yield self._waiting(waiting)
        if ready := by_state["ready"]:
            reasons = [
                f"{node.name}: {clipped(node.problem, _LONGEST_PROBLEM)}"
                for node in ready
                if node.problem
            ]
            summary = "Ready, and not submitted yet."
            yield _group("idle", "ready", summary, reasons, [self._log()] if reasons else [], ready)
        if scripts := by_state["script"]:
            summary = "Running a PRE or POST script, or waiting for its turn to."
            yield _group("running", "script", summary, [], [], scripts)

    def _failed(self, failed: "list[GraphNode]", futile: "list[GraphNode]") -> Group:
        details = [
            f"{node.name}: {clipped(node.problem, _LONGEST_PROBLEM)}"
            for node in failed[:_MOST_TOLD]
        ]
        if futile:
            details.append(f"So {some(node.name for node in futile)} will not run.")
        if not self._has_ended:
            details.append("The DAG goes on with its other nodes, and can then be submitted again.")
        remedies = [self._going_on()] if self._has_ended else []
        finding = Finding("failed", "nodes", "These nodes failed for good.", details, remedies)
        return Group(finding, [], None, [node.name for node in failed])

    def _waiting(self, waiting: "list[GraphNode]") -> Group:
        """The nodes that are next are told of: those with a parent under way."""
        assert self._graph is not None
        nodes, children = self._nodes, self._graph.children
        awaited: defaultdict[int, list[GraphNode]] = defaultdict(list)
        for index, parent in enumerate(nodes):
            if parent.state not in ("done", "waiting", "futile"):
                below = (
                    children[c][:_MOST_TOLD] if c >= len(nodes) else [c] for c in children[index]
                )
                for child in (each for some_ in below for each in some_ if each < len(nodes)):
                    awaited[child].append(parent)
        details = [
            f"{nodes[child].name} waits for its parent {some(map(_described, parents))}."
            for child, parents in awaited.items()
            if nodes[child].state == "waiting"
        ]
        return _group(
            "idle", "parents", "Waiting for parent nodes to finish.", details, [], waiting
        )

    def _going_on(self) -> Remedy:
        return Remedy("Once that is mended, to go on where it stopped", resubmission(self._own.ad))

    def _log(self) -> Remedy:
        log = self._own.ad.string("UserLog").removesuffix(".log") + ".out"
        return Remedy("To see DAGMan's own account", f"tail -n 30 {shlex.quote(log)}")

    def _read_graph(self) -> "Graph | None":
        from ...scheduler.dagman.graph_file import read_graph  # which only a DAG is worth loading

        try:
            _, data = self._schedd.kept_file(self._own.jobs[0], "graph", 0, _GRAPH_BYTES)
            graph = read_graph(data) if data else None
        except KunturError as error:
            self._absence = f"Its nodes are not known: {error}"
            return None
        self._absence = "DAGMan has not reported on its nodes."
        if graph and graph.dag > self.id:
            self._absence = f"It has been submitted again since, as DAG {graph.dag}."
        return graph if graph and graph.dag == self.id else None


def _described(node: "GraphNode") -> str:
    state = "running a script" if node.state == "script" else node.state
    return (
        f"{node.name} ({state}, cluster {node.cluster})"
        if node.cluster
        else f"{node.name} ({state})"
    )


def _group(
    state: State,
    cause: str,
    summary: str,
    details: list[str],
    remedies: list[Remedy],
    nodes: "list[GraphNode]",
) -> Group:
    finding = Finding(state, cause, summary, details[:_MOST_TOLD], remedies)
    return Group(finding, [], None, [node.name for node in nodes])
