"""The table: each row's work, who does it, and the targets."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import big_inputs
import footprint
import inside_slurm
import latency
import long_queue
import peers
import throughput
import workflows
from systems import MEGABYTE, SLOTS
from targets import OWN, Bound, Ratio, Speedup
from trials import NewPool, On, Trial

HTCONDOR = "HTCondor"
HYPERQUEUE = "HyperQueue"
TASKVINE = "TaskVine"
SLURM = "Slurm"
SWEEP = "Kuntur's sweep"
XARGS = f"`xargs -P{SLOTS}`"
PERSONAL = "personal pool"
CLICK = '`python -c "import click"`'
_LINEAR = 1.2  # a job's cost in a run ten times as long, with room for noise


class Sizes(NamedTuple):
    no_op: int
    no_op_htcondor: int
    no_op_hyperqueue: int
    no_op_slurm: int
    inside_slurm: int
    clusters: int
    clusters_htcondor: int
    unlike: int
    wide_nodes: int
    wide_nodes_htcondor: int
    small_files: int
    small_files_htcondor: int
    queued: int
    big_input_mebibytes: int
    sharers: int
    shared_megabytes: int
    running: int
    idle_seconds: int
    chain_nodes: int


FULL = Sizes(
    no_op=5000,
    no_op_htcondor=300,
    no_op_hyperqueue=1000,  # more would slow it, as its worker grows and forks for each
    no_op_slurm=200,
    inside_slurm=2000,
    clusters=3000,
    clusters_htcondor=200,
    unlike=5000,
    wide_nodes=20_000,
    wide_nodes_htcondor=200,
    small_files=1000,
    small_files_htcondor=100,
    queued=100_000,
    big_input_mebibytes=1024,
    sharers=100,
    shared_megabytes=100,
    running=200,
    idle_seconds=10,
    chain_nodes=20,
)
QUICK = Sizes(
    no_op=500,
    no_op_htcondor=16,
    no_op_hyperqueue=100,
    no_op_slurm=8,
    inside_slurm=100,
    clusters=100,
    clusters_htcondor=8,
    unlike=200,
    wide_nodes=100,
    wide_nodes_htcondor=8,
    small_files=100,
    small_files_htcondor=8,
    queued=500,
    big_input_mebibytes=32,
    sharers=12,
    shared_megabytes=10,
    running=20,
    idle_seconds=2,
    chain_nodes=2,
)


class Detail(NamedTuple):
    """A group of Kuntur's figures by process, shown as a column of a second table."""

    figure: str
    table: str
    column: str


@dataclass(frozen=True)
class Row:
    title: str
    figure: str
    entrants: dict[str, Trial]
    targets: tuple = ()
    detail: Detail | None = None


def table(sizes, repeats):
    """Rows by name. The long queue comes last, as it leaves the daemons larger and busier."""

    def trial(on, workload, repeats=repeats, **size):
        return Trial(on, partial(workload, **size), repeats)

    return (
        _throughput_rows(sizes, trial)
        | _workflow_rows(sizes, trial)
        | _latency_rows(sizes, trial)
        | _input_rows(sizes, trial)
        | _footprint_rows(sizes, trial)
        | _long_queue_rows(sizes, trial)
    )


def _both(trial, workload, **size):
    return {OWN: trial(On.KUNTUR, workload, **size), HTCONDOR: trial(On.HTCONDOR, workload, **size)}


def _cpu(column):
    return Detail("cpu", "CPU ms per job", column)


