"""condor_submit_dag"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from ...scheduler.dagman.options import DagFiles, DagOptions
from ...scheduler.dagman.submit_file import Extras, prepare
from ...shared.client import Schedd
from ...shared.errors import KunturError
from ...shared.macros import MacroError
from ...shared.submit import Description, Options, build, listing
from ..options import option, unsupported, without_effect
from ._dag_options import DagCommand, dag_options
from ._warnings import warnings_last

_RULE = "-" * 71
_NESTED = "A sub-DAG's submit file is written when its node starts."


@click.command(cls=DagCommand)
@click.argument("dags", nargs=-1, required=True, metavar="FILE...")
@dag_options
@option("-no_submit", shortest="-no_s", is_flag=True, help="Only write FILE.condor.sub.")
@option(
    "-update_submit",
    shortest="-up",
    is_flag=True,
    help="Replace FILE.condor.sub, and keep the last run's other files.",
)
@option(
    "-batch-name",
    "-batch_name",
    shortest="-bat",
    metavar="NAME",
    help="The batch name of the DAG and its nodes; by default FILE+CLUSTER.",
)
@option(
    "-append",
    shortest="-a",
    multiple=True,
    metavar="LINE",
    help="Add this line to FILE.condor.sub. May be repeated.",
)
@option("-insert_sub_file", shortest="-insert", metavar="FILE", help="Add this file's lines to it.")
@option("-remote", shortest="-r", metavar="SCHEDD", help="Submit to this schedd.")
@without_effect("-do_recurse", _NESTED, shortest="-do_rec")
@without_effect("-no_recurse", _NESTED, shortest="-no_rec")
@unsupported("-load_save", "Use a rescue file, with -dorescuefrom.", shortest="-load")
@unsupported("-dumprescue", "Use -no_submit to check a DAG.", shortest="-dump")
@unsupported("-valgrind", "Its DAGMan is written in Python.", shortest="-val")
@unsupported("-schedd-address-file", "Name the schedd with -remote.")
@unsupported("-schedd-daemon-ad-file", "Name the schedd with -remote.")
def command(
    no_submit: bool,
    update_submit: bool,
    batch_name: str | None,
    append: Sequence[str],
    insert_sub_file: str | None,
    remote: str | None,
    **for_dagman: Any,
) -> None:
    """Check a DAG file, and queue the job that runs its nodes in order.

    A cycle, an unknown node or a syntax error is refused, with its line. If the last run failed,
    the DAG goes on from its rescue file. FILE.dagman.out tells its progress, and
    `condor_wait FILE.dagman.log` waits for its end. Several files run as one DAG.
    """
    options = DagOptions(**for_dagman)
    warn = warnings_last()
    try:
        with Schedd(remote) as schedd:
            if not no_submit:
                schedd.info()  # without a pool, no file is touched
            extras = Extras(update_submit, batch_name, insert_sub_file, append)
            dag, files, rescue = prepare(options, extras)
            for warning in dag.warnings:
                warn(warning)
            if rescue:
                print(f"Running rescue DAG {rescue}")
            _list(files)
            if no_submit:
                print("-no_submit given, not submitting DAG to HTCondor.  You can do this with:")
                print(f'"condor_submit {files.submit}"')
            else:
                _submit(schedd, files.submit, warn)
            print(_RULE)
    except MacroError as error:
        raise KunturError(f"ERROR: {error}") from None


def _submit(schedd: Schedd, path: str, warn: Callable[[str], None]) -> None:
    try:
        description = Description.from_file(path)
        clusters = build(description, schedd.config, schedd.new_cluster, Options(warn=warn))
        schedd.submit(clusters)
    except KunturError:
        os.unlink(path)  # or the next try would need -force
        raise
    print("Submitting job(s).")
    sys.stdout.writelines(listing.totals(clusters, "submitted"))


def _list(files: DagFiles) -> None:
    print(f"\n{_RULE}")
    for what, path in (
        ("File for submitting this DAG to HTCondor", files.submit),
        ("Log of DAGMan debugging messages", files.debug),
        ("Log of HTCondor library output", files.output),
        ("Log of HTCondor library error messages", files.error),
        ("Log of the life of condor_dagman itself", files.log),
    ):
        print(f"{what:<51}: {path}")
    print()
