"""`condor_dagman`: starts or resumes a DAG, then acts on each job event and script's end."""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal, TypeVar

from ...shared.classad import ClassAd, literal
from ...shared.client import NoPoolError, RefusedError, Schedd, Selection
from ...shared.config import Config
from ...shared.config.settings import dagman as settings
from ...shared.errors import KunturError
from ...shared.eventlog.events import Event, EventType
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from ...shared.protocol.client.web import GRAPH_ATTRIBUTE
from ...shared.version import VERSION
from . import reports
from .graph import Dag, DagError
from .jobstate import JobstateLog
from .journal import DagJournal, RescueNumbers
from .node_jobs import NodeJobs
from .options import DagFiles, DagOptions, dag_config
from .outputs import DebugLog, ReportWriter
from .parser import apply_rescue, read_dag
from .scripts import ScriptEnded, ScriptRunner
from .states import DagPolicy, DagStatus, DagStop, NodeStatus, Throttles, describe_exit
from .submission import NodeClusterBuilder, NodeSubmitter
from .workflow import Workflow

Result = TypeVar("Result")

RETRY_SECONDS = 0.2

_LIMITS = [
    f"DAGMan_Max{name}" for name in ("Jobs", "Idle", "PreScripts", "PostScripts", "HoldScripts")
]
_REPORT_SECONDS = 0.5
_REFRESH_SECONDS = 5
_POLL_SECONDS = 1
_REMOVAL = DagStop(DagStatus.RM, 2)
_Message = list[Event] | ScriptEnded | Literal["subscribed", "signalled"]


class ScheddOutage:
    """Logs why the schedd does not answer, each time that the reason changes."""

    def __init__(self, log: DebugLog) -> None:
        self._log = log
        self._reason = ""

    def note(self, error: KunturError) -> None:
        if str(error) != self._reason:
            self._reason = str(error)
            self._log.write(f"Waiting for the schedd: {error}")

    def end(self) -> None:
        self._reason = ""


def retry_until_answered(call: Callable[[], Result], log: DebugLog) -> Result:
    """Repeat a request until the schedd answers, however long it is away."""
    outage = ScheddOutage(log)
    while True:
        try:
            return call()
        except NoPoolError as error:
            outage.note(error)
            time.sleep(RETRY_SECONDS)


class DagmanJob:
    """DAGMan's own job. Its ad shows the DAG's progress, and its owner can edit throttles there."""

    def __init__(self, schedd: Schedd, job: JobId, log: DebugLog) -> None:
        self.id = job
        self._schedd = schedd
        self._selection = Selection(jobs=[job])
        self._published: Mapping[str, int] = {}
        ads = retry_until_answered(lambda: list(schedd.query(self._selection)), log)
        if not ads:
            raise DagError(f"CONDOR_ID names the job {job}, which is not in the queue")
        self.ad = ads[0]

    @property
    def is_removed(self) -> bool:
        return self.ad.integer("JobStatus") == JobStatus.REMOVED

    @property
    def unreported_exit_code(self) -> int | None:
        """The result of a run that ended its work, but was killed before it could exit."""
        has_exited = "ExitCode" in self.ad and not self.ad.boolean("ExitBySignal")
        code = self.ad.integer("DAG_ExitCode", -1)
        return None if code < 0 or (has_exited and self.ad.integer("ExitCode", -1) >= 0) else code

    def refresh(self) -> None:
        """Read the job's status and throttles again. A job that is gone counts as removed."""
        gone = ClassAd({"JobStatus": str(JobStatus.REMOVED.value)})
        for latest in list(self._schedd.query(self._selection, ["JobStatus", *_LIMITS])) or [gone]:
            self.ad.update(latest.attributes())

    def limits(self, defaults: Throttles) -> Throttles:
        return Throttles._make(map(self.ad.integer, _LIMITS, defaults))

    def publish_start(self, limits: Throttles, graph_file: str) -> None:
        throttles = dict(zip(_LIMITS, limits, strict=True))
        self._edit({**throttles, "DAG_ExitCode": -1, GRAPH_ATTRIBUTE: graph_file})

    def publish(self, attributes: Mapping[str, int]) -> None:
        if attributes != self._published:
            self._edit({**attributes, "DAG_AdUpdateTime": int(time.time())})
            self._published = attributes

    def _edit(self, attributes: Mapping[str, object]) -> None:
        self._schedd.edit(
            self._selection, {name: literal(each) for name, each in attributes.items()}
        )


