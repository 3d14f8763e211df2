"""Finds a cluster's result files for a laptop, which takes no path of its own from the host."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

from ...job import queue_variables, spooling
from ...system.paths import local_path
from .. import Schedd, Selection
from ..auto_fetch import OutputFetcher
from ..spooling.record import SubmitRecord
from .files import FileReader, read_here, read_through
from .runs import LatestRun


def locate_results(
    schedd: Schedd, runs: Sequence[LatestRun]
) -> tuple[Sequence[LatestRun], FileReader]:
    """The runs, and what reads their files: here once they are fetched, or else on the host."""
    recorded: list[LatestRun] = []
    for _, alike in groupby(sorted(runs, key=lambda run: run.job), lambda run: run.job.cluster):
        wanted = list(alike)
        if len(found := _as_recorded(schedd, wanted)) < len(wanted):
            return runs, partial(read_through, schedd)
        recorded += found
    if clusters := sorted({run.job.cluster for run in runs}):
        # A file that does not arrive gets a note in the table.
        OutputFetcher(Selection(clusters=clusters), lambda _: None).finish(schedd)
    by_job = {run.job: run for run in recorded}
    return [by_job[run.job] for run in runs], read_here


def _as_recorded(schedd: Schedd, runs: list[LatestRun]) -> list[LatestRun]:
    """Those of one cluster that this computer submitted, with the folder and variables it gave."""
    first, found = schedd.find(runs[0].job), []
    with SubmitRecord.open(first.string(spooling.RECORD) if first else "") as record:
        for run in runs:
            if record and (ad := record.job(run.original.proc)) is not None:
                names = queue_variables.decode(ad.text(queue_variables.NAMES))
                values = queue_variables.decode(ad.text(queue_variables.VALUES))
                own = run._replace(
                    folder=local_path(ad.string("Iwd")),
                    variables=dict(zip(names, values, strict=False)),
                    has_renamed_outputs=True,  # perhaps: a fetch renames, and the host cannot tell
                )
                found.append(own)
    return found
