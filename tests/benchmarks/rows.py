"""The table: each row's work, who does it, and the targets."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import big_inputs
import footprint
import latency
import long_queue
import throughput
from systems import MEGABYTE, SLOTS
from targets import OWN, Bound, Ratio, Speedup
from trials import NewPool, On, Trial

HTCONDOR = "HTCondor"
HYPERQUEUE = "HyperQueue"
XARGS = f"`xargs -P{SLOTS}`"
PERSONAL = "personal pool"
CLICK = '`python -c "import click"`'


class Sizes(NamedTuple):
    no_op: int
    no_op_htcondor: int
    no_op_hyperqueue: int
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
    no_op_hyperqueue=3000,  # some ten ticks of its wait, which looks once a second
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

    groups = (_throughput_rows, _latency_rows, _input_rows, _footprint_rows, _long_queue_rows)
    return {name: row for group in groups for name, row in group(sizes, trial).items()}


def _both(trial, workload, **size):
    return {OWN: trial(On.KUNTUR, workload, **size), HTCONDOR: trial(On.HTCONDOR, workload, **size)}


def _throughput_rows(sizes, trial):
    cpu = partial(Detail, "cpu", "CPU ms per job")
    personal = trial(On.KUNTUR, throughput.no_op, jobs=sizes.no_op)
    return {
        "no-op": Row(
            "No-op jobs a second, submit to last event",
            "rate",
            {
                OWN: personal,
                HTCONDOR: trial(On.HTCONDOR, throughput.no_op, jobs=sizes.no_op_htcondor),
                HYPERQUEUE: trial(On.HOST, throughput.hyperqueue, jobs=sizes.no_op_hyperqueue),
                XARGS: trial(On.HOST, throughput.xargs, jobs=sizes.no_op),
            },
            (
                Ratio("at least", 20, HTCONDOR),
                Ratio("over", 1, HYPERQUEUE),
                Ratio("at least", 0.5, XARGS),
            ),
            cpu("No-op"),
        ),
        "shared-pool": Row(
            "No-op jobs a second in a shared pool, with user switching and cgroups",
            "rate",
            {OWN: trial(On.SHARED_POOL, throughput.no_op, jobs=sizes.no_op), PERSONAL: personal},
            (Ratio("at least", 0.6, PERSONAL),),
            cpu("No-op, shared pool"),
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
            cpu("Small files"),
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
    big = _both(trial, big_inputs.one_input, size=sizes.big_input_mebibytes * 2**20)
    named = f"one input of {sizes.big_input_mebibytes:,} MiB"
    shared = {"size": sizes.shared_megabytes * MEGABYTE, "jobs": sizes.sharers}
    return {
        "big-input": Row(f"Seconds for {named}", "seconds", big, (Speedup(1.5, HTCONDOR),)),
        "big-input-memory": Row(
            f"Peak MB of the largest process for {named}, brokers aside",
            "largest",
            {OWN: big[OWN]},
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
