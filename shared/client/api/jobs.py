"""The API's functions that read jobs, act on them and wait for them, and the ways to name jobs."""

import re
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, timedelta, timezone
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias

from ...classad import ERROR, UNDEFINED, AbsTime, ClassAd, RelTime, Value, parse
from ...config.detected import named_host
from ...errors import KunturError
from ...eventlog.events import Event, EventType
from ...job.ids import JobId
from ...job.status import JobStatus
from .. import Action, RefusedError, Schedd, Selection
from ..event_feed import OLDEST, ResumableFeed
from ..job_ads import job_id

Jobs: TypeAlias = JobId | int | str | Iterable[JobId | int | str]
JOB_OR_CLUSTER = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


class JobError(KunturError):
    """A job was held, or ended without the result that was expected of it."""

    def __init__(self, job: JobId, problem: str) -> None:
        super().__init__(job, problem)
        self.job = job

    def __str__(self) -> str:
        return f"Job {self.job} {self.args[1]}"


class JobSet(NamedTuple):
    """The jobs and whole clusters that a caller names. Unlike a `Selection`, empty means none."""

    jobs: frozenset[JobId] = frozenset()
    clusters: frozenset[int] = frozenset()

    @classmethod
    def of(cls, given: Jobs) -> Self:
        if type(given) is tuple and list(map(type, given)) == [int, int]:
            raise TypeError(f"{given} is ambiguous: write JobId{given}, or a list of clusters")
        names = [given] if isinstance(given, JobId | int | str | bytes) else given
        ids = [_read(name) for name in names]
        return cls(
            frozenset(name for name in ids if isinstance(name, JobId)),
            frozenset(name for name in ids if isinstance(name, int)),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.jobs or self.clusters)

    def includes(self, job: JobId) -> bool:
        return job.cluster in self.clusters or job in self.jobs

    def every_cluster(self) -> list[int]:
        return sorted(self.clusters | {job.cluster for job in self.jobs})

    def selection(self, constraint: str = "") -> Selection:
        if self.is_empty:
            return Selection(constraint="false")
        return Selection(sorted(self.jobs), sorted(self.clusters), constraint=constraint)


def _select(jobs: Jobs | None, constraint: str) -> Selection:
    if jobs is None:
        return Selection(constraint=constraint)
    return JobSet.of(jobs).selection(constraint)


def _read(name: object) -> JobId | int:
    if isinstance(name, JobId):
        return name
    if isinstance(name, bool) or not isinstance(name, int | str):
        raise TypeError(f"expected a JobId, a cluster's number or text like '12.3', not {name!r}")
    if not (match := JOB_OR_CLUSTER.fullmatch(str(name).strip())):
        raise ValueError(f"{name!r} is neither a job like '12.3' nor a cluster like 12")
    return JobId(int(match[1]), int(match[2])) if match[2] else int(match[1])


