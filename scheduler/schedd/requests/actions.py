"""Handles the requests that change queued jobs: condor_rm, condor_hold, condor_qedit and so on."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

import structlog

from ....shared.classad import ClassAd
from ....shared.job.spooling import FETCHED
from ....shared.job.status import HoldCode, JobStatus
from ....shared.protocol.client.jobs import Action, ActionResult, ActOnJobs, EditJobs, Selection
from ....shared.protocol.client.spool import MarkFetched
from ..attempts.reports import ShadowConnection
from ..history import PastJob, selection_filter
from ..jobs import Job, JobPlace, size_of
from ..lifecycle import events
from ..lifecycle.events import JobEvent
from ..pacing import in_turns
from ..pools import PoolLinks
from ..queue.job_queue import JobQueue
from . import job_checks, site_policy
from .session import Routes, Session
from .visibility import selected_pieces

_LOG_TIMEOUT_SECONDS = 2
_JOBS_PER_COMMIT = 500
_JOBS_AHEAD_OF_LOGS = 20_000  # their events wait in Redis

log = structlog.get_logger()


@dataclass
class ActionHandlers:
    """Applies a life-cycle event to each selected job that the caller may change."""

    queue: JobQueue
    shadow: ShadowConnection
    pools: PoolLinks

    def routes(self) -> Routes:
        return [
            ActOnJobs.handled_by(self.act),
            EditJobs.handled_by(self.edit),
            MarkFetched.handled_by(self.mark_fetched),
        ]

    async def act(self, session: Session, request: ActOnJobs) -> ActionResult:
        def why(command: str) -> str:
            return f"{request.reason or f'via {command}'} (by user {session.user})"

        by_action: dict[Action, JobEvent] = {
            "remove": events.RemoveJob(why("condor_rm")),
            "forcex": events.ForceRemoveJob(),
            "hold": events.HoldJob(HoldCode.USER_REQUEST, why("condor_hold"), request.subcode),
            "release": events.ReleaseJob(why("condor_release")),
            "suspend": events.SuspendJob(),
            "continue": events.ContinueJob(),
            "vacate": events.VacateJob(),
            "kill": events.VacateJob(at_once=True),
        }
        action = request.action
        result = await self._apply(
            session,
            request.selection,
            lambda _: by_action[action],
            unmaterialized=action == "remove",
        )
        log.info("acted", action=action, user=session.user, jobs=result.done)
        return result

    async def edit(self, session: Session, request: EditJobs) -> ActionResult:
        changes, index = request.changes, self.queue.index
        job_checks.check_edit(changes)
        site_policy.check_editable(session, changes)
        job_checks.check_cost(ClassAd(changes), changes)
        session.check_charging(ClassAd(changes))
        names, size = frozenset(map(str.lower, changes)), size_of(changes)
        check_requirements = site_policy.edit_check(session, changes, index)

        def growth_of(job: Job) -> int:
            return size - size_of(job.own_among(names))

        async def check_all(jobs: list[Job]) -> None:
            growth: Counter[str] = Counter()
            async for job in in_turns(jobs):
                if session.may_touch(job.cluster.owner):
                    check_requirements(job, "No job was changed.")
                    growth[job.cluster.owner] += growth_of(job)
            session.check_growth(index, growth, "No job was changed.")

        def edit_of(job: Job) -> JobEvent:
            # Redis tells letter cases apart, so a name keeps the spelling that it was stored under.
            edited = ClassAd(job.own())
            edited.update(changes)
            own = edited.own()
            job_checks.check_size(own.values())
            # Other requests may have edited the job, or taken the room, meanwhile.
            check_requirements(job, "It stopped there.")
            growth = {job.cluster.owner: growth_of(job)}
            session.check_growth(index, growth, f"It stopped at job {job.id}.")
            return events.EditJob({name: own[name] for name in own if name.lower() in names})

        result = await self._apply(
            session, request.selection, edit_of, unmaterialized=True, check=check_all
        )
        record = log.debug if session.is_job else log.info
        record("edited", attributes=list(changes), user=session.user, jobs=result.done)
        return result

    async def mark_fetched(self, session: Session, request: MarkFetched) -> None:
        """Unlike an edit, no policy or quota refuses this, which only frees room."""
        if request.jobs:  # an empty selection would name every job
            done = Selection(jobs=request.jobs, constraint=f"JobStatus == {JobStatus.COMPLETED:d}")
            edit = events.EditJob({FETCHED: str(int(time.time()))})
            await self._apply(session, done, lambda _: edit, unmaterialized=False)

    async def _apply(
        self,
        session: Session,
        selection: Selection,
        event_for: Callable[[Job], JobEvent],
        *,
        unmaterialized: bool,
        check: Callable[[list[Job]], Awaitable[None]] | None = None,
    ) -> ActionResult:
        """Apply an event to each selected job. `check` may refuse them before any is changed."""
        is_named, index = selection_filter(selection), self.queue.index

        def may_be_changed(job: Job) -> bool:
            owner = job.cluster.owner
            return session.may_touch(owner) and is_named(PastJob(job.id, owner, job.cluster.ad))

        async with self.pools.backlog.without(may_be_changed):
            # Chosen first and changed later, so that jobs released together are ranked together.
            pieces = selected_pieces(session, index, selection, unmaterialized=unmaterialized)
            chosen = [job async for jobs in pieces for job in jobs]
            if check:
                await check(chosen)
            outcomes = await self._apply_to_each(session, chosen, event_for)
        self.pools.home.advertiser.announce_changes()
        await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        return ActionResult(**outcomes)

    async def _apply_to_each(
        self, session: Session, chosen: list[Job], event_for: Callable[[Job], JobEvent]
    ) -> Counter[str]:
        queue = self.queue
        outcomes: Counter[str] = Counter()
        dags = {job.id for job in chosen if job.id.cluster in queue.index.nodes}
        async for count, job in in_turns(enumerate(_pop_each(chosen), 1)):
            if not session.may_touch(job.cluster.owner):
                outcomes["denied"] += 1
            elif job.place is not JobPlace.HISTORY:
                outcomes[queue.apply(job, event_for(job)) or "done"] += 1
            if count % _JOBS_AHEAD_OF_LOGS == 0:
                await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
            elif count % _JOBS_PER_COMMIT == 0:
                await queue.journal.stored()
        while not dags.isdisjoint(queue.dags_under_way):
            await queue.journal.stored()
        return outcomes


def _pop_each(jobs: list[Job]) -> Iterator[Job]:
    """Yield each job and let go of it, as one that has left the queue is several times as large."""
    jobs.reverse()
    while jobs:
        yield jobs.pop()
