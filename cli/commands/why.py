"""kuntur why: prints the explanation that `shared.client.why` gives."""

import json

import click

from ...shared.client import Schedd
from ...shared.client.selection import find_job_or_cluster
from ...shared.client.why.explain import explain
from ...shared.client.why.explanation import explanation_lines, to_json
from ..common_options import name_option, pool_option
from ..options import CondorCommand, flag, option
from ..output.table import print_lines


@click.command(cls=CondorCommand)
@click.argument("subject", metavar="JOB|CLUSTER|DAG")
@flag("--json", "as_json", help="Print the answer as one JSON object.")
@option("--group", metavar="NAME", help="Only this group, named as the answer has it in brackets.")
@flag("--ids", help="Print nothing but the jobs' ids, for another command.")
@name_option
@pool_option
def command(
    subject: str, as_json: bool, group: str | None, ids: bool, name: str | None, pool: str | None
) -> None:
    """Say why jobs are idle, held, stalled or have failed, and what to do about it.

    A job is 12.3 and a cluster is 12; a DAG is its job's number or its file. The jobs of a cluster
    or a DAG are grouped by cause. Jobs that have left the queue are explained too. With -name, so
    are those of another submit host, without their stderr.
    """
    if as_json and ids:
        raise click.UsageError("--json cannot go with --ids")
    if ids and (name or pool):
        raise click.UsageError(
            "--ids cannot go with -name or -pool: a command that took the ids would act on this "
            "host's jobs of those numbers. Use --json, or log in to that host."
        )
    with Schedd(name, pool) as schedd:
        explanation = explain(schedd, find_job_or_cluster(schedd, subject))
    if group is not None:
        explanation = explanation.only(group)
    if ids:
        print_lines(str(job) for each in explanation.groups for job in each.jobs)
    elif as_json:
        print(json.dumps(to_json(explanation), indent=2))
    else:
        print_lines(explanation_lines(explanation))
