"""htcondor dag: submits a DAG, shows its progress, and halts or throttles it."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import click

from ....scheduler.dagman.options import DagFiles, DagOptions
from ....scheduler.dagman.submit_file import SubmitFileOptions, prepare_dag
from ....shared.classad import ClassAd
from ....shared.client import Schedd, Selection
from ....shared.client.job_ads import ENDED, is_dag, job_id
from ....shared.client.selection import find_job_or_cluster
from ....shared.client.text import resource_amount
from ....shared.client.why.explain import explain
from ....shared.client.why.explanation import explanation_lines
from ....shared.errors import KunturError
from ....shared.job.ids import JobId
from ....shared.job.launch import command_line
from ....shared.protocol.client.web import state_of
from ...options import Callback, flag, option, stacked, unsupported
from ...output.table import Column, print_lines, table
from ..dag import queue_dagman
from .words import WordGroup, submitting

# By option, the attribute that DAGMan reads, and what it limits.
_THROTTLES = {
    "nodes": ("DAGMan_MaxJobs", "nodes in the queue"),
    "idle": ("DAGMan_MaxIdle", "idle jobs"),
    "pre": ("DAGMan_MaxPreScripts", "PRE scripts"),
    "hold": ("DAGMan_MaxHoldScripts", "HOLD scripts"),
    "post": ("DAGMan_MaxPostScripts", "POST scripts"),
}
_HEADINGS = ("Node", "Job", "Status", "Memory", "Requested", "Starts", "Host")
_NODE_NEEDS = (
    *("ClusterId", "ProcId", "DAGNodeName", "JobStatus", "ExitCode", "ExitBySignal"),
    *("JobSuccessExitCode", "MemoryUsage", "RequestMemory", "NumJobStarts"),
    *("RemoteHost", "LastRemoteHost"),
)

_dag_argument = stacked(click.argument("word", metavar="DAG"))


@click.group(cls=WordGroup, refused={"histogram": "Use `kuntur watch`, or the DAG's web page."})
def dag() -> None:
    """Submit a DAG, and follow or steer it. DAG is its job's number, or its file."""


@dag.command()
@click.argument("file")
def submit(file: str) -> None:
    """Check a DAG file and queue it, as condor_submit_dag does."""
    with submitting() as (schedd, options):
        if schedd.config.host:
            from .._remote_dag import submit_on_host

            submit_on_host(DagOptions([file]), ["htcondor", "dag", "submit", file])
        schedd.info()  # without a pool, no file is touched
        graph, files, rescue = prepare_dag(DagOptions([file]), SubmitFileOptions())
        for warning in graph.warnings:
            options.warn(warning)
        clusters = queue_dagman(schedd, files.submit, options.warn)
    print(f"DAG {clusters[0].id} was submitted.")
    if rescue:
        print(f"Running rescue DAG {rescue}")


@dag.command()
@_dag_argument
def status(word: str) -> None:
    """Count a DAG's nodes by state, and say why any wait or have failed."""
    with Schedd() as schedd:
        print_lines(explanation_lines(explain(schedd, job_id(_find(schedd, word)).cluster)))


@dag.command()
@_dag_argument
@option("--reason", "-r", default="", metavar="TEXT", help="Keep this in the DAG's .halt file.")
def halt(word: str, reason: str) -> None:
    """Let a DAG start no more nodes. It exits with a rescue file once its jobs end."""
    cluster, file = _halt_file(word, "halt", *(["--reason", reason] if reason else []))
    file.write_text(reason and f"{reason}\n", encoding="utf-8", errors="surrogateescape")
    print(f"DAG {cluster} is halted.")


@dag.command()
@_dag_argument
def resume(word: str) -> None:
    """Let a halted DAG that is still in the queue go on."""
    cluster, file = _halt_file(word, "resume")
    if not file.exists():
        raise KunturError(f"DAG {cluster} is not halted.")
    file.unlink()
    print(f"DAG {cluster} is resumed.")


def _throttle_option(name: str, what: str) -> Callable[[Callback], Callback]:
    help = f"The most {what} at once; 0 for any."
    return option(f"--{name}", type=click.IntRange(0, 2**31 - 1), metavar="N", help=help)