def _throughput_rows(sizes, trial):
    personal = trial(On.KUNTUR, throughput.no_op, jobs=sizes.no_op)
    array = trial(On.SLURM, peers.slurm_array, repeats=1, jobs=sizes.no_op_slurm)
    return {
        "no-op": Row(
            "No-op jobs a second, submit to last event",
            "rate",
            {
                OWN: personal,
                HTCONDOR: trial(On.HTCONDOR, throughput.no_op, jobs=sizes.no_op_htcondor),
                SLURM: array,
                TASKVINE: trial(On.TASKVINE, peers.taskvine, requests=[128] * sizes.no_op),
                HYPERQUEUE: trial(On.HOST, peers.hyperqueue, jobs=sizes.no_op_hyperqueue),
                XARGS: trial(On.HOST, peers.xargs, jobs=sizes.no_op),
            },
            (
                Ratio("at least", 25, HTCONDOR),
                Ratio("at least", 1.4, TASKVINE),
                Ratio("over", 1, HYPERQUEUE),
                Ratio("at least", 0.5, XARGS),
            ),
            _cpu("No-op"),
        ),
        "shared-pool": Row(
            "No-op jobs a second in a shared pool, with user switching and cgroups",
            "rate",
            {OWN: trial(On.SHARED_POOL, throughput.no_op, jobs=sizes.no_op), PERSONAL: personal},
            (Ratio("at least", 0.6, PERSONAL),),
            _cpu("No-op, shared pool"),
        ),
        "inside-slurm": Row(
            "No-op jobs a second on workers borrowed from Slurm, their start included",
            "rate",
            {
                OWN: trial(On.SLURM, inside_slurm.borrowed_workers, jobs=sizes.inside_slurm),
                SLURM: array,
            },
            (Ratio("at least", 20, SLURM),),
            Detail("seconds", "Seconds", "Inside Slurm"),
        ),
        "small-files": Row(
            "Jobs a second with a small input, an output file and stdout",
            "rate",
            {
                OWN: trial(On.KUNTUR, throughput.small_files, jobs=sizes.small_files),
                HTCONDOR: trial(
                    On.HTCONDOR, throughput.small_files, jobs=sizes.small_files_htcondor
                ),
            },
            (Ratio("at least", 20, HTCONDOR),),
            _cpu("Small files"),
        ),
    }


def _workflow_rows(sizes, trial):
    clusters = partial(trial, workload=workflows.one_job_clusters)
    dag = partial(trial, workload=workflows.wide_dag)
    sweep = trial(On.KUNTUR, throughput.no_op, jobs=sizes.no_op)
    wide = dag(On.KUNTUR, jobs=sizes.wide_nodes)

    def unlike(what, workload):
        fewer = sizes.unlike // 10
        return Row(
            f"The negotiator's CPU ms per job, for {sizes.unlike:,} jobs with their own {what}",
            "negotiator",
            {
                OWN: trial(On.KUNTUR, workload, jobs=sizes.unlike),
                f"{fewer:,} such jobs": trial(On.KUNTUR, workload, jobs=fewer),
            },
            (Ratio("at most", _LINEAR, f"{fewer:,} such jobs"),),
            _cpu(f"Own {what}"),
        )

    return {
        "workflow": Row(
            "One-job clusters a second from Python, each with its own memory",
            "rate",
            {
                OWN: clusters(On.KUNTUR, jobs=sizes.clusters),
                HTCONDOR: clusters(On.HTCONDOR, repeats=1, jobs=sizes.clusters_htcondor),
                TASKVINE: trial(
                    On.TASKVINE, peers.taskvine, requests=workflows.memory_requests(sizes.clusters)
                ),
                SWEEP: sweep,
            },
            (Ratio("at least", 0.5, SWEEP),),
            _cpu("One-job clusters"),
        ),
        "own-requests": unlike("request", workflows.own_requests),
        "own-requirements": unlike("requirements", workflows.own_requirements),
        "dag": Row(
            "Nodes a second in a wide DAG",
            "rate",
            {OWN: wide, HTCONDOR: dag(On.HTCONDOR, repeats=1, jobs=sizes.wide_nodes_htcondor)},
        ),
        "dag-cpu": Row(
            f"CPU ms per node in a DAG {sizes.wide_nodes:,} wide",
            "total",
            {OWN: wide, SWEEP: sweep},
            (Bound("at most", 4),),
            _cpu("DAG nodes"),
        ),
    }


