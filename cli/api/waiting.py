"""Following jobs until they end."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from ...shared.classad import ClassAd
from ...shared.client import Schedd
from ...shared.errors import KunturError
from ...shared.eventlog.events import Event, EventType
from ...shared.job.ids import JobId
from .errors import JobError
from .feed import OLDEST, Feed
from .naming import Jobs, Named
from .querying import ID_ATTRIBUTES, View, id_of
from .survey import LAST_EVENTS, SURVEY_SECONDS, survey


def wait(
    jobs: Jobs,
    *,
    timeout: float | None = None,
    attributes: Iterable[str] | None = None,
    raise_on_hold: bool = True,
) -> list[dict[str, Any]]:
    """Wait until the jobs have completed or been removed, and return them in order of id.

    Raises JobError as soon as one is held, unless `raise_on_hold` is false, and TimeoutError after
    `timeout` seconds. Neither changes any job. `attributes` is as for `query`.
    """
    named, view = Named.of(jobs), View(attributes)
    if named.is_empty:
        return []
    projection = None if view.names is None else [*ID_ATTRIBUTES, *view.names]
    with closing(Feed(named.every_cluster(), timeout=timeout)) as feed:
        for _ in _until_ended(feed, named, raise_on_hold):
            pass
        ads = feed.ask(lambda schedd: _find(schedd, named, projection))
    return [view.of(ads[job]) for job in sorted(ads)]


def events(jobs: Jobs | None = None, *, timeout: float | None = None) -> Iterator[Event]:
    """The events of some jobs, from their submission until the last has ended.

    Without `jobs`, everyone's events from this call on, for ever. The iterator raises TimeoutError
    once `timeout` seconds have passed since this call.
    """
    if jobs is None:
        return _for_ever(Feed(timeout=timeout))
    named = Named.of(jobs)
    if named.is_empty:
        return iter(())
    return _life_story(Feed(named.every_cluster(), OLDEST, timeout), named)


def _for_ever(feed: Feed) -> Iterator[Event]:
    with closing(feed):
        while True:
            yield from feed.read()


def _life_story(feed: Feed, named: Named) -> Iterator[Event]:
    with closing(feed):
        for event in chain(_until_ended(feed, named, raise_on_hold=False), feed.catch_up()):
            if named.includes(JobId(event.cluster, event.proc)):
                yield event
        feed.ask(lambda schedd: _find(schedd, named, list(ID_ATTRIBUTES)))


def _until_ended(feed: Feed, named: Named, raise_on_hold: bool) -> Iterator[Event]:
    """The queue has the last word; events say when it is worth asking again."""
    while True:
        unfinished, held = feed.ask(lambda schedd: survey(schedd, named))
        if not unfinished:
            return
        if held and raise_on_hold:
            others = f" ({len(held) - 1} more are held)" if len(held) > 1 else ""
            raise JobError(min(held), f"is held: {held[min(held)]}{others}")
        next_survey = time.monotonic() + SURVEY_SECONDS
        while unfinished and time.monotonic() < next_survey:
            for event in feed.read():
                yield event
                job = JobId(event.cluster, event.proc)
                is_hold = event.type is EventType.JOB_HELD and named.includes(job)
                if event.type in LAST_EVENTS:
                    unfinished.discard(job)
                elif event.type is EventType.CLUSTER_REMOVE or (is_hold and raise_on_hold):
                    next_survey = 0


def _find(schedd: Schedd, named: Named, projection: list[str] | None) -> dict[JobId, ClassAd]:
    # The queue comes first, so that a job on its way to the history is seen in one of them.
    selection = named.selection()
    both = chain(schedd.query(selection, projection), schedd.history(selection, projection))
    ads = {id_of(ad): ad for ad in both}
    missing = [f"Job {job}" for job in sorted(named.jobs.difference(ads))]
    missing += [f"Cluster {n}" for n in sorted(named.clusters - {job.cluster for job in ads})]
    if missing:
        raise KunturError(f"{missing[0]} is in neither the queue nor the history.")
    return ads