class DagManager:
    """The main loop, which carries out what the workflow decides and tells it what has happened."""

    def __init__(
        self,
        workflow: Workflow,
        options: DagOptions,
        schedd: Schedd,
        own: DagmanJob,
        journal: DagJournal,
        jobstate: JobstateLog,
        log: DebugLog,
    ) -> None:
        self._workflow = workflow
        self._schedd = schedd
        self._own_job = own
        self._journal = journal
        self._jobstate = jobstate
        self._log = log
        self._halt_file = DagFiles(options).halt
        self._messages: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._jobs = NodeJobs(workflow, own.id.cluster)
        builder = NodeClusterBuilder(schedd, workflow, options, own.ad, workflow.log_lines.append)
        self._submitter = NodeSubmitter(schedd, workflow, self._jobs, journal, builder)
        self._scripts = ScriptRunner(workflow, own.id.cluster, self._messages.put)
        self._outputs = ReportWriter(workflow, self._jobs, options, log, own.id.cluster)
        self._was_signalled = False
        self._reconcile_at = self._report_at = self._refresh_at = 0.0

    def run(self) -> int:
        """Run the DAG to its end, and return DAGMan's exit code."""
        workflow, run = self._workflow, self._journal.run
        assert run is not None
        signal.signal(signal.SIGUSR1, self._on_removal)
        threading.Thread(target=self._follow_events, daemon=True).start()
        self._outputs.begin()
        self._work_until_finished()
        workflow.end_services()
        if workflow.dag.final and workflow.status is not DagStatus.OK:
            # The FINAL node may take long, or may read the rescue file.
            self._outputs.write_rescue(run.rescue_written)
        if workflow.start_final():
            self._work_until_finished()
        retry_until_answered(self._submitter.remove_unwanted, self._log)
        self._scripts.kill_abandoned()
        self._store()
        if workflow.exit_code:
            self._outputs.write_rescue(run.rescue_written)
        else:
            self._log.write("All jobs Completed!")
        self._outputs.update(last=True)
        self._outputs.write_metrics(
            int(self._schedd.config[settings.DAGMAN_METRICS_FILE_VERSION]),
            dagman_id=str(self._own_job.id.cluster),
            parent_dagman_id=self._own_job.ad.text("DAGManJobId") or "",
            rescue_dag_number=run.rescue_read,
        )
        self._jobstate.finish(workflow.exit_code)
        last = reports.job_attributes(workflow, self._jobs) | {"DAG_ExitCode": workflow.exit_code}
        retry_until_answered(lambda: self._own_job.publish(last), self._log)
        return workflow.exit_code

    def _work_until_finished(self) -> None:
        pause, outage = 0.0, ScheddOutage(self._log)
        while not self._workflow.is_finished:
            self._receive(pause)
            try:
                pause = self._act()
                outage.end()
            except (NoPoolError, RefusedError) as error:
                outage.note(error)
                self._reconcile_at, pause = 0, RETRY_SECONDS
            self._store()

    def _receive(self, seconds: float) -> None:
        received: list[_Message] = []
        with suppress(queue.Empty):
            received.append(self._messages.get(timeout=seconds))
            received += [self._messages.get() for _ in range(self._messages.qsize())]
        events = [event for message in received if isinstance(message, list) for event in message]
        if any(event.type is EventType.JOB_ABORTED for event in events):
            # The removal of the whole DAG may reach its nodes first; they are not to be retried.
            with suppress(NoPoolError, RefusedError):
                self._own_job.refresh()
        self._check_removal()
        for event in events:
            self._jobs.observe(event)
        for message in received:
            if isinstance(message, ScriptEnded):
                self._script_ended(message)
            elif message == "subscribed":
                self._reconcile_at = 0

    def _act(self) -> float:
        """Start what can start, and say how long to wait for a message."""
        workflow, now = self._workflow, time.monotonic()
        if now >= self._refresh_at:
            self._own_job.refresh()
            self._check_removal()
            self._refresh_at = now + _REFRESH_SECONDS
            workflow.limits = self._own_job.limits(workflow.limits)
        if now >= self._reconcile_at:
            self._submitter.reconcile()
            self._store()
            self._jobstate.end_recovery()
            self._reconcile_at = now + self._schedd.config[settings.DAGMAN_CHECK_QUEUE_INTERVAL]
        self._check_halt_file()
        due = workflow.tick(time.monotonic())
        self._store()
        self._scripts.kill_abandoned()
        self._submitter.remove_unwanted()
        while script := workflow.next_script():
            workflow.log_lines.append(f"Running {script[1]} script of Node {script[0].name}...")
            self._scripts.start(*script)
        next_batch = self._submitter.submit_batch()
        if now >= self._report_at:
            self._report()
            wake = now + _POLL_SECONDS
        else:
            wake = self._report_at
        return max(0, min(wake, next_batch, due or wake) - time.monotonic())

    def _report(self) -> None:
        self._store()
        self._outputs.update()
        self._own_job.publish(reports.job_attributes(self._workflow, self._jobs))
        self._report_at = time.monotonic() + _REPORT_SECONDS

    def _store(self) -> None:
        workflow = self._workflow
        # These come before the journal, so that a crash between them loses neither.
        for node in workflow.take_save_points():
            self._outputs.write_save_file(node)
        self._jobstate.write(workflow.events)
        workflow.events.clear()
        self._journal.record(workflow.take_changes(), workflow.stopped)
        self._log.write(*workflow.log_lines)
        workflow.log_lines.clear()

    def _script_ended(self, message: ScriptEnded) -> None:
        result = (
            f"failed with {describe_exit(message.code)}"
            if message.code
            else "completed successfully."
        )
        if message.problem:
            result += f": {message.problem}"
        self._workflow.log_lines.append(
            f"{message.kind} Script of node {message.node.name} {result}"
        )
        self._workflow.script_ended(
            message.node, message.kind, message.code, time.monotonic(), message.problem
        )

    def _check_removal(self) -> None:
        if (self._was_signalled or self._own_job.is_removed) and self._workflow.stopped != _REMOVAL:
            self._workflow.log_lines.append("The DAG was removed. Aborting DAG...")
            self._workflow.stop(_REMOVAL)

    def _check_halt_file(self) -> None:
        halted = os.path.exists(self._halt_file)
        if halted != self._workflow.halted:
            self._workflow.halted = halted
            change = "halted because this file exists" if halted else "going on without"
            self._workflow.log_lines.append(f"DAG {change}: {self._halt_file}")

    def _on_removal(self, *_: object) -> None:
        self._was_signalled = True
        self._messages.put("signalled")

    def _follow_events(self) -> None:
        """Pass on job events, in a thread. After each subscription, the queue is read for gaps.

        The clusters are named too, since an earlier submission of the DAG may have left some.
        """
        schedd = Schedd(config=self._schedd.config)
        while True:
            with suppress(NoPoolError, RefusedError):
                stream = schedd.events(list(self._jobs.clusters), dag=self._own_job.id.cluster)
                next(stream)
                self._messages.put("subscribed")
                for _, events in stream:
                    if ours := [event for event in events if event.cluster in self._jobs.clusters]:
                        self._messages.put(ours)
            time.sleep(RETRY_SECONDS)


