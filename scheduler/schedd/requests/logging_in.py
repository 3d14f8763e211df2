"""Requests about the tokens of the web pages."""

import time

import structlog

from ....shared.client.browsing import Login
from .checks import RequestError
from .session import Session

log = structlog.get_logger()


async def issue_token(session: Session, seconds: int | None) -> tuple[str, Login]:
    longest = session.services.options().token_lifetime
    if seconds is not None and not 0 < seconds <= longest:
        raise RequestError(f"A token lasts from 1 to {longest} seconds (WEB_TOKEN_LIFETIME).")
    token, login = session.services.logins.issue(session.user, time.time(), seconds or longest)
    log.info("token_issued", user=login.user, id=login.id, expires=login.expires)
    return token, login


async def list_tokens(session: Session, user: str) -> list[Login]:
    if not session.may_touch(user or session.user):
        raise RequestError("Only a user in QUEUE_SUPER_USERS may manage another's tokens.")
    return session.services.logins.of(user or session.user, time.time())


async def revoke_tokens(session: Session, user: str, ids: list[str] | None) -> list[Login]:
    """Without `ids`, all of the user's."""
    chosen = [each for each in await list_tokens(session, user) if ids is None or each.id in ids]
    for login in chosen:
        _revoke(session, login)
    return chosen


async def log_in(session: Session, token: str) -> bool:
    """From now on the caller is the token's user, whoever they were."""
    if login := session.services.logins.find(token, time.time()):
        session.user, session.login, session.token = login.user, login, token
    return login is not None


def check_login(session: Session) -> None:
    """A connection that is kept open does not outlast its token."""
    if session.login and not session.services.logins.find(session.token, time.time()):
        raise RequestError("This token has expired, or was revoked.")


async def log_out(session: Session) -> None:
    if session.login:
        _revoke(session, session.login)


def _revoke(session: Session, login: Login) -> None:
    session.services.logins.revoke(login)
    log.info("token_revoked", user=login.user, id=login.id, by=session.user)
