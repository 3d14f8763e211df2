"""Measure Kuntur beside its peers: python tests/benchmarks/run.py --help"""

import json
import os
import signal
from dataclasses import asdict
from pathlib import Path

import chart
import click
import scale_pool
import scale_queue
import tables
from results import measure
from rows import FULL, QUICK, table
from systems import SLOTS
from trials import Bench

_NAMES = list(table(FULL, repeats=1))
_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _in_a_folder(_context, _option, path):
    """Found out now, and not after minutes of measuring."""
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}")
    return path


@click.command(epilog=f"Rows: {', '.join(_NAMES)}.")
@click.option(
    "--htcondor",
    metavar="PREFIX",
    help=f"Words that run a command against an idle HTCondor pool of {SLOTS} slots on this host, "
    "such as 'env PATH=/usr/bin CONDOR_CONFIG=/etc/condor/condor_config'.",
)
@click.option(
    "--taskvine",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A conda environment that has the package ndcctools.",
)
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1))
@click.option("--quick", is_flag=True, help="Use small sizes, to try the benchmark itself.")
@click.option("--scale", is_flag=True, help="Go on to a million jobs and 5,000 machines.")
@click.option("--json", "json_file", type=_FILE, callback=_in_a_folder, help="Save every figure.")
@click.option("--svg", "svg_file", type=_FILE, callback=_in_a_folder, help="Save a chart.")
@click.argument("names", metavar="[ROWS]...", nargs=-1, type=click.Choice(_NAMES))
def main(htcondor, taskvine, repeats, quick, scale, json_file, svg_file, names):
    """Start pools with default settings, measure ROWS (by default all), and print medians.

    The shared pool and Slurm need root, and HyperQueue needs the `bench` extra.
    """
    sizes = QUICK if quick else FULL
    rows = table(sizes, repeats)
    results = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the pools are stopped
    click.echo(tables.heading())
    try:
        with Bench(htcondor, taskvine) as bench:
            for name in names or rows:
                results.append(measure(bench, name, rows[name]))
                click.echo(tables.line(results[-1]))
    finally:
        if results:  # a late failure does not lose the earlier rows
            click.echo("\n" + "\n".join(tables.notes(results, repeats)))
            for detail in tables.details(results):
                click.echo(f"\n{detail}")
            _save(results, sizes, json_file, svg_file)
    if scale:
        for scale_table in _scale_tables(quick):
            click.echo(f"\n{scale_table}")


def _scale_tables(quick):
    yield from scale_queue.report(5000, 1000) if quick else scale_queue.report()
    yield from scale_pool.report([scale_pool.FEWEST]) if quick else scale_pool.report()


def _save(results, sizes, json_file, svg_file):
    if json_file:
        saved = {"cores": len(os.sched_getaffinity(0)), "sizes": sizes._asdict(), "rows": results}
        json_file.write_text(json.dumps(saved, indent=2, default=asdict) + "\n")
    if svg_file:
        svg_file.write_text(chart.svg(results))


if __name__ == "__main__":
    main()
