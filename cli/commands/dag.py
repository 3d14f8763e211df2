"""condor_submit_dag, which queues a DAG, and condor_dagman, the job that runs it."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from ...scheduler.dagman.options import DagFiles, DagOptions
from ...scheduler.dagman.submit_file import SubmitFileOptions, prepare_dag
from ...shared.client import Schedd
from ...shared.config.detected import named_host
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.job.submission import Cluster
from ...shared.macros import MacroError
from ...shared.submit import Description, SubmitOptions, build, listing
from ...shared.system.process_title import set_process_title
from ..laptop import remote_option
from ..options import (
    CondorCommand,
    flag,
    option,
    stacked,
    unsupported,
    without_effect,
)
from ..output.warnings import warnings_last

_COUNT = click.IntRange(0)
_NOTIFICATIONS = click.Choice(["never", "complete", "error", "always"], case_sensitive=False)
_LIMITS = [
    ("-maxjobs", "-maxj", "The most nodes in the queue at once"),
    ("-maxidle", "-maxi", "The most idle jobs before nodes are kept back"),
    ("-maxpre", "-maxpr", "The most PRE scripts at once"),
    ("-maxpost", "-maxpo", "The most POST scripts at once"),
    ("-maxhold", "-maxh", "The most HOLD scripts at once"),
]
_RULE = "-" * 71
_NESTED = "A sub-DAG's submit file is written when its node starts."


class DagCommand(CondorCommand):
    """A command whose options may have any letter case, as DAGMan's do."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lowered = [word.lower() if re.fullmatch(r"--?[A-Za-z_-]+", word) else word for word in args]
        return super().parse_args(ctx, lowered)


# The options that condor_submit_dag takes and hands on to condor_dagman.
dag_options = stacked(
    *(
        option(name, shortest=shortest, type=_COUNT, metavar="N", help=f"{text}; 0 for any.")
        for name, shortest, text in _LIMITS
    ),
    flag(
        "-force",
        shortest="-f",
        help="Run from the start: replace the last run's files and rename its rescue files.",
    ),
    option(
        "-priority", shortest="-p", type=int, metavar="N", help="Add N to every node's priority."
    ),
    option(
        "-autorescue",
        shortest="-auto",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="Whether to go on from the newest rescue file.",
    ),
    option(
        "-dorescuefrom",
        shortest="-dores",
        type=_COUNT,
        metavar="N",
        help="Go on from rescue file N, and rename later ones.",
    ),
    option(
        "-load_save",
        shortest="-load",
        metavar="FILE",
        help="Go on from this save file, which is in save_files unless it names a folder.",
    ),
    option("-config", shortest="-con", metavar="FILE", help="Settings for this DAG."),
    flag(
        "-usedagdir",
        shortest="-usedag",
        help="Take a DAG file's relative paths from its own folder.",
    ),
    option("-outfile_dir", shortest="-out", metavar="DIR", help="Where .dagman.out goes."),
    option("-dagman", shortest="-dagm", metavar="PROGRAM", help="Run this as condor_dagman."),
    flag(
        "-alwaysrunpost",
        shortest="-alwaysrun",
        help="Run a POST script even if the PRE script failed.",
    ),
    flag(
        "-dontalwaysrunpost",
        shortest="-dontal",
        help="Skip a POST script if the PRE script failed.",
    ),
    flag(
        "-import_env", shortest="-imp", help="Give DAGMan and its scripts your whole environment."
    ),
    option(
        "-include_env",
        shortest="-inc",
        multiple=True,
        metavar="A,B",
        help="Give them these of its variables.",
    ),
    option("-insert_env", multiple=True, metavar="A=1;B=2", help="Give them these values."),
    option(
        "-notification",
        shortest="-not",
        type=_NOTIFICATIONS,
        metavar="WHEN",
        help="Mail about DAGMan's own job: Never, Complete, Error or Always.",
    ),
    flag(
        "-suppress_notification",
        shortest="-sup",
        help="Send no mail about the nodes' jobs, whatever their submit files say.",
    ),
    flag(
        "-dont_suppress_notification",
        shortest="-dont_sup",
        help="Send the mail that the nodes' submit files ask for.",
    ),
    without_effect("-debug", "Its log has one level.", shortest="-de", takes_value=True),
    without_effect("-verbose", "Its messages have one level.", shortest="-verb"),
    without_effect("-allowversionmismatch", "It compares no versions.", shortest="-allowver"),
    without_effect("-dorecovery", "A DAG that has a lock file resumes.", shortest="-dorec"),
    without_effect("-submitmethod", "Nodes are submitted directly.", takes_value=True),
)


