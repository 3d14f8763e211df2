"""What a DAG tells people and their tools, in HTCondor's layouts."""

import json
import time
from collections.abc import Iterator, Sequence

from ...shared.classad import literal
from ...shared.job.status import JobStatus
from ...shared.version import HTCONDOR_VERSION
from .graph import Kind, Node
from .jobs import Jobs
from .states import DagStatus, Phase
from .workflow import Workflow

# Heading, width, and the name in the job's ad and in the status file.
_COLUMNS = {
    Phase.DONE: ("Done", 5, "Done", "Done"),
    Phase.PRERUN: ("Pre", 8, "Prerun", "Pre"),
    Phase.SUBMITTED: ("Queued", 9, "Queued", "Queued"),
    Phase.POSTRUN: ("Post", 8, "Postrun", "Post"),
    Phase.READY: ("Ready", 8, "Ready", "Ready"),
    Phase.NOT_READY: ("Un-Ready", 11, "Unready", "Unready"),
    Phase.ERROR: ("Failed", 9, "Failed", "Failed"),
    Phase.FUTILE: ("Futile", 9, "Futile", "Futile"),
}
_DOT_STYLES = {
    Phase.PRERUN: ("ellipse", "Pre", " style=dotted"),
    Phase.SUBMITTED: ("ellipse", "R", " peripheries=2"),
    Phase.POSTRUN: ("ellipse", "Post", " style=dotted"),
    Phase.DONE: ("ellipse", "Done", " style=bold"),
    Phase.ERROR: ("box", "E", ""),
}


def progress_table(workflow: Workflow, jobs: Jobs) -> Iterator[str]:
    columns = _COLUMNS.items()
    yield f"DAG status: {workflow.status.value} (DAG_STATUS_{workflow.status.name})"
    yield f"Of {workflow.counts.total()} nodes total:"
    yield "".join(heading.rjust(width) for _, (heading, width, *_) in columns)
    yield "".join("===".rjust(width) for _, (_, width, *_) in columns)
    yield "".join(f"{workflow.counts[phase]:{width}}" for phase, (_, width, *_) in columns)
    yield f"{jobs.counts[JobStatus.HELD]} job proc(s) currently held"


def job_attributes(workflow: Workflow, jobs: Jobs) -> dict[str, int]:
    return {
        **{f"DAG_Nodes{names[2]}": workflow.counts[phase] for phase, names in _COLUMNS.items()},
        "DAG_NodesTotal": workflow.counts.total(),
        "DAG_Status": workflow.status.value,
        "DAG_JobsSubmitted": jobs.counts.total(),
        "DAG_JobsIdle": jobs.counts[JobStatus.IDLE],
        "DAG_JobsHeld": jobs.counts[JobStatus.HELD],
        "DAG_JobsRunning": jobs.counts[JobStatus.RUNNING],
        "DAG_JobsCompleted": jobs.counts[JobStatus.COMPLETED],
    }


def failures(workflow: Workflow) -> Iterator[str]:
    failed = _nodes_in(workflow, Phase.ERROR)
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


def rescue_file(workflow: Workflow, dags: Sequence[str], now: float) -> Iterator[str]:
    done = [node for node in _nodes_in(workflow, Phase.DONE) if node.is_ordinary]
    failed = _nodes_in(workflow, Phase.ERROR)
    yield "# Rescue DAG file, created after running"
    yield f"#   the {', '.join(dags)} DAG file"
    yield f"# Created {time.strftime('%m/%d/%Y %H:%M:%S', time.gmtime(now))} UTC"
    yield "# Rescue DAG version: 2.0.1 (partial)\n#"
    yield f"# Total number of Nodes: {workflow.counts.total()}"
    yield f"# Nodes premarked DONE: {len(done)}"
    yield f"# Nodes that failed: {len(failed)}"
    yield f"#   {''.join(f'{node.name},' for node in failed)}<ENDLIST>\n"
    yield from (f"DONE {node.name}" for node in done)


