"""Measure Kuntur beside its peers: python tests/benchmarks/run.py --help"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import click
import workloads
from systems import SLOTS, htcondor_pool, kuntur_pool, scratch_folder


class Row(NamedTuple):
    title: str
    kuntur: Callable
    htcondor: Callable | None = None
    xargs: Callable | None = None


ROWS = {
    "no-op": Row(
        "No-op jobs a second, submit to last event",
        partial(workloads.no_op_rate, jobs=3000),
        partial(workloads.no_op_rate, jobs=300),
        partial(workloads.xargs_rate, jobs=3000),
    ),
    "one-job": Row(
        "Seconds for one job, `condor_submit` then `condor_wait`",
        workloads.one_job_seconds,
        workloads.one_job_seconds,
    ),
    "start": Row("Seconds from `kuntur.submit` to the job's start", workloads.start_delay_seconds),
    "chain": Row(
        f"Seconds for a DAG chain of {workloads.CHAIN_NODES} no-op nodes",
        workloads.chain_seconds,
        workloads.chain_seconds,
    ),
}


def medians(entrants, repeats):
    """The entrants take turns, so that a change in the host's load touches them all."""
    figures = [[] for _ in entrants]
    for _ in range(repeats):
        for own, (system, measure) in zip(figures, entrants, strict=True):
            if system and measure:
                with scratch_folder() as folder:
                    own.append(measure(system, folder))
    return [statistics.median(own) if own else None for own in figures]


def cell(figure):
    return "" if figure is None else f"{figure:.0f}" if figure >= 100 else f"{figure:.3g}"


@click.command()
@click.option(
    "--htcondor",
    metavar="PREFIX",
    help=f"Words that run a command against an idle HTCondor pool of {SLOTS} slots, "
    "such as 'env PATH=/usr/bin CONDOR_CONFIG=/etc/condor/condor_config'.",
)
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1))
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
def main(htcondor, repeats, rows):
    """Start a personal pool, measure ROWS (by default all), and print a table of medians."""
    peer = htcondor_pool(htcondor) if htcondor else None
    with kuntur_pool() as kuntur:
        click.echo(f"| | Kuntur | HTCondor | `xargs -P{SLOTS}` |\n|---|---|---|---|")
        for row in (ROWS[name] for name in rows or ROWS):
            entrants = [(kuntur, row.kuntur), (peer, row.htcondor), (kuntur, row.xargs)]
            click.echo(f"| {row.title} | {' | '.join(map(cell, medians(entrants, repeats)))} |")


if __name__ == "__main__":
    main()
