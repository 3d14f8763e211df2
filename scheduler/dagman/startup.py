"""One life of `condor_dagman`, from its files to its exit code."""

import os
import signal
from contextlib import suppress

from ...shared.client import Schedd
from ...shared.config import Config
from ...shared.config.settings import dagman as settings
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.version import VERSION
from .journal import Journal, Run
from .manager import Manager
from .options import DagFiles, DagOptions, dag_config
from .outputs import DebugLog
from .own_job import OwnJob, persistently
from .parser import apply_rescue, read_dag
from .states import Phase, Policy
from .workflow import Workflow


def run_dag(options: DagOptions, job: JobId) -> int:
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
    own = OwnJob(schedd, job)
    journal = Journal(files.lock)
    if (code := own.unheard_exit_code) is not None:
        return _end(journal, files, code, own.ad.integer("DAG_NodesFailed"))
    limits = own.limits(options.limits(config))
    persistently(lambda: own.publish_start(limits, os.path.abspath(files.graph)))
    if journal.run:
        log.write(f"Lock file {files.lock} detected; running in RECOVERY mode...")
    else:
        _begin(journal, files, options, config)
    assert journal.run is not None
    if rescue := journal.run.rescue_read:
        log.write(f"Found rescue DAG number {rescue}; running {files.rescue(rescue)}")
        apply_rescue(dag, files.rescue(rescue))
    policy = Policy(
        config[settings.DAGMAN_MAX_SUBMIT_ATTEMPTS],
        (options.alwaysrunpost or config[settings.DAGMAN_ALWAYS_RUN_POST])
        and not options.dontalwaysrunpost,
        config[settings.DAGMAN_SUBMIT_DEPTH_FIRST],
    )
    workflow = Workflow(dag, limits, policy, journal.saved, journal.stop)
    log.write(
        *(f"Warning: {warning}" for warning in dag.warnings),
        f"Dag contains {workflow.counts.total()} total jobs",
        f"Number of pre-completed nodes: {workflow.counts[Phase.DONE]}",
    )
    code = Manager(workflow, options, schedd, own, journal, log).run()
    return _end(journal, files, code, workflow.counts[Phase.ERROR])


def _end(journal: Journal, files: DagFiles, code: int, failed_nodes: int) -> int:
    # A FINAL node can make the code 0 though nodes have failed.
    if code == 0 and not failed_nodes:
        files.retire_rescues(after=0)  # or the next run would skip nodes
    with suppress(FileNotFoundError):
        journal.discard()
    return code


def _begin(journal: Journal, files: DagFiles, options: DagOptions, config: Config) -> None:
    read = files.rescue_to_read(config)
    if options.dorescuefrom:
        files.retire_rescues(after=read)
    newest = max(files.rescue_numbers(), default=0)
    with open(files.nodes_log, "wb"):
        journal.begin(Run(read, min(newest + 1, config[settings.DAGMAN_MAX_RESCUE_NUM])))
