"""Writes a DAG's reports to its files, each no more often than it is worth."""

import errno
import itertools
import os
import time
from collections.abc import Iterable

from ...shared.macros import MacroError, Source
from . import reports
from .graph_file import GraphWriter
from .jobs import Jobs
from .options import DagFiles, DagOptions
from .workflow import Workflow

# Rewriting a large file takes at most about a tenth of the time.
_REST_PER_WORK = 10
_GRAPH_THRIFT = 5  # nobody asked for that file, so it gets less


class DebugLog:
    """The .dagman.out file."""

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
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a line is not worth the DAG
                raise


def replace_file(path: str, lines: Iterable[str]) -> None:
    """A reader sees the old file or the new, whole."""
    temporary = f"{path}.tmp"
    with open(temporary, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(f"{line}\n" for line in lines)
        file.flush()
        os.fsync(file)
    os.replace(temporary, path)


class Outputs:
    def __init__(
        self, workflow: Workflow, jobs: Jobs, options: DagOptions, log: DebugLog, dag: int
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
        self._graph = GraphWriter(workflow, jobs, dag)
        self._graph_shown: object = None
        self._graph_due = 0.0

    def begin(self) -> None:
        """A graph that is drawn only once shows the DAG before anything runs."""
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
            self._status_shown, self._status_due = state, now + max(status.seconds, _rest(now))
        if dot and dot.update and table != self._dot_shown and (last or now >= self._dot_due):
            self._write_dot(now)
            self._dot_shown, self._dot_due = table, now + _rest(now)
        shape = state, workflow.halted, workflow.limits, workflow.submit_failures.total()
        if last or (shape != self._graph_shown and now >= self._graph_due):
            self._write(DagFiles(self._options).graph, [self._graph.text()])
            self._graph_shown, self._graph_due = shape, now + _GRAPH_THRIFT * _rest(now)

    def write_rescue(self, number: int) -> None:
        self._log.write(*reports.failures(self._workflow))
        if number:
            path = DagFiles(self._options).rescue(number)
            self._log.write(f"Writing Rescue DAG to {path}...")
            replace_file(path, reports.rescue_file(self._workflow, self._options.dags, time.time()))

    def write_metrics(self, **ids: object) -> None:
        text = reports.metrics(self._workflow, ids, self._began, time.time())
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
        """A report that cannot be written is no reason to stop the work."""
        try:
            replace_file(path, lines)
        except OSError as error:
            self._log.write(f"Warning: cannot write {path}: {error.strerror}")


def _rest(began: float) -> float:
    return _REST_PER_WORK * (time.time() - began)
