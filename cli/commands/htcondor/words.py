"""The click class of `htcondor` and of its nouns, and what several verbs share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from ....shared.client import Schedd
from ....shared.client.why.submit_warnings import unmatchable_warnings
from ....shared.errors import KunturError
from ....shared.job.submission import Cluster
from ....shared.macros import MacroError
from ....shared.submit import SubmitOptions
from ...options import CondorCommand, flag
from ...output.warnings import warnings_last

skip_history_option = flag("--skip-history", help="Look only in the queue.")


class WordGroup(click.Group):
    """Nouns, or one noun's verbs. `refused` says what to use for each that Kuntur lacks."""

    command_class = CondorCommand

    def __init__(self, *args: Any, refused: Mapping[str, str] = {}, **settings: Any) -> None:
        settings.setdefault("subcommand_metavar", "VERB [ARGS]...")
        settings["context_settings"] = {"help_option_names": ["-h", "-help", "--help"]}
        super().__init__(*args, **settings)
        self._refused = refused

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if advice := self._refused.get(cmd_name):
            named = f"{ctx.command_path} {cmd_name}"
            raise KunturError(f"Error: Kuntur does not support `{named}`. {advice}")
        return super().get_command(ctx, cmd_name)


@contextmanager
def submitting() -> Iterator[tuple[Schedd, SubmitOptions]]:
    """What a `submit` verb needs. A mistake in a file is reported as condor_submit does it."""
    try:
        with Schedd() as schedd:
            yield schedd, SubmitOptions(warn=warnings_last())
    except MacroError as error:
        raise KunturError(f"ERROR: {error}") from None


def queue(schedd: Schedd, clusters: Sequence[Cluster], options: SubmitOptions) -> None:
    """Queue all the clusters or none, and warn of jobs that no machine could run."""
    if not clusters:
        raise KunturError("ERROR: there is no job to submit.")
    for warning in schedd.submit(clusters):
        options.warn(warning)
    for warning in unmatchable_warnings(schedd, [cluster.id for cluster in clusters]):
        options.warn(warning)