def _latency_rows(sizes, trial):
    chain = partial(trial, workload=latency.chain, nodes=sizes.chain_nodes)
    return {
        "one-job": Row(
            "Seconds for one job, `condor_submit` then `condor_wait`",
            "seconds",
            _both(trial, latency.one_job),
            (Speedup(3, HTCONDOR),),
        ),
        "start": Row(
            "Milliseconds from acknowledgement to the job's start",
            "ms",
            {OWN: trial(On.KUNTUR, latency.start_delay)},
            (Bound("under", 50),),
        ),
        "environment": Row(
            "Milliseconds that a `python_environment` adds to a later job's start",
            "ms",
            {OWN: trial(On.KUNTUR, latency.environment_delay)},
            (Bound("under", 50),),
        ),
        "echo": Row(
            "Milliseconds for a key's echo in `condor_ssh_to_job`",
            "ms",
            {OWN: trial(On.KUNTUR, latency.echo)},
            (Bound("under", 20),),
        ),
        "chain": Row(
            f"Seconds for a DAG chain of {sizes.chain_nodes} no-op nodes",
            "seconds",
            {OWN: chain(On.KUNTUR), HTCONDOR: chain(On.HTCONDOR, repeats=1)},
        ),
        "q-empty": Row(
            "Milliseconds for `condor_q` on an empty queue",
            "ms",
            _both(trial, latency.empty_queue) | {CLICK: trial(On.HOST, latency.import_click)},
            (Ratio("at most", 1.5, CLICK),),
        ),
    }


def _long_queue_rows(sizes, trial):
    work = partial(trial, workload=long_queue.submit_and_list, jobs=sizes.queued)
    entrants = {OWN: work(On.KUNTUR), HTCONDOR: work(On.HTCONDOR, repeats=1)}
    jobs = f"{sizes.queued:,} jobs"
    return {
        "submit": Row(f"Seconds to submit {jobs}", "submit", entrants, (Speedup(10, HTCONDOR),)),
        "q": Row(
            f"Seconds for `condor_q` on {jobs}", "batches", entrants, (Speedup(20, HTCONDOR),)
        ),
        "q-nobatch": Row(
            f"Seconds for `condor_q -nobatch` on {jobs}",
            "singly",
            entrants,
            (Speedup(2, HTCONDOR),),
        ),
    }


def _input_rows(sizes, trial):
    size = sizes.big_input_mebibytes * 2**20
    big = _both(trial, big_inputs.one_input, size=size)
    named = f"one input of {sizes.big_input_mebibytes:,} MiB"
    shared = {"size": sizes.shared_megabytes * MEGABYTE, "jobs": sizes.sharers}
    return {
        "big-input": Row(f"Seconds for {named}", "seconds", big, (Speedup(1.5, HTCONDOR),)),
        "big-input-memory": Row(
            f"Peak MB of the largest process for {named}, brokers aside",
            "largest",
            {OWN: trial(NewPool(SLOTS), big_inputs.one_input, size=size)},
            (Bound("under", 100),),
            Detail("peaks", "Peak RSS in MB", f"With {named}"),
        ),
        "shared-input": Row(
            f"Times {sizes.shared_megabytes} MB shared by {sizes.sharers} jobs reach a machine",
            "copies",
            {OWN: trial(On.KUNTUR, big_inputs.shared_input, **shared)},
            (Bound("under", 1.1),),  # once, and the jobs' own messages
        ),
    }


def _footprint_rows(sizes, trial):
    memory = partial(trial, workload=footprint.memory_per_job)
    return {
        "memory": Row(
            f"System MB (PSS) per running job, at {sizes.running} running; HTCondor at {SLOTS}",
            "megabytes",
            {
                OWN: memory(NewPool(sizes.running), jobs=sizes.running),
                HTCONDOR: memory(On.HTCONDOR, jobs=SLOTS),
            },
            (Ratio("at most", 0.1, HTCONDOR),),
        ),
        "idle": Row(
            "Percent of a core for an idle pool, brokers included",
            "percent",
            {OWN: trial(On.KUNTUR, footprint.idle_cpu, seconds=sizes.idle_seconds)},
            (Bound("under", 2),),
        ),
    }
