"""Explains a DAG: its nodes' jobs by cause, and the nodes that have no job."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...classad import ClassAd
from ...config.detected import named_host
from ...errors import KunturError
from ...job.launch import command_line
from ...job.status import JobStatus
from ...protocol.client.diagnosis import SimilarJobs
from .. import Schedd, Selection
from ..job_ads import is_dag
from ..text import join_names, plural, truncate
from .explanation import Diagnosis, JobGroup, State, Suggestion
from .grouping import DiagnosedGroup, diagnose_groups

if TYPE_CHECKING:
    from ...job.dag_graph import Graph, GraphNode


_GRAPH_BYTES = 2**28
_HALTED = 6  # as a DAG_Status
_MAX_LISTED = 5
_MAX_PROBLEM_LENGTH = 1000  # the cause comes last, after the paths of files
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


def is_node_of(job: ClassAd, dag: ClassAd) -> bool:
    is_same_user = job.string("Owner") == dag.string("Owner")
    return is_same_user and job.integer("DAGManJobId") == dag.integer("ClusterId")


def resubmit_command(dag: ClassAd) -> str:
    """The command with which a DAG goes on from its rescue file."""
    words = []
    arguments = iter(command_line(dag)[1:])
    for word in arguments:
        if word.lower() in ("-load_save", "-dorescuefrom"):  # which go back to an earlier point
            next(arguments, None)
        elif word.lower() not in ("-dag", "-force"):
            words.append(word)
    folder = shlex.quote(_as_seen_here(dag.string("Iwd")))
    return f"(cd {folder} && condor_submit_dag -update_submit {shlex.join(words)})"


def _as_seen_here(path: str) -> str:
    if not named_host():
        return path
    from ..dag_folder.record import path_here

    return path_here(path)


class DagExplainer:
    """Explains one DAG, from DAGMan's ad, its graph file and its nodes' jobs."""

    def __init__(
        self, schedd: Schedd, own: SimilarJobs, stalled_after: int, may_read: bool
    ) -> None:
        self.id = own.jobs[0].cluster
        self._schedd = schedd
        self._own = own
        self._stalled_after = stalled_after
        self._status = own.ad.integer("JobStatus")
        self._has_ended = self._status in (JobStatus.COMPLETED, JobStatus.REMOVED)
        self._why_no_graph = "Only its owner, on its submit host, sees the nodes that have no job."
        self._graph = self._read_graph() if may_read else None
        self._nodes = self._graph.nodes if self._graph else []

    def headline(self) -> str:
        ad = self._own.ad
        state = JobStatus(self._status).name.lower()
        if self._status == JobStatus.COMPLETED:
            state = "done" if ad.integer("ExitCode", 1) == 0 else "over, and failed"
        elif self._status == JobStatus.RUNNING and ad.integer("DAG_Status") == _HALTED:
            state = "halted, and starts no more nodes until `htcondor dag resume`"
        counts: Counter[str] = Counter()
        for name, words in _COUNTED.items():
            # A DAGMan that was removed while held has left its last counts behind.
            is_stale = self._own.status.place == "history" and name not in _FINAL_COUNTS
            counts["not finished" if is_stale else words] += ad.integer(f"DAG_Nodes{name}")
        parts = ", ".join(f"{number:,} {words}" for words, number in counts.items() if number)
        nodes = f" It has {plural(counts.total(), 'node')}: {parts}." if parts else ""
        return f"DAG {self.id} is {state}.{nodes}"

    def diagnosed(self) -> list[DiagnosedGroup]:
        """The jobs in the queue, those of failed nodes, and DAGMan's own if that is in trouble."""
        failed = [node.cluster for node in self._nodes if node.state == "failed" and node.cluster]
        classes = self._schedd.classify(
            Selection(clusters=failed), self._stalled_after, dag=self.id
        )
        # Anyone can claim to be a node, and the graph is its owner's to edit.
        classes = [each for each in classes if is_node_of(each.ad, self._own.ad)]
        names = {node.cluster: node.name for node in self._nodes}
        diagnosed = []
        for group, example in diagnose_groups(self._schedd, self.id, classes, self._stalled_after):
            diagnosis = group.diagnosis
            if is_dag(example.ad):
                inner = f"kuntur why {example.jobs[0].cluster}"
                diagnosis = diagnosis.suggesting("That node is a DAG itself", inner)
            nodes = dict.fromkeys(names[job.cluster] for job in group.jobs if job.cluster in names)
            if diagnosis.state != "done":
                diagnosed.append(
                    DiagnosedGroup(JobGroup(diagnosis, group.jobs, None, list(nodes)), example)
                )
        if self._status in (JobStatus.IDLE, JobStatus.HELD, JobStatus.SUSPENDED, JobStatus.REMOVED):
            [(group, own)] = diagnose_groups(
                self._schedd, self._own.jobs[0], [self._own], self._stalled_after
            )
            diagnosis = group.diagnosis._replace(cause="dagman", variant=group.diagnosis.name)
            if self._has_ended:
                diagnosis = diagnosis._replace(suggestions=[self._resubmit_suggestion()])
            diagnosed.append(DiagnosedGroup(group._replace(diagnosis=diagnosis), own))
        return diagnosed

    def groups(self) -> Iterator[JobGroup]:
        """The groups of nodes that have no job in the queue, and DAGMan's own failure."""
        by_state: defaultdict[str, list[GraphNode]] = defaultdict(list)
        for node in self._nodes:
            state = "ready" if node.state == "idle" and not node.cluster else node.state
            by_state[state].append(node)
        if failed := by_state["failed"]:
            yield self._failed(failed, by_state["futile"])
        elif self._status == JobStatus.COMPLETED and self._own.ad.integer("ExitCode", 1):
            summary = "DAGMan stopped before the DAG was done."
            diagnosis = Diagnosis(
                "failed",
                "dagman",
                summary,
                (),
                [self._log_suggestion(), self._resubmit_suggestion()],
            )
            yield JobGroup(diagnosis, self._own.jobs)
        if self._graph is None and self._status != JobStatus.IDLE:
            yield JobGroup(
                Diagnosis("done" if self._has_ended else "idle", "unseen", self._why_no_graph), []
            )
        if self._has_ended:
            return
        if waiting := by_state["waiting"]:
            yield self._waiting(waiting)
        if ready := by_state["ready"]:
            reasons = [_problem(node) for node in ready if node.problem]
            summary = "Ready, and not submitted yet."
            yield _group(
                "idle",
                "ready",
                summary,
                reasons,
                [self._log_suggestion()] if reasons else [],
                ready,
            )
        if scripts := by_state["script"]:
            summary = "Running a PRE or POST script, or waiting for its turn to."
            yield _group("running", "script", summary, [], [], scripts)

    def _failed(self, failed: "list[GraphNode]", futile: "list[GraphNode]") -> JobGroup:
        details = [_problem(node) for node in failed[:_MAX_LISTED]]
        if futile:
            details.append(f"So {join_names(node.name for node in futile)} will not run.")
        if not self._has_ended:
            details.append("The DAG goes on with its other nodes, and can then be submitted again.")
        suggestions = [self._resubmit_suggestion()] if self._has_ended else []
        diagnosis = Diagnosis(
            "failed", "nodes", "These nodes failed for good.", details, suggestions
        )
        return JobGroup(diagnosis, [], None, [node.name for node in failed])

    def _waiting(self, waiting: "list[GraphNode]") -> JobGroup:
        """The group of waiting nodes. Its details name those that have a parent under way."""
        assert self._graph is not None
        nodes, children = self._nodes, self._graph.children
        awaited: defaultdict[int, list[GraphNode]] = defaultdict(list)
        for index, parent in enumerate(nodes):
            if parent.state not in ("done", "failed", "waiting", "futile"):
                below = (
                    children[c][:_MAX_LISTED] if c >= len(nodes) else [c] for c in children[index]
                )
                for child in (each for listed in below for each in listed if each < len(nodes)):
                    awaited[child].append(parent)
        details = [
            f"{nodes[child].name} waits for its parent {join_names(map(_described, parents))}."
            for child, parents in awaited.items()
            if nodes[child].state == "waiting"
        ]
        return _group(
            "idle", "parents", "Waiting for parent nodes to finish.", details, [], waiting
        )

    def _resubmit_suggestion(self) -> Suggestion:
        return Suggestion(
            "Once that is fixed, to go on where it stopped", resubmit_command(self._own.ad)
        )

    def _log_suggestion(self) -> Suggestion:
        log = _as_seen_here(self._own.ad.string("UserLog").removesuffix(".log") + ".out")
        return Suggestion("To see DAGMan's own account", f"tail -n 30 {shlex.quote(log)}")

    def _read_graph(self) -> "Graph | None":
        from ...job.dag_graph import read_graph  # which only a DAG is worth loading

        try:
            _, data = self._schedd.read_file(self._own.jobs[0], "graph", 0, _GRAPH_BYTES)
            graph = read_graph(data) if data else None
        except KunturError as error:
            self._why_no_graph = f"Its nodes are not known: {error}"
            return None
        self._why_no_graph = "DAGMan has not reported on its nodes."
        if graph and graph.dag > self.id:
            self._why_no_graph = f"It has been submitted again since, as DAG {graph.dag}."
        return graph if graph and graph.dag == self.id else None


def _problem(node: "GraphNode") -> str:
    return f"{node.name}: {truncate(node.problem, _MAX_PROBLEM_LENGTH)}"


def _described(node: "GraphNode") -> str:
    state = "running a script" if node.state == "script" else node.state
    cluster = f", cluster {node.cluster}" if node.cluster else ""
    return f"{node.name} ({state}{cluster})"


def _group(
    state: State,
    cause: str,
    summary: str,
    details: list[str],
    suggestions: list[Suggestion],
    nodes: "list[GraphNode]",
) -> JobGroup:
    diagnosis = Diagnosis(state, cause, summary, details[:_MAX_LISTED], suggestions)
    return JobGroup(diagnosis, [], None, [node.name for node in nodes])
