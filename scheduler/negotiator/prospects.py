"""Why a want goes unserved, by the same books that a round consults."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice

from ...shared.client.standing import Bar, Prospect, Share
from .pool import Pool
from .shares import NEXT_CORE
from .sites import sites_of
from .wants import Want, by_submitter

_MOST_NAMED = 5
# Matching stands still meanwhile, so only a sample is asked who else wants the same slots.
_MOST_SITES = 64
_MOST_WANTS = 50
_MOST_FITS = 2000
_MOST_GROUPS = 2000


def prospects(pool: Pool, schedd: str, groups: list[str], now: float) -> dict[str, Prospect]:
    """By group, for those that the negotiator has heard of."""
    queues = by_submitter(want for want in pool.wants if want.idle > 0 and not want.fault)
    wants = {
        group: want for group in groups[:_MOST_GROUPS] if (want := pool.wants.find(schedd, group))
    }
    for submitter in {*queues, *(want.submitter for want in wants.values())}:
        pool.shares.open(submitter, now)
    everywhere = (s for machine in pool.supply.machines.values() for s in sites_of(machine, now))
    sites = list(islice(everywhere, _MOST_SITES))
    effort = iter(range(_MOST_FITS))

    @cache
    def places(want: Want) -> frozenset[int] | None:
        """The busy slots that it waits for. None once there is no more time to find out."""
        if not pool.allows(want, want.cores, want.limits()):
            return frozenset()
        tried = list(zip(enumerate(sites), effort, strict=False))
        fits = (n for (n, site), _ in tried if site.fit_without(want.ad, site.occupants))
        if len(tried) < len(sites):
            return None
        return pool.planning_time.call(want, partial(frozenset, fits), now)

    def are_rivals(one: Want, other: Want) -> bool:
        mine, theirs = places(one), places(other)
        return theirs is None or bool(theirs & mine if mine else theirs)

    return {group: _prospect(pool, want, queues, are_rivals) for group, want in wants.items()}


def _prospect(
    pool: Pool, want: Want, queues: dict[str, list[Want]], are_rivals: Callable[[Want, Want], bool]
) -> Prospect:
    shares, own = pool.shares, want.submitter

    def share(submitter: str) -> Share:
        return Share(submitter, shares.priority(submitter), shares.held[submitter])

    if want.fault:
        return Prospect([], share(own), [], 0, [], 0, want.fault)
    due = (each for each in queues if shares.precedes(each, NEXT_CORE, own, NEXT_CORE))
    ahead = (
        each
        for each in sorted(due, key=shares.priority)
        if any(are_rivals(want, other) for other in queues[each][:_MOST_WANTS])
    )
    queue = queues.get(own, [])
    earlier = queue[: queue.index(want)] if want in queue else []
    reservations = pool.reservations
    kept = {each.machine.name for each in reservations if each.want is want}
    others = sum(each.want is not want for each in reservations)
    if want is pool.gangs.favourite:
        kept |= {machine.name for machine, _ in reservations.for_gang}
    else:
        others += len(reservations.for_gang)
    return Prospect(
        bars=list(_bars(pool, want)),
        own=share(own),
        ahead=list(map(share, islice(ahead, _MOST_NAMED))),
        own_ahead=sum(each.idle for each in earlier[:_MOST_WANTS] if are_rivals(want, each)),
        kept=sorted(kept)[:_MOST_NAMED],
        kept_for_others=others,
    )


def _bars(pool: Pool, want: Want) -> Iterator[Bar]:
    nodes = want.nodes or 1
    for name, count in want.limits().items():
        if not pool.limits.allows({name: count * nodes}):
            used = pool.limits.in_use(name)
            yield Bar("limit", name, used, pool.policy.limit(name), count * nodes)
    for kind, name, held, allowed in pool.shares.caps(want.submitter):
        if want.cores * nodes > allowed - held:
            yield Bar(kind, name, held, allowed, want.cores * nodes)
