"""condor_tail: prints the end of a running job's files, which the schedd fetches."""

import sys
import time
from collections.abc import Sequence
from functools import partial

import click

from ...shared.client import RefusedError, Schedd, Selection
from ...shared.client.selection import parse_id
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.job.status import ON_A_MACHINE, JobStatus
from ...shared.protocol.client.jobs import PeekSource
from ..common_options import schedd_options
from ..options import CondorCommand, flag, option

_POLL_SECONDS = 0.5
_PIECE_BYTES = 2**20
_GRACE_SECONDS = 5  # for a job whose files are gone to be seen to have ended


@click.command(cls=CondorCommand)
@click.argument("job", metavar="CLUSTER.PROC")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@flag("-follow", shortest="-f", help="Go on printing until the job stops running.")
@option(
    "-maxbytes",
    shortest="-m",
    type=click.IntRange(1, 2**40),
    default=1024,
    metavar="N",
    help="Start this many bytes before the end. The default is 1024.",
)
@flag("-stderr", shortest="-s", help="Print the job's standard error instead.")
@flag("-no-stdout", shortest="-no", help="Leave out the job's standard output.")
@flag("-auto-retry", shortest="-au", help="Wait for an idle job to start.")
@schedd_options
def command(
    job: str,
    files: Sequence[str],
    follow: bool,
    maxbytes: int,
    stderr: bool,
    no_stdout: bool,
    auto_retry: bool,
    name: str | None,
    pool: str | None,
) -> None:
    """Print the end of a running job's output, or of files in its sandbox.

    The bytes come from the machine on which the job runs, so nothing needs to have been sent back.
    """
    if (named := parse_id(job)) is None:
        raise click.UsageError(f"expected a job such as 12.0, not {job}")
    job_id = named if isinstance(named, JobId) else JobId(named, 0)
    sources: list[tuple[PeekSource, str]] = [("stderr", "")] if stderr else []
    if not (no_stdout or stderr or files):
        sources.append(("stdout", ""))
    sources += [("file", file) for file in files]
    if not sources:
        raise click.UsageError("-no-stdout leaves nothing to print; add -stderr or a file")
    with Schedd(name, pool) as schedd:
        tails = [TailedFile(schedd, job_id, *source) for source in sources]
        _start(schedd, job_id, tails, maxbytes, auto_retry)
        if follow:
            _follow(schedd, job_id, tails)


class TailedFile:
    """One file of a running job, and how far it has been printed."""

    def __init__(self, schedd: Schedd, job: JobId, source: PeekSource, name: str) -> None:
        self._peek = partial(schedd.peek, job, source, name)
        self.offset = 0

    def seek_last(self, count: int) -> None:
        begin, data = self._peek(None, 1)
        self.offset = max(begin + len(data) - count, 0)

    def copy(self) -> None:
        while True:
            begin, data = self._peek(self.offset, _PIECE_BYTES)
            self.offset = begin + len(data)
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            if len(data) < _PIECE_BYTES:
                return


def _status(schedd: Schedd, job: JobId) -> int | None:
    found = list(schedd.query(Selection(jobs=[job]), ["JobStatus"]))
    return found[0].integer("JobStatus") if found else None


def _start(schedd: Schedd, job: JobId, tails: Sequence[TailedFile], count: int, wait: bool) -> None:
    while (status := _status(schedd, job)) == JobStatus.IDLE and wait:
        time.sleep(_POLL_SECONDS)
    if status is None:
        raise KunturError(f"No such job: {job}")
    if status not in ON_A_MACHINE:
        raise KunturError(f"Job {job} is not running.")
    deadline = time.monotonic() + _GRACE_SECONDS * wait
    for tail in tails:
        while True:
            try:
                tail.seek_last(count)
                break
            except RefusedError:  # a job that has only just started may have no files yet
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_POLL_SECONDS)
        tail.copy()


def _follow(schedd: Schedd, job: JobId, tails: Sequence[TailedFile]) -> None:
    last_read = time.monotonic()
    while _status(schedd, job) in ON_A_MACHINE:
        time.sleep(_POLL_SECONDS)
        try:
            for tail in tails:
                tail.copy()
            last_read = time.monotonic()
        except RefusedError:
            overdue = time.monotonic() > last_read + _GRACE_SECONDS
            if overdue and _status(schedd, job) == JobStatus.RUNNING:
                raise
