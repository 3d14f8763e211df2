"""A very long queue, and memory as jobs finish: python tests/benchmarks/scale_queue.py --help"""

import contextlib
import itertools
import signal
import statistics
import threading
import time
from pathlib import Path

import click
from jobs import PATIENCE_SECONDS, describe, run_all, wait_until, wait_until_empty
from processes import census, pss_bytes
from systems import MEGABYTE, kuntur_pool, scratch_folder

from kuntur.shared.client import NoPoolError, Schedd
from kuntur.shared.config import load_config

QUEUED = 1_000_000
JOBS_PER_CLUSTER = (0, 10)  # 0: all in one
FINISHED = 200_000
DISPATCHED = 2000  # in each of the trials that give a rate

_TRIALS = 3
_ROUNDS = 10
_CLUSTERS_PER_FILE = 1000
_SUBMITTERS = 2
_POLL_SECONDS = 0.05
_SWEEP = {"arguments": "--seed $(Process)", "output": "out.$(Cluster).$(Process)"}


def report(queued=QUEUED, finished=FINISHED, per_cluster=JOBS_PER_CLUSTER, dispatched=DISPATCHED):
    """Yield Markdown tables. A size of 0 leaves one out. One cluster is also tried at a tenth."""
    if queued:
        sizes = [(queued // 10, 1)] * (0 in per_cluster)
        sizes += [(queued, -(-queued // each) if each else 1) for each in per_cluster]
        columns = {
            f"{jobs:,} queued in {clusters:,}": long_queue(jobs, clusters, dispatched)
            for jobs, clusters in sizes
        }
        yield table_of("Jobs, in so many clusters", columns)
    if finished:
        yield table_of("Memory, MB", piling_up(finished))


def long_queue(jobs, clusters, dispatched):
    """Figures by name, from a new pool whose machine runs jobs only while a rate is taken."""
    dispatched = min(dispatched, jobs // (2 * _TRIALS))
    with kuntur_pool() as system, scratch_folder() as folder:
        _let_jobs_start(system, folder, False)
        short = statistics.median(_short_rate(system, dispatched) for _ in range(_TRIALS))
        submit = _describe_clusters(folder, jobs, clusters)
        daemons = set(_daemons(system))
        with _Watch(system) as watch:
            figures = {"Submit, s": system.timed(submit, folder)}
            figures |= _memory(system, "Memory, MB: ", detailed=("schedd", "Redis"))
            for command in ("condor_q -totals", "condor_q", "condor_q -nobatch"):
                figures[f"`{command}`, s"] = system.timed(f"{command} >listed", folder)
                system.check(_ends_with_total(folder / "listed", jobs), f"{command} miscounts")
            system.check(daemons <= set(_daemons(system)), "a daemon was restarted")
            with watch.paused():
                figures["Restart of a killed schedd, s"] = _restart(system, jobs)
            daemons = set(_daemons(system))
            rates = [_rate(system, folder, dispatched) for _ in range(_TRIALS)]
            figures["Jobs/s from a short queue"] = short
            figures["Jobs/s from this queue"] = statistics.median(rates)
            figures |= _memory(system, "Memory by then, MB: ", detailed=())
            figures["`condor_rm -all`, s"] = system.timed("condor_rm -all", folder)
            wait_until_empty(system, folder)
        system.check(daemons <= set(_daemons(system)), "a daemon was restarted")
        figures["Longest wait for the schedd and Redis, s"] = watch.longest
        figures["Times that the machine's heartbeat had expired"] = watch.expired
        return figures


def piling_up(jobs):
    """Each part's memory after one tenth of the jobs have finished, after half, and after all."""
    each, columns = jobs // _ROUNDS, {}
    with kuntur_pool() as system:
        for done in range(1, _ROUNDS + 1):
            with scratch_folder() as folder:
                describe(folder, jobs=each, **_SWEEP)
                run_all(system, folder, each)
                wait_until_empty(system, folder)
            if done in (1, _ROUNDS // 2, _ROUNDS):
                columns[f"{done * each:,} finished"] = _memory(system)
    return columns


class _Watch:
    """Keeps asking for the slots, which takes a turn of the schedd's loop and reads in Redis."""

    def __init__(self, system):
        self.longest = 0.0
        self.expired = 0
        self._system = system
        self._turn = threading.Lock()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._ask)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, error, *_):
        was_alive = self._thread.is_alive()
        self._over.set()
        self._thread.join()
        self._system.check(error or was_alive, "the schedd failed to answer")

    def paused(self):
        return self._turn

    def _ask(self):
        config = load_config(environ=self._system.env)
        while not self._over.wait(4 * _POLL_SECONDS):
            with self._turn, Schedd(config=config) as schedd:
                began = time.monotonic()
                self.expired += not list(schedd.ads("slots"))
                self.longest = max(self.longest, time.monotonic() - began)


def _describe_clusters(folder, jobs, clusters):
    """Write submit files, and return the command that submits them.

    Each cluster has its own request. Another name for the executable begins another cluster.
    """
    describe(folder, jobs=0, **_SWEEP)
    head, names = (folder / "job.sub").read_text(), itertools.cycle(["/bin/true", "/bin/./true"])
    for first in range(0, clusters, _CLUSTERS_PER_FILE):
        statements = (
            f"executable = {next(names)}\nrequest_memory = {128 + number % 1900}\n"
            f"queue {len(range(number, jobs, clusters))}\n"
            for number in range(first, min(first + _CLUSTERS_PER_FILE, clusters))
        )
        (folder / f"part{first}.sub").write_text(head + "".join(statements))
    (folder / "job.log").touch()
    return f"ls part*.sub | xargs -n 1 -P {_SUBMITTERS} condor_submit"


def _let_jobs_start(system, folder, allowed):
    with Path(system.env["KUNTUR_HOME"], "condor_config").open("a") as config:
        config.write(f"START = {allowed}\n")
    system.shell("condor_reconfig", folder)
    busy = "condor_status -constraint 'Start || Activity =?= \"Busy\"' -af Name"
    if not allowed:
        wait_until(system, lambda: not system.shell(busy, folder), "the machine to close")


def _short_rate(system, jobs):
    with scratch_folder() as folder:
        system.shell(_describe_clusters(folder, jobs, 1), folder)
        return _rate(system, folder, jobs)


def _rate(system, folder, jobs):
    """Jobs that end in a second, from the first one's end until `jobs` have ended."""
    with (folder / "job.log").open("rb") as log:
        log.seek(0, 2)
        _let_jobs_start(system, folder, True)
        text, counts = b"", [(time.monotonic(), 0)]
        while counts[-1][1] < jobs:
            system.check(counts[-1][0] - counts[0][0] < PATIENCE_SECONDS, "the jobs do not end")
            time.sleep(_POLL_SECONDS)
            text += log.read()
            counts.append((time.monotonic(), text.count(b"(return value 0)")))
    _let_jobs_start(system, folder, False)
    began = max(moment for moment, count in counts if not count)
    return counts[-1][1] / (counts[-1][0] - began)


def _restart(system, jobs):
    [schedd] = (process for process, part in census(system).items() if part == "schedd")
    began = time.monotonic()
    schedd.kill()
    with Schedd(config=load_config(environ=system.env)) as successor:
        while time.monotonic() - began < PATIENCE_SECONDS:
            with contextlib.suppress(NoPoolError):
                found = sum(successor.summarize(totals_only=True).everyone.values())
                system.check(found == jobs, f"{found} of {jobs} jobs are left after a restart")
                return time.monotonic() - began
            time.sleep(_POLL_SECONDS)
    return system.check(False, "the schedd did not come back")


def _daemons(system):
    watched = ("schedd", "shadow", "negotiator", "startd")
    parts = census(system).items()
    return [process for process, part in parts if part in watched and _is_daemon(system, process)]


def _is_daemon(system, process):
    return process.is_running() and process.ppid() == system.master


def _ends_with_total(path, jobs):
    return f"Total for all users: {jobs} jobs".encode() in path.read_bytes()[-1000:]


def _memory(system, prefix="", detailed=None):
    parts = pss_bytes(census(system))
    shown = {part: parts[part] for part in (sorted(parts) if detailed is None else detailed)}
    shown["in all"] = parts.total()
    return {prefix + part: size / MEGABYTE for part, size in shown.items()}


def table_of(heading, columns):
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    rows = [[heading, *columns], ["---", *["--:"] * len(columns)]]
    rows += [[name, *(_shown(each.get(name, 0)) for each in columns.values())] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _shown(figure):
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def _size(name, default, help, least=0):
    kind = click.IntRange(least)
    return click.option(name, default=default, type=kind, show_default=True, help=help)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@_size("--queued", QUEUED, "Jobs in the long queue; 0 leaves its table out.")
@click.option(
    "--per-cluster",
    default=JOBS_PER_CLUSTER,
    type=click.IntRange(0),
    multiple=True,
    show_default=True,
    help="Jobs in each cluster; 0 puts all in one. Each value gives a column.",
)
@_size("--dispatched", DISPATCHED, "Jobs that each rate is taken over.", least=1)
@_size("--finished", FINISHED, "Jobs that run to show memory; 0 leaves their table out.")
def main(queued, per_cluster, dispatched, finished):
    """Start pools with default settings, and print Markdown tables. Memory is PSS."""
    if 0 < queued < 100 or 0 < finished < _ROUNDS:
        raise click.UsageError("There are too few jobs to measure a tenth of them.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the pools are stopped
    for table in report(queued, finished, per_cluster, dispatched):
        click.echo(f"{table}\n")


if __name__ == "__main__":
    main()
