"""The loop of `condor_dagman`: it sleeps until a job or a script has news, and acts on it."""

import os
import queue
import signal
import threading
import time
from contextlib import suppress
from typing import Literal

from ...shared.client import NoPoolError, RefusedError, Schedd
from ...shared.config.settings import dagman as settings
from ...shared.eventlog.events import Event, EventType
from . import reports
from .jobs import Jobs
from .journal import Journal
from .node_queue import NodeQueue
from .options import DagFiles, DagOptions
from .outputs import DebugLog, Outputs
from .own_job import RETRY_SECONDS, OwnJob, persistently
from .scripts import ScriptEnded, Scripts
from .states import DagStatus, Stop, outcome
from .submitter import Submitter
from .workflow import Workflow

_REPORT_SECONDS = 0.5
_REFRESH_SECONDS = 5
_QUIET_SECONDS = 1
_REMOVAL = Stop(DagStatus.RM, 2)

_News = list[Event] | ScriptEnded | Literal["following", "signalled"]


class Manager:
    def __init__(
        self,
        workflow: Workflow,
        options: DagOptions,
        schedd: Schedd,
        own: OwnJob,
        journal: Journal,
        log: DebugLog,
    ) -> None:
        self._workflow = workflow
        self._schedd = schedd
        self._own = own
        self._journal = journal
        self._log = log
        self._halt_file = DagFiles(options).halt
        self._inbox: queue.SimpleQueue[_News] = queue.SimpleQueue()
        self._jobs = Jobs(workflow, own.id.cluster)
        submitter = Submitter(schedd, workflow, options, own.ad, workflow.notes.append)
        self._queue = NodeQueue(schedd, workflow, self._jobs, journal, submitter)
        self._scripts = Scripts(workflow, own.id.cluster, self._inbox.put)
        self._outputs = Outputs(workflow, self._jobs, options, log, own.id.cluster)
        self._was_signalled = False
        self._compare_at = self._report_at = self._refresh_at = 0.0

    def run(self) -> int:
        """Run the DAG to its end, and return DAGMan's exit code."""
        workflow, run = self._workflow, self._journal.run
        assert run is not None
        signal.signal(signal.SIGUSR1, self._on_removal)
        threading.Thread(target=self._follow, daemon=True).start()
        self._outputs.begin()
        self._work_until_settled()
        workflow.end_services()
        if workflow.dag.final and workflow.status is not DagStatus.OK:
            self._outputs.write_rescue(
                run.rescue_written
            )  # the FINAL node may take long, or read it
        if workflow.start_final():
            self._work_until_settled()
        persistently(self._queue.remove_unwanted)
        self._scripts.kill_abandoned()
        self._store()
        if workflow.exit_code:
            self._outputs.write_rescue(run.rescue_written)
        else:
            self._log.write("All jobs Completed!")
        self._outputs.update(last=True)
        self._outputs.write_metrics(
            dagman_id=str(self._own.id.cluster),
            parent_dagman_id=self._own.ad.text("DAGManJobId") or "",
            rescue_dag_number=run.rescue_read,
        )
        last = reports.job_attributes(workflow, self._jobs) | {"DAG_ExitCode": workflow.exit_code}
        persistently(lambda: self._own.publish(last))
        return workflow.exit_code

    def _work_until_settled(self) -> None:
        pause = 0.0
        while not self._workflow.is_settled:
            self._receive(pause)
            try:
                pause = self._act()
            except (NoPoolError, RefusedError) as error:
                if self._compare_at:
                    self._log.write(f"Waiting for the schedd: {error}")
                self._compare_at, pause = 0, RETRY_SECONDS
            self._store()

    def _receive(self, seconds: float) -> None:
        received: list[_News] = []
        with suppress(queue.Empty):
            received.append(self._inbox.get(timeout=seconds))
            received += [self._inbox.get() for _ in range(self._inbox.qsize())]
        events = [event for news in received if isinstance(news, list) for event in news]
        if any(event.type is EventType.JOB_ABORTED for event in events):
            # The removal of the whole DAG may reach its nodes first; they are not to be retried.
            with suppress(NoPoolError, RefusedError):
                self._own.refresh()
        self._heed_removal()
        for event in events:
            self._jobs.observe(event)
        for news in received:
            if isinstance(news, ScriptEnded):
                self._script_ended(news)
            elif news == "following":
                self._compare_at = 0

    def _act(self) -> float:
        """Start what can start, and say how long to wait for news."""
        workflow, now = self._workflow, time.monotonic()
        if now >= self._refresh_at:
            self._own.refresh()
            self._heed_removal()
            self._refresh_at = now + _REFRESH_SECONDS
            workflow.limits = self._own.limits(workflow.limits)
        if now >= self._compare_at:
            self._queue.compare()
            self._compare_at = now + self._schedd.config[settings.DAGMAN_CHECK_QUEUE_INTERVAL]
        self._heed_halt_file()
        due = workflow.tick(time.monotonic())
        self._store()
        self._scripts.kill_abandoned()
        self._queue.remove_unwanted()
        while script := workflow.next_script():
            workflow.notes.append(f"Running {script[1]} script of Node {script[0].name}...")
            self._scripts.start(*script)
        submitted = self._queue.submit_some()
        if now >= self._report_at:
            self._report()
            wake = now + _QUIET_SECONDS
        else:
            wake = self._report_at
        return 0 if submitted else max(0, min(wake, due or wake) - time.monotonic())

    def _report(self) -> None:
        self._store()
        self._outputs.update()
        self._own.publish(reports.job_attributes(self._workflow, self._jobs))
        self._report_at = time.monotonic() + _REPORT_SECONDS

    def _store(self) -> None:
        workflow = self._workflow
        self._journal.record(workflow.take_changes(), workflow.stopped)
        self._log.write(*workflow.notes)
        workflow.notes.clear()

    def _script_ended(self, news: ScriptEnded) -> None:
        result = f"failed with {outcome(news.code)}" if news.code else "completed successfully."
        if news.problem:
            result += f": {news.problem}"
        self._workflow.notes.append(f"{news.kind} Script of node {news.node.name} {result}")
        self._workflow.script_ended(news.node, news.kind, news.code, time.monotonic(), news.problem)

    def _heed_removal(self) -> None:
        if (self._was_signalled or self._own.is_removed) and self._workflow.stopped != _REMOVAL:
            self._workflow.notes.append("The DAG was removed. Aborting DAG...")
            self._workflow.stop(_REMOVAL)

    def _heed_halt_file(self) -> None:
        halted = os.path.exists(self._halt_file)
        if halted != self._workflow.halted:
            self._workflow.halted = halted
            change = "halted because this file exists" if halted else "going on without"
            self._workflow.notes.append(f"DAG {change}: {self._halt_file}")

    def _on_removal(self, *_: object) -> None:
        self._was_signalled = True
        self._inbox.put("signalled")

    def _follow(self) -> None:
        """In a thread. What passed before a subscription began is learnt from the queue.

        The clusters are named for those that an earlier submission of the DAG left.
        """
        schedd = Schedd(config=self._schedd.config)
        while True:
            with suppress(NoPoolError, RefusedError):
                stream = schedd.events(list(self._jobs.clusters), dag=self._own.id.cluster)
                next(stream)
                self._inbox.put("following")
                for _, events in stream:
                    if ours := [event for event in events if event.cluster in self._jobs.clusters]:
                        self._inbox.put(ours)
            time.sleep(RETRY_SECONDS)
