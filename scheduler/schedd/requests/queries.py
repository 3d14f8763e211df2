"""Requests that only read."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence

from ....shared.classad import ClassAd, is_true
from ....shared.client.requests import AdKind, ScheddInfo, Selection, Summary
from ....shared.collector.machines import Machine, each_machine, enrolled_machines
from ....shared.collector.schedds import read_schedd_ads, read_submitter_ads
from ....shared.job.consumption import Consumption
from ....shared.job.status import JobStatus
from ....shared.job.sweeps import SET_ASIDE
from ...flock import HOME, machine_in, pool_name
from ..consumption import consumption_of
from ..job import SUBMIT_HOST
from ..metrics import exposition
from ..pacing import Turn, in_turns
from ..queue import Queue
from ..storage.history import naming
from .batches import Batches, is_manager
from .checks import RequestError, expression
from .session import Session
from .visibility import AdSender, Condition, selected_pieces

# A script that sees a job gone from the queue expects its log to say so.
_LOG_PATIENCE_SECONDS = 0.5


async def info(session: Session) -> ScheddInfo:
    services = session.services
    return ScheddInfo(
        services.keys.name, services.clerk.address, session.user, session.is_superuser
    )


async def locate(session: Session, name: str | None, pool: str | None) -> None:
    own_name = session.services.keys.name
    pools = session.services.pools
    session.remote = None
    session.flock = pools.flocked.get(pool_name(pool or ""))
    if session.flock:
        await session.flock.check_reachable()
        session.remote = await session.flock.relay.find(name) if name else None
    elif pool and pool_name(pool) not in session.services.options().pool_names:
        others = f" and flocks to {', '.join(sorted(pools.flocked))}" if pools.flocked else ""
        raise RequestError(
            f"Can't find address for pool {pool}: this host belongs to another{others}."
        )
    elif name and name.lower() not in (own_name.lower(), own_name.partition(".")[0].lower()):
        session.remote = await pools.home.relay.find(name)


async def query(
    session: Session,
    selection: Selection,
    projection: list[str] | None,
    limit: int | None,
    as_stored: bool = False,
) -> None:
    await session.services.shadow.logs_written(_LOG_PATIENCE_SECONDS)
    sender = AdSender(session, projection, as_stored=as_stored)
    async for jobs in selected_pieces(session, selection):
        if wanted := jobs if limit is None or limit < 0 else jobs[: limit - sender.count]:
            await sender.add_jobs(wanted)
        if sender.count == limit:
            break
    await sender.flush()


async def history(
    session: Session,
    selection: Selection,
    projection: list[str] | None,
    limit: int | None,
    since: str,
    scan_limit: int | None,
    forwards: bool,
    as_stored: bool = False,
) -> None:
    await session.services.shadow.logs_written(_LOG_PATIENCE_SECONDS)
    wanted = Condition(session, selection.constraint)
    stop = Condition(session, since, when_empty=False)
    # Where to stop is told by every job, also by those that the selection does not name.
    scanned = Selection() if since or scan_limit is not None else selection
    is_named = naming(selection)
    sender = AdSender(session, projection, as_stored=as_stored)
    seen, turn = 0, Turn()
    async for job in session.services.clerk.history.named(scanned, forwards=forwards):
        if sender.count == limit or seen == scan_limit or stop.holds(job.ad, job.owner):
            break
        seen += 1
        if turn.is_over:
            await turn.give_way()
        if is_named(job) and wanted.holds(job.ad, job.owner):
            await sender.add(job.ad, private=session.may_touch(job.owner))
    await sender.flush()


async def summarize(session: Session, selection: Selection, totals_only: bool = False) -> Summary:
    await session.services.shadow.logs_written(_LOG_PATIENCE_SECONDS)
    queue = session.services.clerk.queue
    batches = Batches()
    if selection.constraint or selection.jobs:
        async for jobs in selected_pieces(session, selection):
            batches.add_jobs(jobs)
    elif totals_only and not selection.clusters:
        batches.totals = _counts_of(queue, selection.owners)
    else:
        async for cluster in in_turns(queue.whole_clusters(selection)):
            if cluster.has_one_batch_name:
                batches.add_cluster(cluster)
            else:
                async for jobs in selected_pieces(session, Selection(clusters=[cluster.id])):
                    batches.add_jobs(jobs)
    counts = (+batches.totals, _counts_of(queue, [session.user]), _counts_of(queue, ()))
    return Summary([] if totals_only else batches.lines(), *map(dict, counts))


async def consumption(session: Session, cluster: int) -> Consumption | None:
    return await consumption_of(session.services.clerk, cluster)


def _counts_of(queue: Queue, owners: Collection[str]) -> Counter[int]:
    """By status, the jobs of these owners, or of all if none is named."""
    named = queue.counts.keys() & owners if owners else queue.counts.keys()
    counts = sum((queue.counts[owner] for owner in named), Counter[int]())
    for job in queue.on_machine.get(SUBMIT_HOST, {}).values():
        if job.status == JobStatus.RUNNING and job.cluster.owner in named and is_manager(job):
            counts[job.status] -= 1
    return +counts


async def ads(session: Session, kind: AdKind, constraint: str, hosts: Sequence[str] = ()) -> None:
    condition = expression(constraint or "true", "The constraint")
    sender = AdSender(session)
    async for some in _collected(session, kind, hosts):
        async for ad in in_turns(some):
            if is_true(condition.evaluate(ad)):
                await sender.add(ad)
    await sender.flush()


async def metrics(session: Session) -> bytes:
    slots = [slot async for some in _collected(session, "slots") for slot in some]
    return exposition(session.services.clerk.queue.counts, slots)


def _machine_ad(session: Session, machine: Machine) -> ClassAd:
    ad = ClassAd(machine.ad)
    ad.delete(SET_ASIDE)
    name = machine_in(session.flock.name if session.flock else HOME, machine.name)
    if spells := session.services.bad_machines.spells(name):
        ad.set(SET_ASIDE, [spell.as_ad() for spell in spells])
    return ad


async def _collected(
    session: Session, kind: AdKind, hosts: Sequence[str] = ()
) -> AsyncIterator[list[ClassAd]]:
    """A few at a time, so that a large pool is never held whole."""
    collector = (session.flock or session.services).collector
    if kind == "slots":
        wanted = tuple(f"{host.lower()}." for host in hosts) or ""
        names = (
            n for n in await enrolled_machines(collector) if f"{n.lower()}.".startswith(wanted)
        )
        async for machine in each_machine(collector, names):
            shared = _machine_ad(session, machine)
            yield [ClassAd(slot, shared) for slot in machine.heartbeat.slots]
        return
    await session.services.advertiser.advertise()
    read = read_schedd_ads if kind == "schedds" else read_submitter_ads
    yield [ClassAd(ad) for ad in await read(collector)]
