"""kuntur saved-results: lists and deletes the results that `reuse_results` has saved."""

from collections.abc import Sequence

import click

from ...shared.client import Schedd
from ...shared.client.selection import is_id, select
from ...shared.client.text import local_time, plural
from ...shared.errors import KunturError
from ...shared.protocol.client.saved_results import ForgetResults, ListSavedResults, SavedResults
from ..options import CondorCommand, flag
from ..output.table import Column, print_lines, table


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | JOB]...")
@flag("--forget", help="Delete the results that the named jobs made.")
@flag("--forget-all", help="Delete all your saved results.")
def command(words: Sequence[str], forget: bool, forget_all: bool) -> None:
    """List or delete the results that reuse_results has saved for you.

    Each is listed under the cluster of the job that really ran. A job whose saved result has been
    deleted runs again. Your own copies of the outputs are left as they are.
    """
    if bool(words) != forget or (forget and forget_all):
        raise click.UsageError("give --forget with clusters or jobs, or --forget-all alone")
    if odd := [word for word in words if not is_id(word)]:
        raise click.UsageError(
            f"expected a cluster such as 12, or a job such as 12.3, not {odd[0]}"
        )
    with Schedd() as schedd:
        if not (forget or forget_all):
            _show(schedd.call(ListSavedResults()))
            return
        named = select(words)
        count = schedd.call(ForgetResults(named.clusters, named.jobs, forget_all))
    if forget and not count:
        raise KunturError(
            "No saved result was made by those jobs. If they reused one, `kuntur why` names the "
            "job that made it."
        )
    print(f"Deleted {plural(count, 'saved result')}.")


def _show(saved: SavedResults) -> None:
    columns = [Column("CLUSTER"), Column("RESULTS"), Column("MIB"), Column("LAST USED")]
    rows = [
        [str(cluster), f"{results:,}", f"{size / 2**20:,.1f}", local_time(int(last_used))]
        for cluster, results, size, last_used in saved.clusters
    ]
    if rows:
        print_lines(table(columns, rows))
    count = plural(sum(each.results for each in saved.clusters), "saved result")
    size = sum(each.size for each in saved.clusters)
    print(f"{count}, in {size / 2**20:,.1f} of {saved.quota // 2**20:,} MiB.")
