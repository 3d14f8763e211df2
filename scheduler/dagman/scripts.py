"""Runs nodes' PRE, POST and HOLD scripts."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from .graph import DagNode, NodeScript, ScriptType
from .states import REMOVED, NodeStatus
from .workflow import Workflow

_CANNOT_RUN = 127
_TAIL_BYTES = 300


class ScriptEnded(NamedTuple):
    """The message that tells the manager how a script ended."""

    node: DagNode
    kind: ScriptType
    code: int  # negative for a signal
    problem: str = ""  # why it did not start, or the last line of its stderr if it failed


class ScriptRunner:
    """Starts scripts, and waits for each in a thread of its own."""

    def __init__(
        self, workflow: Workflow, dag_id: int, report: Callable[[ScriptEnded], None]
    ) -> None:
        """`report` is called from those threads."""
        self._workflow = workflow
        self._dag_id = dag_id
        self._report = report
        self._running: dict[subprocess.Popen[bytes], DagNode] = {}

    def start(self, node: DagNode, kind: ScriptType) -> None:
        script = node.script(kind)
        if script is None:  # the DAG file lost it while DAGMan was down
            self._report(ScriptEnded(node, kind, 0))
            return
        macros = self._macros(node, kind)
        arguments = [str(macros.get(word.upper(), word)) for word in script.words[1:]]
        try:
            with ExitStack() as stack:
                errors = stack.enter_context(tempfile.TemporaryFile())
                process = _spawn(script, arguments, node.directory, errors)
                stack.pop_all()
        except OSError as error:
            problem = f"cannot run {error.filename}: {error.strerror}"
            self._report(ScriptEnded(node, kind, _CANNOT_RUN, problem))
            return
        if kind != "HOLD":  # which may outlast its node
            self._running[process] = node
        awaited = process, node, kind, errors
        threading.Thread(target=self._await, args=awaited, daemon=True).start()

    def kill_abandoned(self) -> None:
        for process, node in self._running.copy().items():
            if not self._workflow.is_active(node):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _await(
        self, process: subprocess.Popen[bytes], node: DagNode, kind: ScriptType, errors: IO[bytes]
    ) -> None:
        code = process.wait()
        self._running.pop(process, None)
        with errors:
            problem = _last_line(errors) if code else ""
        self._report(ScriptEnded(node, kind, code, problem))

    def _macros(self, node: DagNode, kind: ScriptType) -> dict[str, object]:
        workflow, counts = self._workflow, self._workflow.counts
        progress = workflow.progress[node]
        macros: dict[str, object] = {
            "$JOB": node.name,
            "$NODE": node.name,
            "$RETRY": progress.retries,
            "$MAX_RETRIES": node.retries,
            "$DAGID": self._dag_id,
            "$DAG_STATUS": workflow.status.value,
            "$NODE_COUNT": counts.total(),
            "$QUEUED_COUNT": counts[NodeStatus.SUBMITTED],
            "$DONE_COUNT": counts[NodeStatus.DONE],
            "$FAILED_COUNT": counts[NodeStatus.ERROR],
            "$FUTILE_COUNT": counts[NodeStatus.FUTILE],
        }
        if kind != "PRE":
            cluster = progress.cluster or -1
            macros["$JOBID"] = f"{cluster}.{progress.jobs - 1}"
            macros["$CLUSTERID"] = cluster
            macros["$JOB_COUNT"] = progress.jobs
        if kind == "POST":
            macros["$RETURN"] = progress.job_return
            macros["$PRE_SCRIPT_RETURN"] = progress.pre_return
            macros["$SUCCESS"] = progress.job_return == 0
            exits = dict(progress.exits)
            macros["$JOB_ABORT_COUNT"] = exits.pop(str(REMOVED), 0)
            macros["$EXIT_CODES"] = ",".join(exits)
            macros["$EXIT_CODE_COUNTS"] = ",".join(f"{code}:{n}" for code, n in exits.items())
        return macros


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    return "".join(file.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()[-1:])


def _spawn(
    script: NodeScript, arguments: list[str], directory: str, errors: IO[bytes]
) -> subprocess.Popen[bytes]:
    """Start a script. `errors` takes its stderr, unless the script's DEBUG file does."""
    with ExitStack() as stack:
        debug = subprocess.DEVNULL
        if script.debug_file:
            debug = stack.enter_context(
                open(os.path.join(directory, script.debug_file), "ab")
            ).fileno()
        return subprocess.Popen(
            [os.path.abspath(os.path.join(directory, script.words[0])), *arguments],
            cwd=directory or None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if script.debug_streams == "STDERR" else debug,
            stderr=debug if script.debug_file and script.debug_streams != "STDOUT" else errors,
            process_group=0,
        )
