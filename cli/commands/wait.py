"""condor_wait: waits for jobs to end, by their event log alone."""

import math
import re
import sys

import click

from ...shared.client.log_waiter import LogWaiter, log_reader
from ...shared.config.detected import named_host
from ...shared.errors import KunturError
from ...shared.eventlog.events import Event, EventType, UnfinishedJobs
from ...shared.job.ids import JobId
from ..options import CondorCommand, Duration, flag, option, uses, without_effect

_STATUS = {
    EventType.SUBMIT: "submitted",
    EventType.EXECUTE: "executing on host {}",
    EventType.JOB_TERMINATED: "completed",
    EventType.JOB_ABORTED: "aborted",
}
_ECHO_FORMATS = ("ISO_DATE", "UTC", "XML", "JSON")


@click.command(cls=CondorCommand)
@click.argument("log", metavar="LOG")
@click.argument("job", required=False, metavar="[CLUSTER[.PROC]]")
@option(
    "-wait", shortest="-w", type=Duration(), metavar="DURATION", help="Give up after this long."
)
@option("-num", shortest="-n", type=int, metavar="N", help="Wait for only this many jobs to end.")
@flag("-status", shortest="-s", help="Say when each job starts and ends.")
@flag(
    "-echo",
    shortest="-e",
    modifiers=True,
    help="Print the events: as they are, or converted by -echo:UTC, :ISO_DATE, :XML or :JSON.",
)
@flag("-allevents", shortest="-a", help="Go on after all jobs have ended.")
@without_effect("-debug", "-echo shows what is read.", shortest="-d")
def command(
    log: str,
    job: str | None,
    wait: float | None,
    num: int | None,
    status: bool,
    echo: bool,
    allevents: bool,
) -> None:
    """Wait until the jobs in an event log have completed or been removed.

    With a cluster or a job, wait for that alone. The exit status is 0 when they have ended,
    whether or not they succeeded, and 1 when the time runs out. The wait goes on through a
    restart of the pool, and while events cannot be written to the log. From a laptop, the outputs
    of the jobs that have ended are fetched before it returns.
    """
    if num is not None and (num < 1 or allevents):
        raise click.UsageError("-num must be greater than zero, and cannot go with -allevents")
    jobs = _jobs_named(job)
    report = _EventPrinter(status, _echo_formats() if echo else None)
    reader = log_reader(log)
    waiter = LogWaiter(reader, math.inf if wait is None else wait)
    waiter.wait_until_made()
    is_complete = False  # whether the log had every event when it was last read
    is_remote, completed = bool(named_host()), list[JobId]()
    while True:
        for event, text in reader.read_with_text(details=report.needs_details):
            if jobs.note(event):
                if is_remote and event.type is EventType.JOB_TERMINATED:
                    completed.append(JobId(event.cluster, event.proc))
                if status or echo:
                    report.show(event, text)
            if jobs.ended == num:
                _fetch(completed)
                print(f"Specifed number of jobs ({num}) done.")  # HTCondor's spelling
                return
        # More jobs may yet join the log, as a DAG's nodes do.
        seems_done = jobs.done and not allevents and num is None
        if seems_done and (is_complete or (job and jobs.ended)):
            if not jobs.mentioned:
                print(f"Warning: {log} mentions no job {job or 'at all'}.", file=sys.stderr)
            _fetch(completed)
            print("All jobs done.")
            return
        sys.stdout.flush()
        # A log on a full disk may lack even the submissions.
        is_complete = seems_done and not waiter.is_behind()
        if not is_complete and (waiter.is_over if seems_done else not waiter.wait_for_more()):
            print("Time expired.")
            click.get_current_context().exit(1)


def _fetch(jobs: list[JobId]) -> None:
    """Or a script would go on to read the outputs of an earlier run."""
    if jobs:
        from ...shared.client import Selection
        from ...shared.client.auto_fetch import fetch_patiently

        fetch_patiently(Selection(jobs), lambda line: click.echo(line, err=True))


def _jobs_named(job: str | None) -> UnfinishedJobs:
    if job is None:
        return UnfinishedJobs()
    found = re.fullmatch(r"([0-9]{1,18})(?:\.(?:([0-9]{1,18})(?:\.0+)?)?)?", job)
    if not found:
        raise KunturError(f"Couldn't understand job number: {job}")
    return UnfinishedJobs(int(found[1]), int(found[2]) if found[2] else None)


def _echo_formats() -> set[str]:
    formats = set(re.findall(r"[^,:\s]+", ",".join(use.modifiers for use in uses("-echo")).upper()))
    if unknown := formats.difference(_ECHO_FORMATS):
        raise click.UsageError(f"-echo takes {', '.join(_ECHO_FORMATS)}, not {min(unknown)}")
    return formats


class _EventPrinter:
    """Prints events for -status and -echo. `formats` is None without -echo."""

    def __init__(self, status: bool, formats: set[str] | None) -> None:
        self._status = status
        self._formats = formats
        self.needs_details = status or bool(formats)

    def show(self, event: Event, text: bytes) -> None:
        if self._formats is not None:
            shown = _converted(event, text, self._formats) if self._formats else text
            print(shown.decode(errors="replace"), end="")
        if self._status and event.type in _STATUS:
            what = _STATUS[event.type].format(event.details.get("ExecuteHost", ""))
            print(f"{event.cluster}.{event.proc}.0 {what}")


def _converted(event: Event, text: bytes, formats: set[str]) -> bytes:
    from ...shared.eventlog.render import WRITABLE, render

    style = "json" if "JSON" in formats else "xml" if "XML" in formats else "text"
    if style == "text" and event.type not in WRITABLE:
        return text
    return render(event, style, utc="UTC" in formats)