def query(
    jobs: Jobs | None = None,
    *,
    constraint: str = "",
    attributes: Iterable[str] | None = None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """The jobs in the queue, in order of id; everyone's, unless `jobs` or `constraint` says less.

    `attributes` are the names or expressions to give for each job; by default all that it has.
    """
    view = AttributeView(attributes)
    with Schedd() as schedd:
        return list(map(view.of, schedd.query(_select(jobs, constraint), view.names, limit)))


def history(
    jobs: Jobs | None = None,
    *,
    constraint: str = "",
    attributes: Iterable[str] | None = None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """Like `query`, for the jobs that have left the queue, the last to leave first."""
    view = AttributeView(attributes)
    with Schedd() as schedd:
        return list(map(view.of, schedd.history(_select(jobs, constraint), view.names, limit)))


class AttributeView:
    """Turns ads into dictionaries of the attributes or expressions that a caller asked for."""

    def __init__(self, attributes: Iterable[str] | None) -> None:
        if isinstance(attributes, str):
            attributes = [attributes]
        self.names = None if attributes is None else list(attributes)
        self._expressions = {name: parse(name) for name in self.names or ()}

    def of(self, ad: ClassAd) -> dict[str, Any]:
        if self.names is None:
            return _as_dict(ad)
        return {name: _plain(expr.evaluate(ad)) for name, expr in self._expressions.items()}


def _as_dict(ad: ClassAd, outer: tuple[object, ...] = ()) -> dict[str, Any]:
    attributes = ad.attributes()
    return {name: _plain(ad.evaluate(name), (*outer, attributes)) for name in attributes}


def _plain(value: Value, outer: tuple[object, ...] = ()) -> object:
    """A Python value. None for a time out of Python's range, or an ad within itself."""
    try:
        match value:
            case ClassAd():
                return None if value.attributes() in outer else _as_dict(value, outer)
            case list():
                return [_plain(each, outer) for each in value]
            case AbsTime(seconds, offset):
                return datetime.fromtimestamp(seconds, timezone(timedelta(seconds=offset)))
            case RelTime(length):
                return timedelta(seconds=length)
    except (ValueError, OverflowError):
        return None
    return None if value is UNDEFINED or value is ERROR else value


def hold(jobs: Jobs | None = None, *, constraint: str = "", reason: str = "") -> int:
    """Stop jobs and keep them in the queue until they are released. Returns how many."""
    return _act("hold", jobs, constraint, reason)


def release(jobs: Jobs | None = None, *, constraint: str = "", reason: str = "") -> int:
    """Let held jobs run again. Returns how many."""
    return _act("release", jobs, constraint, reason)


def remove(jobs: Jobs | None = None, *, constraint: str = "", reason: str = "") -> int:
    """Stop jobs for good. Returns how many."""
    return _act("remove", jobs, constraint, reason)


def _act(action: Action, jobs: Jobs | None, constraint: str, reason: str) -> int:
    if jobs is None and not constraint.strip():
        raise TypeError(f'{action} needs jobs or a constraint; constraint="true" means all')
    with Schedd() as schedd:
        result = schedd.act(action, _select(jobs, constraint), reason or f"via kuntur.{action}")
    if result.denied and jobs is not None:
        raise RefusedError(
            f"Permission denied: cannot {action} {result.denied} job(s) of other users; "
            f"{result.done} of your own were changed."
        )
    return result.done


def transfer_data(jobs: Jobs | None = None, *, constraint: str = "") -> list[JobId]:
    """Fetch spooled jobs' outputs and event logs; by default those of all your jobs.

    Returns the jobs that had completed, which then leave the queue.
    """
    with Schedd() as schedd:
        return fetch_or_raise(schedd, _select(jobs, constraint))


def fetch_or_raise(schedd: Schedd, selection: Selection) -> list[JobId]:
    from ..fetch import fetch_outputs

    fetched = fetch_outputs(schedd, selection)
    if fetched.denied and (selection.jobs or selection.clusters):
        raise RefusedError(f"Permission denied: job {fetched.denied[0]} belongs to another user.")
    if fetched.failures:
        raise KunturError("\n".join(fetched.failures))
    for note in fetched.notes:
        warnings.warn(note, stacklevel=3)
    return fetched.done


def why(subject: JobId | int | str) -> dict[str, Any]:
    """Why a job, a cluster or a DAG is where it is: what `kuntur why --json` prints."""
    from ..why.explain import explain
    from ..why.explanation import to_json

    with Schedd() as schedd:
        return to_json(explain(schedd, _read(subject)))


def results(cluster: Jobs, *patterns: str, anyway: bool = False) -> list[dict[str, Any]]:
    """A row for each job of a cluster, as `kuntur results --json` prints; ready for pandas.

    The cluster may be named by its jobs, as `submit` returns them. Each of `patterns`, such as
    "$(name).json", adds the fields of each job's own JSON or one-row CSV file.
    """
    from ..dropped import missing_rows_warnings
    from ..results.table import result_table

    if len(clusters := JobSet.of(cluster).every_cluster()) != 1:
        raise KunturError(f"Results are of one cluster, but {len(clusters)} are named.")
    with Schedd() as schedd:
        table = result_table(schedd, clusters[0], patterns, anyway=anyway)
        for warning in missing_rows_warnings(schedd, clusters[0]):
            warnings.warn(warning, stacklevel=2)
    if notes := table.notes():
        warnings.warn(
            f"Results are missing for {len(notes)} job(s), such as {notes[0]}", stacklevel=2
        )
    return table.rows()


def rerun(
    subject: JobId | int | str,
    *,
    group: str | Iterable[str] = (),
    reread: bool | None = None,
    **requests: object,
) -> list[JobId]:
    """Run a cluster's failed and held jobs again, and return the jobs to wait for.

    `group` narrows them as `why` names its groups. `requests` are submit keys to change, such as
    `request_memory="4GB"`. A job that has been queued again before is left alone. If the submit
    file has changed, `reread` has to say whether to use it as it is now.
    """
    from ..rerun.rerun import Edits
    from ..rerun.rerun import rerun as run_again

    groups = [group] if isinstance(group, str) else list(group)
    edits: Edits = "refuse" if reread is None else "reread" if reread else "ignore"
    changes = {key: str(value) for key, value in requests.items()}
    with Schedd() as schedd:
        done = run_again(schedd, _read(subject), groups, changes, edits=edits, warn=warnings.warn)
    return [*done.released, *done.queued.values()]


_ID_ATTRIBUTES = ("ClusterId", "ProcId")
_LAST_EVENTS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)
# The queue is polled too, as no event reports a job that is removed before it enters the queue.
POLL_SECONDS = 30

# A removed job stays in the queue until its processes are gone, or for as long as it asks to.
_UNFINISHED = (
    f"JobStatus != {JobStatus.COMPLETED:d} && "
    f"(JobStatus != {JobStatus.REMOVED:d} || LeaveJobInQueue =!= true)"
)
_MATERIALIZES_LATE = "JobMaterializeLimit =!= undefined || JobMaterializeMaxIdle =!= undefined"


def find_unfinished(schedd: Schedd, named: JobSet) -> tuple[set[JobId], dict[JobId, str]]:
    """The named jobs that have not ended, and the reasons of those among them that are held."""
    unfinished, held = set(), {}
    projection = [*_ID_ATTRIBUTES, "JobStatus", "HoldReason"]
    for ad in schedd.query(named.selection(_UNFINISHED), projection):
        unfinished.add(job_id(ad))
        if ad.integer("JobStatus") == JobStatus.HELD:
            held[job_id(ad)] = ad.string("HoldReason")
    return unfinished | _not_yet_materialized(schedd, named.jobs - unfinished), held


def _not_yet_materialized(schedd: Schedd, absent: frozenset[JobId]) -> set[JobId]:
    """The absent jobs that max_materialize or max_idle has not let into the queue yet."""
    clusters = sorted({job.cluster for job in absent})
    if not clusters:
        return set()
    late = Selection(clusters=clusters, constraint=f"({_MATERIALIZES_LATE}) && {_UNFINISHED}")
    clusters = list({job_id(ad).cluster for ad in schedd.query(late, _ID_ATTRIBUTES)})
    jobs = {job for job in absent if job.cluster in clusters}
    if jobs:
        ended = Selection(sorted(jobs), constraint=f"!({_UNFINISHED})")
        jobs.difference_update(map(job_id, schedd.query(ended, _ID_ATTRIBUTES)))
        jobs.difference_update(map(job_id, schedd.history(Selection(ended.jobs), _ID_ATTRIBUTES)))
    return jobs


def wait(
    jobs: Jobs,
    *,
    timeout: float | None = None,
    attributes: Iterable[str] | None = None,
    raise_on_hold: bool = True,
) -> list[dict[str, Any]]:
    """Wait until the jobs have completed or been removed, and return them in order of id.

    Raises JobError as soon as one is held, unless `raise_on_hold` is false, and TimeoutError after
    `timeout` seconds. Neither changes any job. `attributes` is as for `query`. On a laptop, it
    fetches the jobs' outputs before it returns.
    """
    named, view = JobSet.of(jobs), AttributeView(attributes)
    if named.is_empty:
        return []
    projection = None if view.names is None else [*_ID_ATTRIBUTES, *view.names]
    with closing(ResumableFeed(named.every_cluster(), timeout=timeout)) as feed:
        for _ in _until_ended(feed, named, raise_on_hold):
            pass
        if named_host():
            fetch_unasked(named.selection())
        ads = feed.ask(lambda schedd: _find(schedd, named, projection))
    return [view.of(ads[job]) for job in sorted(ads)]


def fetch_unasked(selection: Selection) -> None:
    from ..auto_fetch import fetch_patiently

    fetch_patiently(selection, warnings.warn)


def events(jobs: Jobs | None = None, *, timeout: float | None = None) -> Iterator[Event]:
    """The events of some jobs, from their submission until the last has ended.

    Without `jobs`, everyone's events from this call on, for ever. The iterator raises TimeoutError
    once `timeout` seconds have passed since this call.
    """
    if jobs is None:
        return _for_ever(ResumableFeed(timeout=timeout))
    named = JobSet.of(jobs)
    if named.is_empty:
        return iter(())
    return _events_until_ended(ResumableFeed(named.every_cluster(), OLDEST, timeout), named)


def _for_ever(feed: ResumableFeed) -> Iterator[Event]:
    with closing(feed):
        while True:
            yield from feed.read()


def _events_until_ended(feed: ResumableFeed, named: JobSet) -> Iterator[Event]:
    with closing(feed):
        for event in chain(_until_ended(feed, named, raise_on_hold=False), feed.catch_up()):
            if named.includes(JobId(event.cluster, event.proc)):
                yield event
        feed.ask(lambda schedd: _find(schedd, named, list(_ID_ATTRIBUTES)))


def _until_ended(feed: ResumableFeed, named: JobSet, raise_on_hold: bool) -> Iterator[Event]:
    """Yield events until the queue says that all have ended. Events say when to ask it again."""
    while True:
        unfinished, held = feed.ask(lambda schedd: find_unfinished(schedd, named))
        if not unfinished:
            return
        if held and raise_on_hold:
            others = f" ({len(held) - 1} more are held)" if len(held) > 1 else ""
            raise JobError(min(held), f"is held: {held[min(held)]}{others}")
        next_poll = time.monotonic() + POLL_SECONDS
        while unfinished and time.monotonic() < next_poll:
            for event in feed.read():
                yield event
                job = JobId(event.cluster, event.proc)
                is_hold = event.type is EventType.JOB_HELD and named.includes(job)
                if event.type in _LAST_EVENTS:
                    unfinished.discard(job)
                elif event.type is EventType.CLUSTER_REMOVE or (is_hold and raise_on_hold):
                    next_poll = 0


def _find(schedd: Schedd, named: JobSet, projection: list[str] | None) -> dict[JobId, ClassAd]:
    # The queue comes first, so that a job on its way to the history is seen in one of them.
    selection = named.selection()
    both = chain(schedd.query(selection, projection), schedd.history(selection, projection))
    ads = {job_id(ad): ad for ad in both}
    missing = [f"Job {job}" for job in sorted(named.jobs.difference(ads))]
    missing += [f"Cluster {n}" for n in sorted(named.clusters - {job.cluster for job in ads})]
    if missing:
        raise KunturError(f"{missing[0]} is in neither the queue nor the history.")
    return ads