def run_dag(options: DagOptions, job: JobId) -> int:
    """Run a DAG as the job `job`, and return DAGMan's exit code."""
    # Death by a signal is safe at any point, and tells the schedd to start DAGMan again.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    log = DebugLog(DagFiles(options).debug)
    name = f"condor_scheduniv_exec.{job}"
    log.write(
        "*" * 54,
        f"** {name} (CONDOR_DAGMAN) STARTING UP",
        f"** Kuntur {VERSION}",
        f"** PID = {os.getpid()}",
        "*" * 54,
    )
    try:
        code = _run(options, job, log)
    except (KunturError, OSError) as error:
        log.write(f"ERROR: {error}")
        code = 1
    log.write(f"**** {name} (condor_DAGMAN) pid {os.getpid()} EXITING WITH STATUS {code}")
    return code


def _run(options: DagOptions, job: JobId, log: DebugLog) -> int:
    files = DagFiles(options)
    log.write(*(f"Parsing {dag} ..." for dag in options.dags))
    dag = read_dag(options.dags, use_dag_dir=options.usedagdir)
    config = dag_config(dag, options)
    schedd = Schedd(config=config)
    own = DagmanJob(schedd, job, log)
    journal = DagJournal(files.lock)
    if (code := own.unreported_exit_code) is not None:
        return _end(journal, files, code, own.ad.integer("DAG_NodesFailed"))
    limits = own.limits(options.limits(config))
    retry_until_answered(lambda: own.publish_start(limits, os.path.abspath(files.graph)), log)
    jobstate = JobstateLog(dag.jobstate_log, log)
    is_rescue = bool(journal.run or options.load_save or files.rescue_to_read(config))
    jobstate.start(job, is_recovery=journal.run is not None, is_rescue=is_rescue)
    try:
        workflow = _load_workflow(dag, journal, options, config, limits, log)
        code = DagManager(workflow, options, schedd, own, journal, jobstate, log).run()
    except (KunturError, OSError):
        jobstate.finish(1)
        raise
    return _end(journal, files, code, workflow.counts[NodeStatus.ERROR])