@click.command(cls=DagCommand)
@click.argument("dags", nargs=-1, required=True, metavar="FILE...")
@dag_options
@flag("-no_submit", shortest="-no_s", help="Only write FILE.condor.sub.")
@flag(
    "-update_submit",
    shortest="-up",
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
@remote_option
@without_effect("-do_recurse", _NESTED, shortest="-do_rec")
@without_effect("-no_recurse", _NESTED, shortest="-no_rec")
@unsupported("-dumprescue", "Use -no_submit to check a DAG.", shortest="-dump")
@unsupported("-valgrind", "Its DAGMan is written in Python.", shortest="-val")
@unsupported("-schedd-address-file", "Name the host with -remote.")
@unsupported("-schedd-daemon-ad-file", "Name the host with -remote.")
def submit_dag(
    no_submit: bool,
    update_submit: bool,
    batch_name: str | None,
    append: Sequence[str],
    insert_sub_file: str | None,
    **for_dagman: Any,
) -> None:
    """Check a DAG file, and queue the job that runs its nodes in order.

    A cycle, an unknown node or a syntax error is refused, with its line. If the last run failed,
    the DAG goes on from its rescue file. FILE.dagman.out tells its progress, and
    `condor_wait FILE.dagman.log` waits for its end. Several files run as one DAG.
    """
    options = DagOptions(**for_dagman)
    extras = SubmitFileOptions(update_submit, batch_name, insert_sub_file, append)
    warn = warnings_last()
    try:
        if named_host():
            from ._remote_dag import submit_on_host

            words = [*options.dags, *options.arguments()[2 * len(options.dags) :]]
            words += [*extras.arguments(), *["-no_submit"] * no_submit]
            submit_on_host(options, ["submit_dag", *words])
        with Schedd() as schedd:
            if not no_submit:
                schedd.info()  # without a pool, no file is touched
            dag, files, rescue = prepare_dag(options, extras)
            for warning in dag.warnings:
                warn(warning)
            if rescue:
                print(f"Running rescue DAG {rescue}")
            _list(files)
            if no_submit:
                print("-no_submit given, not submitting DAG to HTCondor.  You can do this with:")
                print(f'"condor_submit {files.submit}"')
            else:
                clusters = queue_dagman(schedd, files.submit, warn)
                print("Submitting job(s).")
                sys.stdout.writelines(listing.totals(clusters, "submitted"))
            print(_RULE)
    except MacroError as error:
        raise KunturError(f"ERROR: {error}") from None


def queue_dagman(schedd: Schedd, path: str, warn: Callable[[str], None]) -> list[Cluster]:
    try:
        description = Description.from_file(path)
        clusters = build(description, schedd.config, schedd.new_cluster, SubmitOptions(warn=warn))
        for warning in schedd.submit(clusters):
            warn(warning)
    except KunturError:
        os.unlink(path)  # or the next try would need -force
        raise
    return clusters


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


@click.command(cls=DagCommand)
@option("-dag", "dags", multiple=True, required=True, metavar="FILE", help="A DAG file to run.")
@dag_options
# A submit file that HTCondor wrote has these, which are about its own processes.
@option("-p", hidden=True, expose_value=False)
@flag("-f", hidden=True, expose_value=False)
@option("-l", hidden=True, expose_value=False)
@option("-lockfile", hidden=True, expose_value=False)
@option("-csdversion", hidden=True, expose_value=False)
def dagman(**options: Any) -> None:
    """Run a DAG. This is the program of the job that condor_submit_dag queues.

    It exits with 0 if the DAG succeeded, 1 if it failed, 2 if it was removed, or with the value
    that ABORT-DAG-ON gives. If it is killed, the schedd starts it again and it resumes.
    """
    from ...scheduler.dagman.manager import run_dag  # which condor_submit_dag does not need

    try:
        job = JobId.parse(os.environ.get("CONDOR_ID", ""))
    except ValueError:
        raise KunturError("condor_dagman runs as a job. Start it with condor_submit_dag.") from None
    set_process_title("dagman", job, *options["dags"])
    click.get_current_context().exit(run_dag(DagOptions(**options), job))
