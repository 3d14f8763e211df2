"""condor_watch_q: a live view of jobs, from their event logs."""

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from ...shared.client import Schedd
from ...shared.client.log_waiter import LogWaiter, log_reader, why_behind
from ...shared.client.watch.log_tracker import ExitCondition, LogTracker, WatchedLogs, WatchRequest
from ...shared.config.detected import named_host
from ...shared.eventlog.reader import EventLogError, LogReader
from ..options import Callback, CondorCommand, option, uses, without_effect
from ..output.screen import Screen
from ..output.warnings import warn
from ..views.watch_q import FrameOptions, frame

_POLL_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 30


def _switch(name: str, what: str, default: bool | None = True) -> Callable[[Callback], Callback]:
    return option(f"-{name}/-no-{name}", name.replace("-", "_"), default=default, help=what)


def _listed(name: str, shortest: str, metavar: str, what: str) -> Callable[[Callback], Callback]:
    return option(
        name, shortest=shortest, greedy=True, expose_value=False, metavar=metavar, help=what
    )


@click.command(cls=CondorCommand)
@_listed("-users", "-u", "USER...", "Watch these users' jobs.")
@_listed("-clusters", "-cl", "CLUSTER...", "Watch these clusters.")
@_listed("-batches", "-b", "NAME...", "Watch the batches with these names.")
@_listed("-files", "-f", "LOG...", "Watch the jobs in these event logs; no pool is needed.")
@option("-larger-than", shortest="-l", type=int, metavar="CLUSTER", help="Watch from this one on.")
@option("-collector", shortest="-coll", metavar="POOL", help="The pool in which to find jobs.")
@option("-schedd", shortest="-sc", metavar="NAME", help="The schedd to ask for jobs.")
@option(
    "-exit",
    "conditions",
    shortest="-e",
    multiple=True,
    type=ExitCondition.parse,
    metavar="GROUPER,STATUS[,CODE]",
    help="Exit with CODE (0) when all, any or none of the jobs are active, done, idle or held.",
)
@option(
    "-groupby",
    shortest="-g",
    type=click.Choice(["batch", "log", "cluster"], case_sensitive=False),
    default="batch",
    help="What a row stands for.",
)
@_switch("table", "Show the table.")
@_switch("progress", "Show the progress bar.")
@_switch("row-progress", "Show a progress bar in each row.")
@_switch("summary", "Show the summary line.")
@option(
    "-summary-type",
    type=click.Choice(["totals", "percentages"], case_sensitive=False),
    default="totals",
    help="What the summary line gives.",
)
@_switch("updated-at", "Show the time of the last update.")
@_switch("abbreviate", "Shorten the folders in the paths of logs.", default=False)
@_switch("color", "Use colour; the default on a terminal.", default=None)
@_switch("refresh", "Draw over the last view; the default on a terminal.", default=None)
@without_effect("-debug", "There is nothing more to show.", shortest="-d")
def command(
    larger_than: int | None,
    collector: str | None,
    schedd: str | None,
    conditions: Sequence[ExitCondition],
    color: bool | None,
    refresh: bool | None,
    **layout: Any,
) -> None:
    """Watch jobs' progress by following their event logs; by default, your own jobs.

    It runs until interrupted or until an -exit condition holds. To succeed when all jobs are done
    and fail when one is held: condor_watch_q -exit all,done,0 -exit any,held,1
    """
    wanted, files = _wanted(larger_than)
    sources = WatchedLogs(files, larger_than)
    if wanted != WatchRequest() or not files:
        with Schedd(schedd, collector) as client:  # it connects again if it is used later
            sources.find(client, wanted)
    is_polled = bool(named_host()) and not files  # a laptop may not have the jobs' logs
    for cluster in () if is_polled else sorted(sources.without_log):
        warn(f"Cluster {cluster} does not have a job event log file (submit it with log = FILE)")
    if not (sources.batch_names if is_polled else sources.logs):
        warn("No jobs found, exiting...")
        return
    screen = Screen(sys.stdout.isatty() if refresh is None else refresh, color)
    show = partial(_show, screen, sources, FrameOptions(**layout))
    if is_polled:
        met = _poll(partial(sources.poll, client, wanted), conditions, show, screen.interval)
    else:
        met = _watch(sources, conditions, show, screen.interval)
    condition = f"{met.grouper} {met.status}"
    print(f'Exiting with code {met.code} because of condition "{condition}" at {_now()}')
    click.get_current_context().exit(met.code)


def _wanted(larger_than: int | None) -> tuple[WatchRequest, Sequence[str]]:
    users, clusters, batches, files = (
        tuple(value for use in uses(name) for value in use.values)
        for name in ("-users", "-clusters", "-batches", "-files")
    )
    wanted = WatchRequest(
        users, tuple(map(click.INT, clusters)), batches, None if files else larger_than
    )
    return wanted, files


def _show(screen: Screen, sources: WatchedLogs, layout: FrameOptions, tracker: LogTracker) -> None:
    width = shutil.get_terminal_size().columns
    screen.show(frame(tracker.clusters.values(), sources.batch_names, layout, width, _now()))


def _met(conditions: Sequence[ExitCondition], tracker: LogTracker) -> ExitCondition | None:
    statuses = tracker.statuses()
    return next((each for each in conditions if statuses and each.holds(statuses)), None)


def _poll(
    ask: Callable[[], LogTracker],
    conditions: Sequence[ExitCondition],
    show: Callable[[LogTracker], None],
    interval: float,
) -> ExitCondition:
    from ...shared.client.event_feed import with_retries

    next_frame = 0.0
    while True:
        began = time.monotonic()
        tracker = with_retries(ask, lambda: warn("The schedd is out of reach. Still trying."))
        if (met := _met(conditions, tracker)) or began >= next_frame:
            show(tracker)
            next_frame = began + interval
        if met:
            return met
        time.sleep(min(1 + 5 * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS))


def _watch(
    sources: WatchedLogs,
    conditions: Sequence[ExitCondition],
    show: Callable[[LogTracker], None],
    interval: float,
) -> ExitCondition:
    tracker = LogTracker()
    readers = [log_reader(log) for log in sources.logs]
    for reader in readers:
        LogWaiter(reader).wait_until_made()
    readers = [reader for reader in readers if _catch_up(reader, sources, tracker)]
    next_frame, is_complete, warned = 0.0, False, ""
    while readers:
        met = _met(conditions, tracker)
        # A log on a full disk may lack even some submissions.
        was_complete, is_complete = is_complete, False
        if met and met.grouper != "any" and not was_complete:
            met, reason = None, why_behind([reader.path for reader in readers])
            if reason and reason != warned:
                warn(warned := reason)
            is_complete = not reason
        if met or (time.monotonic() >= next_frame and not is_complete):
            show(tracker)
            next_frame = time.monotonic() + interval
        if met:
            return met
        time.sleep(max(_POLL_SECONDS, len(readers) / 5000))
        readers = [r for r in readers if not r.changed() or _catch_up(r, sources, tracker)]
    raise EventLogError("There is no event log left to watch.")


def _catch_up(reader: LogReader, sources: WatchedLogs, tracker: LogTracker) -> bool:
    """Read a log's new events into the tracker. False if the log cannot be read."""
    try:
        for event in reader.read(details=False):
            if sources.includes(reader.path, event.cluster):
                tracker.note(event, reader.path)
    except EventLogError as error:
        warn(f"{error}; it will be ignored")
        return False
    return True


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S")
