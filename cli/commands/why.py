"""kuntur why"""

import json

import click

from ...shared.client import Schedd
from ..options import CondorCommand, option
from ..output.table import show
from ..why.explain import explain
from ..why.subjects import find_subject
from ..why.text import answer_lines, as_plain


@click.command(cls=CondorCommand)
@click.argument("subject", metavar="JOB|CLUSTER|DAG")
@option("--json", "as_json", is_flag=True, help="Print the answer as one JSON object.")
@option("--group", metavar="NAME", help="Only this group, named as the answer has it in brackets.")
@option("--ids", is_flag=True, help="Print nothing but the jobs' ids, for another command.")
def command(subject: str, as_json: bool, group: str | None, ids: bool) -> None:
    """Say why jobs are idle, held, stalled or have failed, and what to do about it.

    A job is 12.3 and a cluster is 12; a DAG is its job's number or its file. The jobs of a cluster
    or a DAG are grouped by cause. Jobs that have left the queue are explained too.
    """
    if as_json and ids:
        raise click.UsageError("--json cannot go with --ids")
    with Schedd() as schedd:
        answer = explain(schedd, find_subject(schedd, subject))
    if group is not None:
        answer = answer.only(group)
    if ids:
        show(str(job) for each in answer.groups for job in each.jobs)
    elif as_json:
        print(json.dumps(as_plain(answer), indent=2))
    else:
        show(answer_lines(answer))