def status_file(
    workflow: Workflow, jobs: Jobs, dags: Sequence[str], now: float, next_update: float | None
) -> Iterator[str]:
    """`next_update` is None once the DAG has ended."""
    state = Phase.SUBMITTED if next_update else Phase.ERROR if workflow.exit_code else Phase.DONE
    remark = {Phase.SUBMITTED: "", Phase.DONE: "success", Phase.ERROR: "failed"}[state]
    if state is Phase.ERROR and workflow.status in (DagStatus.ABORT, DagStatus.RM):
        remark = "aborted" if workflow.status is DagStatus.ABORT else "removed"
    yield '[\n  Type = "DagStatus";\n  DagFiles = {'
    yield ",\n".join(f"    {literal(dag)}" for dag in dags)
    yield f"  }};\n  Timestamp = {_moment(now)}"
    yield f'  DagStatus = {state.value}; /* "STATUS_{state.name} ({remark})" */'
    yield f"  NodesTotal = {workflow.counts.total()};"
    yield from (f"  Nodes{names[3]} = {workflow.counts[p]};" for p, names in _COLUMNS.items())
    yield f"  JobProcsHeld = {jobs.counts[JobStatus.HELD]};"
    yield f"  JobProcsIdle = {jobs.idle}; /* includes held */\n]"
    for node, progress in workflow.progress.items():
        cluster = jobs.clusters.get(progress.cluster)
        live = list(cluster.live.values()) if cluster else []
        details = progress.problem if progress.phase is Phase.ERROR else ""
        if live:
            details = "not_idle" if JobStatus.RUNNING in live else "idle"
        yield f'[\n  Type = "NodeStatus";\n  Node = {literal(node.name)};'
        yield f'  NodeStatus = {progress.phase.value}; /* "STATUS_{progress.phase.name}" */'
        yield f"  StatusDetails = {literal(details)};\n  RetryCount = {progress.retries};"
        yield f"  JobProcsQueued = {len(live)};\n  JobProcsHeld = {live.count(JobStatus.HELD)};\n]"
    yield f'[\n  Type = "StatusEnd";\n  EndTime = {_moment(now)}'
    yield f"  NextUpdate = {_moment(next_update or 0)}\n]"


def dot_file(workflow: Workflow, header: str, now: float) -> Iterator[str]:
    yield f'digraph DAG {{\n    label="DAGMan Job status at {time.ctime(now)}";\n{header}'
    for node, progress in workflow.progress.items():
        shape, mark, style = _DOT_STYLES.get(progress.phase, ("ellipse", "I", ""))
        label = _dot_text(f"{node.name} ({mark})")
        yield f"    {_dot_text(node.name)} [shape={shape} label={label}{style}];"
    yield from (f"    {_dot_text(each.name)} [shape=point];" for each in workflow.dag.junctions)
    yield ""
    for parent in workflow.dag.vertices():
        for child in parent.children:
            yield f"    {_dot_text(parent.name)} -> {_dot_text(child.name)};"
    yield "}"


def metrics(workflow: Workflow, ids: dict[str, object], began: float, now: float) -> str:
    values = {
        "client": "condor_dagman",
        "version": HTCONDOR_VERSION,
        "type": "metrics",
        "start_time": round(began, 3),
        "end_time": round(now, 3),
        "duration": round(now - began, 3),
        "exitcode": workflow.exit_code,
        **ids,
    }
    for name, kinds in (("jobs", (Kind.JOB, Kind.FINAL)), ("dag_jobs", (Kind.SUBDAG,))):
        phases = [each.phase for node, each in workflow.progress.items() if node.kind in kinds]
        values[name] = len(phases)
        values[f"{name}_failed"] = phases.count(Phase.ERROR)
        values[f"{name}_succeeded"] = phases.count(Phase.DONE)
    values["total_jobs"] = workflow.counts.total()
    values["total_jobs_run"] = workflow.counts[Phase.DONE] + workflow.counts[Phase.ERROR]
    values["DagStatus"] = workflow.status.value
    return json.dumps(values, indent=4, separators=(",", ":"))


def _nodes_in(workflow: Workflow, phase: Phase) -> list[Node]:
    counted = (item for item in workflow.progress.items() if item[0].kind is not Kind.SERVICE)
    return [node for node, progress in counted if progress.phase is phase]


def _moment(seconds: float) -> str:
    return f'{int(seconds)}; /* "{time.ctime(seconds) if seconds else "none"}" */'


def _dot_text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
