"""What `kuntur watch` needs in order to find jobs that ended before it began."""

from .session import Session

_MOST_CLUSTERS = 1000


async def latest_clusters(session: Session) -> tuple[list[int], list[int]]:
    """The caller's, newest first and without DAGs' nodes; then those that a watch has reported."""
    clerk, user = session.services.clerk, session.user
    found = {
        each.id for each in clerk.queue.clusters.values() if each.owner == user and not each.dag
    }
    found.update(await clerk.history.latest_clusters(user, _MOST_CLUSTERS))
    return sorted(found, reverse=True)[:_MOST_CLUSTERS], session.services.watched.get(user, [])


async def note_watched(session: Session, clusters: list[int]) -> None:
    """This is forgotten at a restart, after which a failure may be reported once more."""
    watched = session.services.watched
    watched[session.user] = sorted({*watched.get(session.user, []), *clusters})[-_MOST_CLUSTERS:]
