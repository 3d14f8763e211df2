"""The text of a DAG's progress table, and of its rescue, status, DOT, metrics and graph files."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from ...shared.classad import literal
from ...shared.job.dag_graph import FORMAT_VERSION, Graph, GraphNode, NodeState
from ...shared.job.status import JobStatus
from ...shared.version import HTCONDOR_VERSION
from .graph import DagNode, NodeType
from .node_jobs import NodeJobs
from .states import DagStatus, NodeStatus
from .workflow import Workflow

# Heading, width, and the name in the job's ad and in the status file.
_COLUMNS = {
    NodeStatus.DONE: ("Done", 5, "Done", "Done"),
    NodeStatus.PRERUN: ("Pre", 8, "Prerun", "Pre"),
    NodeStatus.SUBMITTED: ("Queued", 9, "Queued", "Queued"),
    NodeStatus.POSTRUN: ("Post", 8, "Postrun", "Post"),
    NodeStatus.READY: ("Ready", 8, "Ready", "Ready"),
    NodeStatus.NOT_READY: ("Un-Ready", 11, "Unready", "Unready"),
    NodeStatus.ERROR: ("Failed", 9, "Failed", "Failed"),
    NodeStatus.FUTILE: ("Futile", 9, "Futile", "Futile"),
}
_DOT_STYLES = {
    NodeStatus.PRERUN: ("ellipse", "Pre", " style=dotted"),
    NodeStatus.SUBMITTED: ("ellipse", "R", " peripheries=2"),
    NodeStatus.POSTRUN: ("ellipse", "Post", " style=dotted"),
    NodeStatus.DONE: ("ellipse", "Done", " style=bold"),
    NodeStatus.ERROR: ("box", "E", ""),
}
_GRAPH_STATES: dict[NodeStatus, NodeState] = {
    NodeStatus.NOT_READY: "waiting",
    NodeStatus.READY: "idle",
    NodeStatus.PRERUN: "script",
    NodeStatus.POSTRUN: "script",
    NodeStatus.DONE: "done",
    NodeStatus.ERROR: "failed",
    NodeStatus.FUTILE: "futile",
}


def progress_table(workflow: Workflow, jobs: NodeJobs) -> Iterator[str]:
    columns = _COLUMNS.items()
    yield f"DAG status: {workflow.status.value} (DAG_STATUS_{workflow.status.name})"
    yield f"Of {workflow.counts.total()} nodes total:"
    yield "".join(heading.rjust(width) for _, (heading, width, *_) in columns)
    yield "".join("===".rjust(width) for _, (_, width, *_) in columns)
    yield "".join(f"{workflow.counts[status]:{width}}" for status, (_, width, *_) in columns)
    yield f"{jobs.counts[JobStatus.HELD]} job proc(s) currently held"


def job_attributes(workflow: Workflow, jobs: NodeJobs) -> dict[str, int]:
    overall = DagStatus.HALTED if workflow.halted and not workflow.stopped else workflow.status
    return {
        **{f"DAG_Nodes{names[2]}": workflow.counts[status] for status, names in _COLUMNS.items()},
        "DAG_NodesTotal": workflow.counts.total(),
        "DAG_Status": overall.value,
        "DAG_JobsSubmitted": jobs.counts.total(),
        "DAG_JobsIdle": jobs.counts[JobStatus.IDLE],
        "DAG_JobsHeld": jobs.counts[JobStatus.HELD],
        "DAG_JobsRunning": jobs.counts[JobStatus.RUNNING],
        "DAG_JobsCompleted": jobs.counts[JobStatus.COMPLETED],
    }


def failures(workflow: Workflow) -> Iterator[str]:
    failed = _nodes_in(workflow, NodeStatus.ERROR)
    if failed:
        yield "ERROR: the following job(s) failed:"
    for node in failed:
        progress = workflow.progress[node]
        yield "---------------------- Job ----------------------"
        yield f"      Node Name: {node.name}"
        yield "    Node Status: STATUS_ERROR"
        yield f"          Error: {progress.problem}"
        yield f"Job Submit File: {node.file or node.location}"
        if progress.cluster:
            yield f" HTCondor Job ID: ({progress.cluster}.0.0)"
    if failed:
        yield "---------------------------------------\t<END>"


def rescue_file(workflow: Workflow, title: str, now: float) -> Iterator[str]:
    """The lines of a rescue file, or of a save file, which differs only in its `title`."""
    failed = _nodes_in(workflow, NodeStatus.ERROR)
    # A weak child may have finished without its parent's results, so it runs again too.
    stale = _descendants(failed)
    finished = _nodes_in(workflow, NodeStatus.DONE)
    done = [node for node in finished if node.is_ordinary and node not in stale]
    yield title
    yield f"# Created {time.strftime('%m/%d/%Y %H:%M:%S', time.gmtime(now))} UTC"
    yield "# Rescue DAG version: 2.0.1 (partial)\n#"
    yield f"# Total number of Nodes: {workflow.counts.total()}"
    yield f"# Nodes premarked DONE: {len(done)}"
    yield f"# Nodes that failed: {len(failed)}"
    yield f"#   {''.join(f'{node.name},' for node in failed)}<ENDLIST>\n"
    yield from (f"DONE {node.name}" for node in done)


def status_file(
    workflow: Workflow, jobs: NodeJobs, dags: Sequence[str], now: float, next_update: float | None
) -> Iterator[str]:
    """The lines of the node status file. `next_update` is None once the DAG has ended."""
    if next_update:
        state, remark = NodeStatus.SUBMITTED, ""
    elif workflow.exit_code:
        remarks = {DagStatus.ABORT: "aborted", DagStatus.RM: "removed"}
        state, remark = NodeStatus.ERROR, remarks.get(workflow.status, "failed")
    else:
        state, remark = NodeStatus.DONE, "success"
    yield '[\n  Type = "DagStatus";\n  DagFiles = {'
    yield ",\n".join(f"    {literal(dag)}" for dag in dags)
    yield f"  }};\n  Timestamp = {_timestamp(now)}"
    yield f'  DagStatus = {state.value}; /* "STATUS_{state.name} ({remark})" */'
    yield f"  NodesTotal = {workflow.counts.total()};"
    yield from (f"  Nodes{names[3]} = {workflow.counts[p]};" for p, names in _COLUMNS.items())
    yield f"  JobProcsHeld = {jobs.counts[JobStatus.HELD]};"
    yield f"  JobProcsIdle = {jobs.idle}; /* includes held */\n]"
    for node, progress in workflow.progress.items():
        cluster = jobs.clusters.get(progress.cluster)
        live = list(cluster.live.values()) if cluster else []
        details = progress.problem if progress.status is NodeStatus.ERROR else ""
        if live:
            details = "not_idle" if JobStatus.RUNNING in live else "idle"
        yield f'[\n  Type = "NodeStatus";\n  Node = {literal(node.name)};'
        yield f'  NodeStatus = {progress.status.value}; /* "STATUS_{progress.status.name}" */'
        yield f"  StatusDetails = {literal(details)};\n  RetryCount = {progress.retries};"
        yield f"  JobProcsQueued = {len(live)};\n  JobProcsHeld = {live.count(JobStatus.HELD)};\n]"
    yield f'[\n  Type = "StatusEnd";\n  EndTime = {_timestamp(now)}'
    yield f"  NextUpdate = {_timestamp(next_update or 0)}\n]"


def dot_file(workflow: Workflow, header: str, now: float) -> Iterator[str]:
    yield f'digraph DAG {{\n    label="DAGMan Job status at {time.ctime(now)}";\n{header}'
    for node, progress in workflow.progress.items():
        shape, mark, style = _DOT_STYLES.get(progress.status, ("ellipse", "I", ""))
        label = _dot_text(f"{node.name} ({mark})")
        yield f"    {_dot_text(node.name)} [shape={shape} label={label}{style}];"
    yield from (f"    {_dot_text(each.name)} [shape=point];" for each in workflow.dag.join_nodes)
    yield ""
    for parent in workflow.dag.vertices():
        for child in parent.children:
            style = " [style=dashed]" if parent.is_weak_parent_of(child) else ""
            yield f"    {_dot_text(parent.name)} -> {_dot_text(child.name)}{style};"
    yield "}"


def metrics(
    workflow: Workflow, version: int, ids: dict[str, object], began: float, now: float
) -> str:
    """The metrics file. Version 1 calls nodes jobs, and counts neither SERVICE nodes nor jobs."""
    values = {
        "client": "condor_dagman",
        "version": HTCONDOR_VERSION,
        "type": "metrics",
        **({"metrics_version": version} if version > 1 else {}),
        "start_time": round(began, 3),
        "end_time": round(now, 3),
        "duration": round(now - began, 3),
        "exitcode": workflow.exit_code,
        **ids,
    }
    noun = "nodes" if version > 1 else "jobs"
    groups = {noun: [NodeType.JOB, NodeType.FINAL], f"dag_{noun}": [NodeType.SUBDAG]}
    if version > 1:
        values |= {"has_final_node": bool(workflow.dag.final), "provisioner_nodes": 0}
        groups["service_nodes"] = [NodeType.SERVICE]
    totals = Counter[NodeStatus]()
    for name, kinds in groups.items():
        counts = Counter(
            each.status for node, each in workflow.progress.items() if node.kind in kinds
        )
        values[name] = counts.total()
        values[f"{name}_failed"] = counts[NodeStatus.ERROR]
        values[f"{name}_succeeded"] = counts[NodeStatus.DONE]
        totals += counts
    values[f"total_{noun}"] = totals.total()
    values[f"total_{noun}_run"] = totals[NodeStatus.DONE] + totals[NodeStatus.ERROR]
    if version > 1:
        submitted = sum(each.jobs_submitted for each in workflow.progress.values())
        succeeded = sum(each.jobs_succeeded for each in workflow.progress.values())
        values["jobs_submitted"], values["jobs_succeeded"] = submitted, succeeded
        values["jobs_failed"] = max(submitted - succeeded, 0)  # an older journal lacks the counts
    values["DagStatus"] = workflow.status.value
    return json.dumps(values, indent=4, separators=(",", ":"))


def _nodes_in(workflow: Workflow, status: NodeStatus) -> list[DagNode]:
    counted = (item for item in workflow.progress.items() if item[0].kind is not NodeType.SERVICE)
    return [node for node, progress in counted if progress.status is status]


def _descendants(nodes: Sequence[DagNode]) -> set[DagNode]:
    """The nodes that waited for these. One that was marked DONE waited for nothing."""
    found, parents = set[DagNode](), list(nodes)
    while parents:
        for child in parents.pop().children:
            if not child.done and child not in found:
                found.add(child)
                parents.append(child)
    return found


def _timestamp(seconds: float) -> str:
    return f'{int(seconds)}; /* "{time.ctime(seconds) if seconds else "none"}" */'


def _dot_text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def graph_file(workflow: Workflow, jobs: NodeJobs, dag_id: int) -> str:
    """NAME.dag.graph, from which the web pages and `kuntur why` show a DAG."""
    dag = workflow.dag
    index = {vertex: number for number, vertex in enumerate(dag.vertices())}
    children = [[index[child] for child in vertex.children] for vertex in index]
    nodes = [_graph_node(workflow, jobs, node) for node in dag.nodes.values()]
    weak = [(index[each], index[child]) for each in index for child in each.weak_children or ()]
    return json.dumps(Graph(FORMAT_VERSION, dag_id, nodes, children, weak), separators=(",", ":"))


def _graph_node(workflow: Workflow, jobs: NodeJobs, node: DagNode) -> GraphNode:
    progress = workflow.progress[node]
    state = _GRAPH_STATES.get(progress.status, "idle")
    if progress.status is NodeStatus.SUBMITTED and (cluster := jobs.clusters.get(progress.cluster)):
        live = set(cluster.live.values())
        if JobStatus.HELD in live:
            state = "held"
        elif JobStatus.RUNNING in live:
            state = "running"
    problem = progress.problem if state == "failed" else ""
    if progress.status is NodeStatus.READY:
        problem = workflow.why_not_submitted(node, jobs.idle)
    return GraphNode(node.name, state, progress.cluster, progress.retries, problem)
