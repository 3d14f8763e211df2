"""Writes a DAG's log and report files, the large ones less often."""

import errno
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...shared.macros import MacroError, Source
from ...shared.system.atomic import write_atomically
from . import reports
from .graph import DagNode
from .node_jobs import NodeJobs
from .options import DagFiles, DagOptions
from .workflow import Workflow

# After writing a file, wait this many times as long as it took before writing it again.
_PAUSE_FACTOR = 10
_GRAPH_PAUSE_FACTOR = 5  # times longer still, since every DAG writes the graph file unasked


class DebugLog:
    """The .dagman.out file, to which lines are appended with a time stamp."""

    def __init__(self, path: str) -> None:
        self._path = path

    def write(self, *lines: str) -> None:
        if not lines:
            return
        stamp = time.strftime("%m/%d/%y %H:%M:%S")
        try:
            with open(self._path, "a", encoding="utf-8", errors="surrogateescape") as file:
                file.writelines(f"{stamp} {part}\n" for line in lines for part in line.split("\n"))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk must not stop the DAG
                raise

    @contextmanager
    def warning_if_unwritable(self, path: str) -> Iterator[None]:
        """Log a failure to write a report, which is no reason to stop the DAG."""
        try:
            yield
        except OSError as error:
            self.write(f"Warning: cannot write {path}: {error.strerror}")


def replace_file(path: str, lines: Iterable[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    write_atomically(Path(path), text.encode(errors="surrogateescape"))


class ReportWriter:
    """Keeps a running DAG's report files up to date."""

    def __init__(
        self, workflow: Workflow, jobs: NodeJobs, options: DagOptions, log: DebugLog, dag: int
    ) -> None:
        self._workflow = workflow
        self._jobs = jobs
        self._options = options
        self._log = log
        self._began = time.time()
        self._table: list[str] = []
        self._status_shown: object = None
        self._status_due = 0.0
        self._dot_shown: object = None
        self._dot_due = 0.0
        self._dot_numbers = itertools.count()
        self._dag_id = dag
        self._graph_shown: object = None
        self._graph_due = 0.0

    def begin(self) -> None:
        """Write a DOT file that is drawn only once, and so shows the DAG before anything runs."""
        if (dot := self._workflow.dag.dot) and not dot.update:
            self._write_dot(time.time())

    def update(self, *, last: bool = False) -> None:
        workflow, now = self._workflow, time.time()
        table = list(reports.progress_table(workflow, self._jobs))
        if table != self._table:
            self._table = table
            self._log.write(*table)
        state = reports.job_attributes(workflow, self._jobs)
        status, dot = workflow.dag.status_file, workflow.dag.dot
        changed = state != self._status_shown
        if status and (last or (now >= self._status_due and (changed or status.always))):
            due = None if last else now + status.seconds
            lines = reports.status_file(workflow, self._jobs, self._options.dags, now, due)
            self._write(status.path, lines)
            self._status_shown, self._status_due = (
                state,
                now + max(status.seconds, _pause_after(now)),
            )
        if dot and dot.update and table != self._dot_shown and (last or now >= self._dot_due):
            self._write_dot(now)
            self._dot_shown, self._dot_due = table, now + _pause_after(now)
        shape = state, workflow.halted, workflow.limits, workflow.submit_failures.total()
        if last or (shape != self._graph_shown and now >= self._graph_due):
            graph = reports.graph_file(workflow, self._jobs, self._dag_id)
            self._write(DagFiles(self._options).graph, [graph])
            self._graph_shown, self._graph_due = (
                shape,
                now + _GRAPH_PAUSE_FACTOR * _pause_after(now),
            )

    def write_rescue(self, number: int) -> None:
        self._log.write(*reports.failures(self._workflow))
        if number:
            path = DagFiles(self._options).rescue(number)
            self._log.write(f"Writing Rescue DAG to {path}...")
            dags = ", ".join(self._options.dags)
            title = f"# Rescue DAG file, created after running\n#   the {dags} DAG file"
            replace_file(path, reports.rescue_file(self._workflow, title, time.time()))

    def write_save_file(self, node: DagNode) -> None:
        path = DagFiles(self._options).save(node.save_file)
        self._log.write(f"Writing Save File to {path}...")
        title = f"# Save file written at Start Node {node.name}"
        with self._log.warning_if_unwritable(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if os.path.isfile(path):  # copied, so that a crash or a full disk leaves it in place
                write_atomically(Path(f"{path}.old"), Path(path).read_bytes())
            replace_file(path, reports.rescue_file(self._workflow, title, time.time()))

    def write_metrics(self, version: int, **ids: object) -> None:
        text = reports.metrics(self._workflow, version, ids, self._began, time.time())
        self._write(DagFiles(self._options).metrics, [text])

    def _write_dot(self, now: float) -> None:
        dot = self._workflow.dag.dot
        assert dot is not None
        header = ""
        try:
            header = Source.from_file(dot.header).text if dot.header else ""
        except MacroError as error:
            self._log.write(f"Warning: {error}")
        numbered = (f"{dot.path}.{number}" for number in self._dot_numbers)
        path = dot.path if dot.overwrite else next(itertools.filterfalse(os.path.exists, numbered))
        self._write(path, reports.dot_file(self._workflow, header, now))

    def _write(self, path: str, lines: Iterable[str]) -> None:
        with self._log.warning_if_unwritable(path):
            replace_file(path, lines)


def _pause_after(began: float) -> float:
    return _PAUSE_FACTOR * (time.time() - began)
