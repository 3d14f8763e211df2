"""Stores the change by which jobs leave the queue as one text, and leaves their keys as they were.

Those are deleted as soon as the history file has the jobs, so only a restart needs the change.
"""

import json
from collections import defaultdict
from functools import partial

import msgspec
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.classad import Attributes
from ....shared.job.ids import JobId
from ..jobs import Job, JobPlace, QueuedCluster
from ..lifecycle.events import JobChange
from ..like_jobs import change_rows
from .journal import QueueJournal
from .layout import in_parts


class Departure(msgspec.Struct):
    """Jobs of one cluster that have left the queue, and what their own keys do not say yet."""

    procs: list[int]  # in order
    changed: Attributes
    dropped: list[str]


class Departures:
    """Keeps each departure under the id of its last job, which is the last to reach the history."""

    def __init__(self, journal: QueueJournal, keys: QueueKeys) -> None:
        self._journal = journal
        self._key = keys.departures
        self._last_jobs: set[Job] = set()
        self._loaded: defaultdict[int, list[Departure]] = defaultdict(list)  # by cluster

    def save(self, jobs: list[Job], change: JobChange) -> None:
        procs, dropped = [job.id.proc for job in jobs], change.dropped(jobs[0].cluster.ad)
        departure = Departure(procs, change.ad.own(), dropped)
        self._journal.save_field(self._key, str(jobs[-1].id), departure)
        self._last_jobs.add(jobs[-1])

    def forget(self, deleted: list[Job]) -> None:
        """Delete the departures whose last jobs' keys have been deleted."""
        done = self._last_jobs.intersection(deleted)
        self._last_jobs -= done
        self._delete([job.id for job in done])

    async def load(self, redis: Redis) -> None:
        stored = await persistently(partial(redis.hgetall, self._key))
        for last, text in stored.items():
            departure = msgspec.convert(json.loads(text), Departure)
            self._loaded[JobId.parse(str(last)).cluster].append(departure)

    def restore(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """Complete jobs that have just been read from their keys."""
        if cluster.id not in self._loaded:
            return
        by_proc, unclaimed = {job.id.proc: job for job in jobs}, []
        for departure in self._loaded[cluster.id]:
            if departure.procs[-1] not in by_proc:
                unclaimed.append(departure)
                continue
            left = [by_proc[proc] for proc in departure.procs if proc in by_proc]
            change_rows(left, departure.changed, departure.dropped)
            status = left[0].ad.integer("JobStatus")
            for job in left:
                job.place, job.status, job.attempt = JobPlace.HISTORY, status, None
            self._last_jobs.add(left[-1])
        self._loaded[cluster.id] = unclaimed

    def drop_unclaimed(self) -> None:
        """Delete those whose jobs the history had already, as when Redis has gone back in time."""
        while self._loaded:
            cluster, departures = self._loaded.popitem()
            self._delete([JobId(cluster, each.procs[-1]) for each in departures])

    def _delete(self, last_jobs: list[JobId]) -> None:
        self._journal.write(*in_parts(["HDEL", self._key], list(map(str, last_jobs))))
