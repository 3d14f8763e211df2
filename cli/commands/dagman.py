"""condor_dagman"""

import os
from typing import Any

import click

from ...scheduler.dagman.options import DagOptions
from ...scheduler.dagman.startup import run_dag
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ..options import option
from ._dag_options import DagCommand, dag_options


@click.command(cls=DagCommand)
@option("-dag", "dags", multiple=True, required=True, metavar="FILE", help="A DAG file to run.")
@dag_options
# A submit file that HTCondor wrote has these, which are about its own processes.
@option("-p", hidden=True, expose_value=False)
@option("-f", hidden=True, expose_value=False, is_flag=True)
@option("-l", hidden=True, expose_value=False)
@option("-lockfile", hidden=True, expose_value=False)
@option("-csdversion", hidden=True, expose_value=False)
def command(**options: Any) -> None:
    """Run a DAG. This is the program of the job that condor_submit_dag queues.

    It exits with 0 if the DAG succeeded, 1 if it failed, 2 if it was removed, or with the value
    that ABORT-DAG-ON gives. If it is killed, the schedd starts it again and it resumes.
    """
    try:
        job = JobId.parse(os.environ.get("CONDOR_ID", ""))
    except ValueError:
        raise KunturError("condor_dagman runs as a job. Start it with condor_submit_dag.") from None
    click.get_current_context().exit(run_dag(DagOptions(**options), job))