def _load_workflow(
    dag: Dag,
    journal: DagJournal,
    options: DagOptions,
    config: Config,
    limits: Throttles,
    log: DebugLog,
) -> Workflow:
    """Begin a run, or resume the one in the journal."""
    files = DagFiles(options)
    if journal.run:
        log.write(f"Lock file {files.lock} detected; running in RECOVERY mode...")
    else:
        _begin(dag, journal, options, config, log)
    assert journal.run is not None
    if rescue := journal.run.rescue_read:
        log.write(f"Found rescue DAG number {rescue}; running {files.rescue(rescue)}")
        apply_rescue(dag, files.rescue(rescue))
    policy = DagPolicy(
        config[settings.DAGMAN_MAX_SUBMIT_ATTEMPTS],
        (options.alwaysrunpost or config[settings.DAGMAN_ALWAYS_RUN_POST])
        and not options.dontalwaysrunpost,
        config[settings.DAGMAN_SUBMIT_DEPTH_FIRST],
    )
    workflow = Workflow(dag, limits, policy, journal.saved, journal.stop)
    log.write(
        *(f"Warning: {warning}" for warning in dag.warnings),
        f"Dag contains {workflow.counts.total()} total jobs",
        f"Number of pre-completed nodes: {workflow.counts[NodeStatus.DONE]}",
    )
    return workflow


def _end(journal: DagJournal, files: DagFiles, code: int, failed_nodes: int) -> int:
    # A FINAL node can make the code 0 though nodes have failed.
    if code == 0 and not failed_nodes:
        files.rename_rescues_to_old(after=0)  # or the next run would skip nodes
    with suppress(FileNotFoundError):
        journal.discard()
    return code


def _begin(
    dag: Dag, journal: DagJournal, options: DagOptions, config: Config, log: DebugLog
) -> None:
    files, done = DagFiles(options), []
    read = files.rescue_to_read(config)
    if options.load_save:
        log.write(f"Loading saved progress from {files.save(options.load_save)}")
        apply_rescue(dag, files.save(options.load_save))
        done = [name for name, node in dag.nodes.items() if node.done]
    if options.dorescuefrom or options.load_save:
        files.rename_rescues_to_old(after=read)
    newest = max(files.rescue_numbers(), default=0)
    written = min(newest + 1, config[settings.DAGMAN_MAX_RESCUE_NUM])
    with open(files.nodes_log, "wb"):
        journal.begin(RescueNumbers(read, written), done)
