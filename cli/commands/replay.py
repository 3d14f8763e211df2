"""kuntur replay: runs a job in a local folder. The work is done by `worker.replay`."""

import asyncio
import os
import shlex

import click

from ...shared.client import Schedd, Selection
from ...shared.client.selection import parse_id
from ...shared.client.text import printable
from ...shared.client.why.ended import how_it_exited
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...worker.replay.original import find_original
from ...worker.replay.prepare import prepare
from ...worker.replay.run import SCRIPT, run, run_job, write_script
from ..options import CondorCommand, flag, option


@click.command(cls=CondorCommand)
@click.argument("word", metavar="JOB")
@option("--dir", "folder", metavar="FOLDER", help="A new or empty folder; ./replay-JOB by default.")
@flag("--prepare", "only_prepare", help="Print the command, and do not run it.")
@flag("--shell", help="Open a shell in the folder, with the job's environment.")
@option(
    "--copy-limit",
    type=click.IntRange(min=0),
    default=500,
    metavar="MB",
    help="How much of the submit folder to copy for a job that runs in it: 500.",
)
def command(
    word: str, folder: str | None, only_prepare: bool, shell: bool, copy_limit: int
) -> None:
    """Run one of your jobs in a local folder, with its inputs, arguments and environment.

    The job may be queued, held, running or in the history, and is left as it is. It works on
    copies, and its stdout and stderr come to yours. The exit status is the job's.
    """
    if only_prepare and shell:
        raise click.UsageError("--prepare cannot go with --shell")
    with Schedd() as schedd:
        name = _job_named(schedd, word)
        original = find_original(schedd, name, _warn)
    launch, environment = asyncio.run(prepare(original, folder, copy_limit, schedd.config, _warn))
    script = write_script(launch)
    if only_prepare:
        _say(f"{launch.cwd} is ready. This runs {shlex.join(launch.argv)} there:")
        click.echo(shlex.quote(script))
        return
    if shell:
        _say(f"A shell in {launch.cwd}. To run the job: {SCRIPT}")
        terminal = {"TERM": os.environ["TERM"]} if "TERM" in os.environ else {}
        status = run([os.environ.get("SHELL") or "/bin/sh"], launch.cwd, environment | terminal)
    else:
        _say(f"Replaying job {name} in {launch.cwd}")
        status = run_job(launch)
        before = how_it_exited(original.job)
        _say(f"The replay ended with status {status}." + (before and f" In the pool it {before}."))
    click.get_current_context().exit(status)


def _job_named(schedd: Schedd, word: str) -> JobId:
    """The job that a word names. A cluster of one job stands for that job."""
    if (named := parse_id(word)) is None:
        raise KunturError(printable(f"{word} is not a job like 12.3."))
    if isinstance(named, JobId):
        return named
    first, cluster = JobId(named, 0), Selection(clusters=[named])
    for ask in (schedd.query, schedd.history):
        if any(ad.integer("TotalSubmitProcs") > 1 for ad in ask(cluster, ["TotalSubmitProcs"], 1)):
            raise KunturError(f"Cluster {first.cluster} has several jobs. Name one, like {first}.")
    return first


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _warn(text: str) -> None:
    _say(f"WARNING: {text}")
