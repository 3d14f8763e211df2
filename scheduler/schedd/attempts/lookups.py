"""Has the shadow look up the jobs with `reuse_results` or `skip_if_dataflow`, before they match.

Such a job waits in an autocluster that no negotiator hears of. The answer completes it, or sets an
attribute that moves it to an ordinary one. A question that is lost is asked again.
"""

import asyncio
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

from ....shared.classad import Attributes, ClassAd
from ....shared.job import reuse
from ....shared.job.status import JobStatus
from ....shared.job.sweeps import has_succeeded
from ....shared.protocol import shadow
from ..jobs import AttemptChange, Job, QueuedCluster
from ..lifecycle.events import JobChange, JobLookedUp
from ..like_jobs import jobs_where
from ..pacing import in_turns
from ..queue.job_queue import JobQueue
from .reports import ShadowConnection

# For each owner, so that one user's large files or stuck file server delay nobody else.
_WINDOW = 128


class _Question(NamedTuple):
    """A job that is being looked up, and its own attributes at the time."""

    job: Job
    own: Attributes


class ResultLookups:
    """Asks about waiting jobs, applies the answers, and tells the shadow how their runs end."""

    def __init__(self, queue: JobQueue, connection: ShadowConnection) -> None:
        self._queue = queue
        self._autoclusters = queue.index.autoclusters
        self._shadow = connection
        self._questions: dict[int, _Question] = {}  # by the attempt's number that each was given
        self._asked: set[Job] = set()
        self._counts: Counter[str] = Counter()  # by owner
        self._wake = asyncio.Event()
        self._autoclusters.on_lookup_growth.append(self._wake.set)
        connection.on_connect.append(self._ask_again)
        connection.on_looked_up = self._answered
        queue.on_attempt_change.append(self._attempt_changed)
        queue.on_change.append(self._job_changed)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if self._shadow.is_connected:
                await self._ask()
                await self._queue.journal.stored()

    async def _ask(self) -> None:
        async for owner, waiting in in_turns(list(self._autoclusters.awaiting_lookup.items())):
            asked: defaultdict[QueuedCluster, list[shadow.JobToLookUp]] = defaultdict(list)
            while waiting and self._counts[owner] < _WINDOW:
                job = next(iter(waiting.values())).oldest()
                assert job is not None
                self._autoclusters.discard(job)
                if job not in self._asked:  # or else the answer puts it back
                    number, own = self._queue.new_attempt_number(), dict(job.own())
                    self._questions[number] = _Question(job, own)
                    self._asked.add(job)
                    self._counts[owner] += 1
                    asked[job.cluster].append((number, str(job.id), own))
            for cluster, jobs in asked.items():
                about = cluster.owner, dict(cluster.ad.own()), jobs, cluster.manifest
                question = shadow.LookUpResults(*about, cluster.spools_outputs)
                self._queue.journal.when_stored(partial(self._send, question))

    def _send(self, question: shadow.LookUpResults) -> None:
        if question.jobs[0][0] in self._questions:
            self._shadow.send(question)

    def _answered(self, answer: shadow.ResultLookedUp) -> None:
        if answer.attempt in self._questions:
            job, own = self._take(answer.attempt)
            if job.is_waiting and job.own() == own:
                self._queue.apply(job, JobLookedUp(answer))
            elif job.is_waiting:
                self._autoclusters.add(job)
        self._shadow.tell_of_end(answer.attempt)

    def _ask_again(self) -> None:
        for number in list(self._questions):
            if (job := self._take(number).job).is_waiting:
                self._autoclusters.add(job)
        self._wake.set()

    def _take(self, number: int) -> _Question:
        question = self._questions.pop(number)
        self._asked.remove(question.job)
        self._counts[question.job.cluster.owner] -= 1
        self._wake.set()
        return question

    def _attempt_changed(self, change: AttemptChange) -> None:
        job, before, after = change
        if before and not after and not before.reuses and job.ad.find("resultlookedup"):
            is_good = job.status == JobStatus.COMPLETED and has_succeeded(job.ad)
            about = job.cluster.owner, str(job.id), before.number
            self._shadow.send(shadow.RunJudged(*about, is_good and not before.is_edited))

    def _job_changed(self, jobs: list[Job], change: JobChange) -> None:
        if change.leaves and change.status == JobStatus.REMOVED:
            for job in jobs_where(jobs, _was_to_run):
                self._shadow.send(shadow.RunJudged(job.cluster.owner, str(job.id), 0, False))


def _was_to_run(job: ClassAd) -> bool:
    return job.find(reuse.SKIPPED.lower()) == "false" and "NumJobMatches" not in job
