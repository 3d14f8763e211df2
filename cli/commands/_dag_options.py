"""The options that condor_submit_dag takes and hands on to condor_dagman."""

import re

import click

from ..options import Callback, CondorCommand, option, without_effect

_COUNT = click.IntRange(0)
_NOTIFICATIONS = click.Choice(["never", "complete", "error", "always"], case_sensitive=False)


class DagCommand(CondorCommand):
    """DAGMan's options have any letter case."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lowered = [word.lower() if re.fullmatch(r"--?[A-Za-z_-]+", word) else word for word in args]
        return super().parse_args(ctx, lowered)


def dag_options(callback: Callback) -> Callback:
    limits = [
        ("-maxjobs", "-maxj", "The most nodes in the queue at once"),
        ("-maxidle", "-maxi", "The most idle jobs before nodes are kept back"),
        ("-maxpre", "-maxpr", "The most PRE scripts at once"),
        ("-maxpost", "-maxpo", "The most POST scripts at once"),
        ("-maxhold", "-maxh", "The most HOLD scripts at once"),
    ]
    options = [
        *(
            option(name, shortest=shortest, type=_COUNT, metavar="N", help=f"{text}; 0 for any.")
            for name, shortest, text in limits
        ),
        option(
            "-force",
            shortest="-f",
            is_flag=True,
            help="Run from the start: replace the last run's files and rename its rescue files.",
        ),
        option("-priority", shortest="-p", type=int, metavar="N", help="Add N to every node's."),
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
        option("-config", shortest="-con", metavar="FILE", help="Settings for this DAG."),
        option(
            "-usedagdir",
            shortest="-usedag",
            is_flag=True,
            help="Take a DAG file's relative paths from its own folder.",
        ),
        option("-outfile_dir", shortest="-out", metavar="DIR", help="Where .dagman.out goes."),
        option("-dagman", shortest="-dagm", metavar="PROGRAM", help="Run this as condor_dagman."),
        option(
            "-alwaysrunpost",
            shortest="-alwaysrun",
            is_flag=True,
            help="Run a POST script even if the PRE script failed.",
        ),
        option("-dontalwaysrunpost", shortest="-dontal", is_flag=True, help="Do not."),
        option(
            "-import_env",
            shortest="-imp",
            is_flag=True,
            help="Give DAGMan and its scripts your whole environment.",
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
        option(
            "-suppress_notification",
            shortest="-sup",
            is_flag=True,
            help="Send no mail about the nodes' jobs, whatever their submit files say.",
        ),
        option("-dont_suppress_notification", shortest="-dont_sup", is_flag=True, help="Send it."),
        without_effect("-debug", "Its log has one level.", shortest="-de", takes_value=True),
        without_effect("-verbose", "Its messages have one level.", shortest="-verb"),
        without_effect("-allowversionmismatch", "It compares no versions.", shortest="-allowver"),
        without_effect("-dorecovery", "A DAG that has a lock file resumes.", shortest="-dorec"),
        without_effect("-submitmethod", "Nodes are submitted directly.", takes_value=True),
    ]
    for each in reversed(options):
        callback = each(callback)
    return callback