@dag.command()
@_dag_argument
@stacked(*(_throttle_option(name, what) for name, (_, what) in _THROTTLES.items()))
@unsupported("--submissions", "Its DAGMan has no submit interval; use --nodes or --idle.")
def throttle(word: str, **limits: int | None) -> None:
    """Change the limits of a DAG that is in the queue."""
    if not (given := {name: limit for name, limit in limits.items() if limit is not None}):
        raise click.UsageError(f"give at least one of --{', --'.join(_THROTTLES)}")
    with Schedd() as schedd:
        job = job_id(_find_active(schedd, word))
        changes = {_THROTTLES[name][0]: str(limit) for name, limit in given.items()}
        if not schedd.edit(Selection(jobs=[job]), changes).done:
            raise KunturError(f"DAG {job.cluster} is not yours to change, or has just ended.")
    for name, limit in given.items():
        print(f"DAG {job.cluster} may have {limit or 'any number of'} {_THROTTLES[name][1]}.")


@dag.command()
@_dag_argument
@flag("-history", help="Show the jobs that have left the queue.")
def resources(word: str, history: bool) -> None:
    """List a DAG's jobs, with their memory, starts and slots."""
    with Schedd() as schedd:
        manager = _find(schedd, word)
        is_node = f"DAGManJobId == {job_id(manager).cluster}"
        nodes = Selection(owners=[manager.string("Owner")], constraint=is_node)
        jobs = sorted((schedd.history if history else schedd.query)(nodes, _NODE_NEEDS), key=job_id)
    print_lines(table([Column(f"{each} ") for each in _HEADINGS], list(map(_node_row, jobs))))
    states = list(map(state_of, jobs))
    summary = f"{states.count('running')} running, {states.count('idle')} idle"
    if shares := [
        job.real("MemoryUsage") / job.real("RequestMemory")
        for job in jobs
        if job.real("MemoryUsage") and job.real("RequestMemory")
    ]:
        summary += f"; on average, jobs use {sum(shares) / len(shares):.0%} of requested memory"
    print(f"\n{summary}")


def _node_row(job: ClassAd) -> list[str]:
    memory = (job.real("MemoryUsage"), job.real("RequestMemory"))
    return [
        *(job.string("DAGNodeName"), str(job_id(job)), state_of(job)),
        *(resource_amount("Memory", each) if each else "-" for each in memory),
        str(job.integer("NumJobStarts")),
        job.string("RemoteHost") or job.string("LastRemoteHost", "-"),
    ]


def _find(schedd: Schedd, word: str) -> ClassAd:
    named = find_job_or_cluster(schedd, word)
    ad = schedd.find(named if isinstance(named, JobId) else JobId(named, 0))
    if ad is None:
        raise KunturError(f"No DAG found for ID {word}.")
    if not is_dag(ad):
        raise KunturError(f"Job {word} is not a DAG.")
    return ad


def _find_active(schedd: Schedd, word: str) -> ClassAd:
    ad = _find(schedd, word)
    if ad.integer("JobStatus") in ENDED:
        raise KunturError(f"DAG {job_id(ad).cluster} has ended; `htcondor dag status` says how.")
    return ad


def _halt_file(word: str, verb: str, *options: str) -> tuple[int, Path]:
    """A DAG's cluster, and the file whose presence halts it. From a laptop, the host acts."""
    with Schedd() as schedd:
        ad = _find_active(schedd, word)
        if host := schedd.config.host:
            from .._remote_dag import run_on_host

            run_on_host(host, ["htcondor", "dag", verb, str(job_id(ad).cluster), *options])
        # The owner chooses the path, so not even a superuser may write there.
        if ad.string("Owner") != schedd.info().user:
            raise KunturError("Only a DAG's owner can halt or resume it. Use condor_hold.")
    words = command_line(ad)
    files = [file for name, file in pairwise(words) if name.lower() == "-dag"]
    if not files:
        raise KunturError(f"The arguments of job {job_id(ad)} name no DAG file.")
    return job_id(ad).cluster, Path(DagFiles(DagOptions(files), ad.string("Iwd")).halt)
