"""condor_run: runs a shell command as a job, and waits for its output."""

import contextlib
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click

from ...shared.classad import literal
from ...shared.client import Schedd, Selection
from ...shared.client.log_waiter import LogWaiter, log_reader
from ...shared.client.selection import all_of
from ...shared.config.detected import named_host
from ...shared.errors import KunturError
from ...shared.eventlog.events import Event, EventType
from ...shared.submit import Description, SubmitOptions, build
from ..options import CondorCommand, option
from ..output.warnings import warn

_MACHINE_VARIABLES = {"CONDOR_ARCH": "Arch", "CONDOR_OPSYS": "OpSys"}


@click.command(cls=CondorCommand, context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="SHELL-COMMAND")
@option("-universe", shortest="-u", default="vanilla", metavar="NAME", help="The job's universe.")
@option(
    "-append",
    shortest="-a",
    multiple=True,
    metavar="LINE",
    help="Add a line, such as request_memory=1024, to the job's description. May be repeated.",
)
def command(words: Sequence[str], universe: str, append: Sequence[str]) -> None:
    """Run a shell command as a job, wait for it, and print its output.

    It runs in this folder, which the machine must share, with this environment and $SHELL. The exit
    status is the command's. Interrupting condor_run removes the job. The variables CONDOR_ARCH,
    CONDOR_OPSYS and CONDOR_REQUIREMENTS narrow the choice of machines.

    From a laptop it runs with /bin/sh in an empty folder, and the files that it makes come back.
    """
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    # The job may run elsewhere, so its files have to be in the folder that is shared.
    with tempfile.TemporaryDirectory(
        prefix=".condor_run.", dir=".", ignore_cleanup_errors=True
    ) as made:
        folder = Path(Path(made).name)
        _write_script(folder / "run", " ".join(words))
        description = Description.from_mapping(_commands(folder, universe, os.environ))
        status = _run(description._replace(append=append, queue="1"), folder / "log")
        for name, stream in (("out", sys.stdout), ("err", sys.stderr)):
            with contextlib.suppress(FileNotFoundError), open(folder / name, "rb") as returned:
                shutil.copyfileobj(returned, stream.buffer)
                stream.flush()
    click.get_current_context().exit(status)


def _write_script(path: Path, line: str) -> None:
    """Put the command in a file, away from the submit language and its own use of `$(`."""
    shell = (not named_host() and os.environ.get("SHELL")) or "/bin/sh"
    path.write_bytes(os.fsencode(f"#!/bin/sh\nexec {shlex.join([shell, '-c', line])}\n"))
    path.chmod(0o755)


def _commands(folder: Path, universe: str, environ: Mapping[str, str]) -> dict[str, object]:
    wanted = [
        f"{attribute} == {literal(environ[variable])}"
        for variable, attribute in _MACHINE_VARIABLES.items()
        if environ.get(variable)
    ]
    return {
        "universe": universe,
        "executable": f"{folder}/run",
        "output": f"{folder}/out",
        "error": f"{folder}/err",
        "log": f"{folder}/log",
        **({} if named_host() else {"getenv": "true", "should_transfer_files": "NO"}),
        "requirements": all_of([*wanted, environ.get("CONDOR_REQUIREMENTS", "")]),
    }


def _run(description: Description, log: Path) -> int:
    options = SubmitOptions(warn=warn)
    with Schedd() as schedd:
        clusters = build(description, schedd.config, schedd.new_cluster, options)
        try:
            for warning in schedd.submit(clusters):
                warn(warning)
            status = _exit_status(log)
            if schedd.is_remote:
                from ...shared.client.auto_fetch import fetch_patiently

                fetch_patiently(Selection(clusters=[clusters[0].id]), warn)
            return status
        except BaseException:
            with contextlib.suppress(KunturError):
                schedd.act("remove", Selection(clusters=[cluster.id for cluster in clusters]))
            raise


def _events(log: Path) -> Iterator[Event]:
    reader = log_reader(log)
    waiter = LogWaiter(reader)
    waiter.wait_until_made()
    while True:
        yield from reader.read()
        waiter.wait_for_more()


def _exit_status(log: Path) -> int:
    for event in _events(log):
        details = event.details
        if event.type == EventType.JOB_TERMINATED:
            if "TerminatedBySignal" in details:
                return 128 + int(str(details["TerminatedBySignal"]))
            return int(str(details["ReturnValue"]))
        if event.type == EventType.JOB_HELD:
            raise KunturError(f"The job was held, and is now removed: {details.get('HoldReason')}")
        if event.type == EventType.JOB_ABORTED:
            break
    raise KunturError("The job was removed before it finished.")
