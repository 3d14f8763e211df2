"""One rerun at a time for each user, so that the second sees the jobs that the first has queued."""

from .session import Session


async def begin_rerun(session: Session) -> bool:
    """Whether it is the caller's turn, which lasts until they hang up."""
    return session.services.rerunning.setdefault(session.user, session) is session


def end_rerun(session: Session) -> None:
    rerunning = session.services.rerunning
    for user in [user for user, holder in rerunning.items() if holder is session]:
        del rerunning[user]
