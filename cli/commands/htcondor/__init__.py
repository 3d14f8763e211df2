"""The `htcondor` command, with a module for each of its nouns."""

import click

from ...common_options import show_version
from . import dag, eventlog, job, jobset
from .words import WordGroup

_NO_DAEMONS = "Use `kuntur ps` or `kuntur doctor`."


def _warn_of_verbosity(_context: click.Context, option: click.Parameter, given: int) -> None:
    if given:
        warning = f"Warning: {option.opts[0]} has no effect in Kuntur. Its messages have one level."
        click.echo(warning, err=True)


@click.group(
    "htcondor",
    cls=WordGroup,
    commands=[job.job, dag.dag, jobset.jobset, eventlog.eventlog],
    subcommand_metavar="NOUN VERB [ARGS]...",
    refused={
        "annex": "Start a worker on the other system with `kuntur join`.",
        "ap": "Use `condor_status -schedd`.",
        "cm": _NO_DAEMONS,
        "credential": "It forwards no credentials; send a token as an input file.",
        "ep": "Use condor_status.",
        "ocu": "Use group quotas to keep room for a user.",
        "server": _NO_DAEMONS,
        "snake": "Run Snakemake itself, with its HTCondor executor.",
    },
)
@click.option(
    "-V",
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=show_version,
    help="Show the version and exit.",
)
@click.option(
    *("-v", "--verbose"), count=True, hidden=True, expose_value=False, callback=_warn_of_verbosity
)
@click.option(
    *("-q", "--quiet"), count=True, hidden=True, expose_value=False, callback=_warn_of_verbosity
)
def command() -> None:
    """Submit and follow jobs, DAGs and job sets, and summarize event logs.

    A noun is followed by a verb, as in `htcondor job status 12.0`. Each takes --help.
    """
