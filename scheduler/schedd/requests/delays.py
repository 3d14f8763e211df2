"""Requests by which a command learns why it has to wait."""

from os.path import basename

from .session import Session

_SHADOW_SECONDS = 5  # longer than the shadow takes to find a log stuck


async def obstacle(session: Session) -> str:
    """Empty unless the queue's changes cannot be stored."""
    error = session.services.clerk.journal.obstacle
    return error and f"The schedd cannot store the queue in Redis, and keeps trying: {error}"


async def stuck_logs(session: Session, paths: list[str]) -> list[tuple[str, str]]:
    """The event logs that lack events and may be the file with these `paths`, each with the reason.

    The caller tells which of them is that file, since the schedd must not follow users' links.
    """
    shadow = session.services.shadow
    if not await obstacle(session) and not await shadow.logs_written(_SHADOW_SECONDS):
        return [(path, "the shadow, which writes event logs, does not answer") for path in paths]
    names = set(map(basename, paths))
    return [
        (path, reason)
        for (owner, path), reason in shadow.stuck_logs.items()
        if path in paths or (owner == session.user and basename(path) in names)
    ]
