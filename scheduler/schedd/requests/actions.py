"""Handles the requests that change queued jobs: condor_rm, condor_hold, condor_qedit and so on."""

import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, filterfalse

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
from ..pacing import Turn, in_turns
from ..pools import PoolLinks
from ..queue.job_queue import AppliedEvent, JobQueue
from . import job_checks, site_policy
from .session import Routes, Session
from .visibility import selected_pieces

_LOG_TIMEOUT_SECONDS = 2
_JOBS_AHEAD_OF_LOGS = 20_000  # their events wait in Redis

_Apply = Callable[[list[Job]], Iterator[AppliedEvent]]  # to one cluster's jobs, in steps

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
        apply = partial(self.queue.apply_to_all, event=by_action[action])
        result = await self._apply(
            session, request.selection, apply, unmaterialized=action == "remove"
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

        async def check_all(jobs: Iterable[Job]) -> None:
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

        apply = partial(self._edit_each, edit_of)
        result = await self._apply(
            session, request.selection, apply, unmaterialized=True, check=check_all
        )
        record = log.debug if session.is_job else log.info
        record("edited", attributes=list(changes), user=session.user, jobs=result.done)
        return result

    async def mark_fetched(self, session: Session, request: MarkFetched) -> None:
        """Unlike an edit, no policy or quota refuses this, which only frees room."""
        if request.jobs:  # an empty selection would name every job
            done = Selection(jobs=request.jobs, constraint=f"JobStatus == {JobStatus.COMPLETED:d}")
            edit = events.EditJob({FETCHED: str(int(time.time()))})
            apply = partial(self._edit_each, lambda _: edit)
            await self._apply(session, done, apply, unmaterialized=False)

    def _edit_each(
        self, edit_of: Callable[[Job], JobEvent], jobs: list[Job]
    ) -> Iterator[AppliedEvent]:
        for job in jobs:
            if job.place is not JobPlace.HISTORY:
                yield self.queue.apply(job, edit_of(job)), [job]

    async def _apply(
        self,
        session: Session,
        selection: Selection,
        apply: _Apply,
        *,
        unmaterialized: bool,
        check: Callable[[Iterable[Job]], Awaitable[None]] | None = None,
    ) -> ActionResult:
        """Apply an event to each selected job. `check` may refuse them before any is changed."""
        is_named, index = selection_filter(selection), self.queue.index

        def may_be_changed(job: Job) -> bool:
            owner = job.cluster.owner
            return session.may_touch(owner) and is_named(PastJob(job.id, owner, job.cluster.ad))

        async with self.pools.backlog.without(may_be_changed):
            # Chosen first and changed later, so that jobs released together are ranked together.
            pieces = selected_pieces(session, index, selection, unmaterialized=unmaterialized)
            chosen = deque([piece async for piece in pieces])
            if check:
                await check(chain.from_iterable(chosen))
            outcomes = await self._apply_in_turns(session, chosen, apply)
        self.pools.home.advertiser.announce_changes()
        await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        return ActionResult(**outcomes)

    async def _apply_in_turns(
        self, session: Session, chosen: deque[list[Job]], apply: _Apply
    ) -> Counter[str]:
        """Let go of each piece in its turn, so that jobs which have left can be freed."""
        queue = self.queue
        outcomes: Counter[str] = Counter()
        dags = {
            job.id for jobs in chosen if jobs[0].id.cluster in queue.index.nodes for job in jobs
        }
        logged = 0
        while chosen:
            _take_turn(session, chosen, apply, outcomes)
            if chosen:
                await queue.journal.stored()
                await queue.history.keep_pace()
            if chosen and outcomes["done"] - logged >= _JOBS_AHEAD_OF_LOGS:
                logged = outcomes["done"]
                await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        while not dags.isdisjoint(queue.dags_under_way):
            await queue.journal.stored()
        return outcomes


def _take_turn(
    session: Session, chosen: deque[list[Job]], apply: _Apply, outcomes: Counter[str]
) -> None:
    """Work through the first pieces, and put back what is left of one when the turn is over."""
    turn = Turn()
    while chosen and not turn.is_over:
        piece = chosen.popleft()
        if not session.may_touch(piece[0].cluster.owner):
            outcomes["denied"] += len(piece)
            continue
        done: list[Job] = []
        for refusal, jobs in apply(piece):
            outcomes[refusal or "done"] += len(jobs)
            done += jobs
            if turn.is_over and len(done) < len(piece):
                chosen.appendleft(list(filterfalse(set(done).__contains__, piece)))
                return
