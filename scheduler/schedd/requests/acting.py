"""Requests that change queued jobs."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

import structlog

from ....shared.classad import Attributes, ClassAd
from ....shared.client.requests import Action, ActionResult, Selection
from ....shared.job.hold_codes import HoldCode
from ..job import Job, Place
from ..lifecycle import happenings
from ..lifecycle.happenings import Happening
from ..pacing import in_turns
from ..rows import size_of
from ..storage.history import naming
from ..storage.history_file import PastJob
from . import checks
from .session import Session
from .visibility import selected_pieces

_LOG_PATIENCE_SECONDS = 2
_JOBS_PER_COMMIT = 500
_JOBS_AHEAD_OF_LOGS = 20_000  # their events wait in Redis

log = structlog.get_logger()


async def act(
    session: Session, action: Action, selection: Selection, reason: str, subcode: int
) -> ActionResult:
    def why(command: str) -> str:
        return f"{reason or f'via {command}'} (by user {session.user})"

    orders: dict[Action, Happening] = {
        "remove": happenings.Remove(why("condor_rm")),
        "forcex": happenings.ForceOut(),
        "hold": happenings.Hold(HoldCode.USER_REQUEST, why("condor_hold"), subcode),
        "release": happenings.Release(why("condor_release")),
        "suspend": happenings.Suspend(),
        "continue": happenings.Continue(),
        "vacate": happenings.Vacate(),
        "kill": happenings.Vacate(at_once=True),
    }
    result = await _apply(session, selection, lambda _: orders[action], unborn=action == "remove")
    log.info("acted", action=action, user=session.user, jobs=result.done)
    return result


async def edit(session: Session, selection: Selection, changes: Attributes) -> ActionResult:
    checks.check_edit(changes)
    checks.check_cost(ClassAd(changes), changes)
    session.check_charging(ClassAd(changes))
    names, size = frozenset(map(str.lower, changes)), size_of(changes)

    def growth_of(job: Job) -> int:
        return size - size_of(job.own_among(names))

    async def check_room(jobs: list[Job]) -> None:
        growth: Counter[str] = Counter()
        async for job in in_turns(jobs):
            if session.may_touch(job.cluster.owner):
                growth[job.cluster.owner] += growth_of(job)
        session.check_growth(growth, "No job was changed.")

    def edit_of(job: Job) -> Happening:
        # Redis tells letter cases apart, so a name keeps the spelling that it was stored under.
        edited = ClassAd(job.own())
        edited.update(changes)
        own = edited.own()
        checks.check_size(own.values())
        # Other requests may have taken the room meanwhile.
        session.check_growth({job.cluster.owner: growth_of(job)}, f"It stopped at job {job.id}.")
        return happenings.Edit({name: own[name] for name in own if name.lower() in names})

    result = await _apply(session, selection, edit_of, unborn=True, check=check_room)
    log.info("edited", attributes=list(changes), user=session.user, jobs=result.done)
    return result


async def reschedule(session: Session) -> None:
    session.services.advertiser.refresh_soon()


def _draining(jobs: list[Job]) -> Iterator[Job]:
    """Lets go of each job in turn, as one that has left the queue is several times as large."""
    jobs.reverse()
    while jobs:
        yield jobs.pop()


async def _apply(
    session: Session,
    selection: Selection,
    order: Callable[[Job], Happening],
    *,
    unborn: bool,
    check: Callable[[list[Job]], Awaitable[None]] | None = None,
) -> ActionResult:
    """`check` may refuse the selected jobs before any is changed."""
    is_named = naming(selection)

    def is_at_stake(job: Job) -> bool:
        owner = job.cluster.owner
        return session.may_touch(owner) and is_named(PastJob(job.id, owner, job.cluster.ad))

    async with session.services.pools.backlog.without(is_at_stake):
        # Chosen first and changed afterwards, so that jobs released together are ranked together.
        pieces = selected_pieces(session, selection, unborn=unborn)
        chosen = [job async for jobs in pieces for job in jobs]
        if check:
            await check(chosen)
        fates = await _apply_to_each(session, chosen, order)
    session.services.advertiser.announce_changes()
    await session.services.shadow.logs_written(_LOG_PATIENCE_SECONDS)
    return ActionResult(**fates)


async def _apply_to_each(
    session: Session, chosen: list[Job], order: Callable[[Job], Happening]
) -> Counter[str]:
    clerk = session.services.clerk
    fates: Counter[str] = Counter()
    dags = {job.id for job in chosen if job.id.cluster in clerk.queue.nodes}
    async for count, job in in_turns(enumerate(_draining(chosen), 1)):
        if not session.may_touch(job.cluster.owner):
            fates["denied"] += 1
        elif job.place is not Place.HISTORY:
            fates[clerk.apply(job, order(job)) or "done"] += 1
        if count % _JOBS_AHEAD_OF_LOGS == 0:
            await session.services.shadow.logs_written(_LOG_PATIENCE_SECONDS)
        elif count % _JOBS_PER_COMMIT == 0:
            await clerk.journal.stored()
    while not dags.isdisjoint(clerk.dags_under_way):
        await clerk.journal.stored()
    return fates
