"""Why a want goes unserved, by the same books that a round consults."""

from collections.abc import Iterator

from ...shared.client.standing import Bar, Prospect, Share
from .pool import Pool
from .wants import Want, by_submitter

_MOST_NAMED = 5
_NEXT_CORE = 0.5


def prospects(pool: Pool, schedd: str, groups: list[str], now: float) -> dict[str, Prospect]:
    """By group, for those that the negotiator has heard of."""
    queues = by_submitter(want for want in pool.wants if want.idle > 0)
    wants = {group: want for group in groups if (want := pool.wants.find(schedd, group))}
    for submitter in {*queues, *(want.submitter for want in wants.values())}:
        pool.shares.open(submitter, now)
    return {group: _prospect(pool, want, queues) for group, want in wants.items()}


def _prospect(pool: Pool, want: Want, queues: dict[str, list[Want]]) -> Prospect:
    shares, own = pool.shares, want.submitter

    def share(submitter: str) -> Share:
        return Share(submitter, shares.priority(submitter), shares.held[submitter])

    ahead = [each for each in queues if shares.precedes(each, _NEXT_CORE, own, _NEXT_CORE)]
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
        ahead=[share(each) for each in sorted(ahead, key=shares.priority)[:_MOST_NAMED]],
        own_ahead=sum(each.idle for each in earlier),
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
