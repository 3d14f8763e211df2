"""The tokens with which a web server, which has no rights of its own, acts for a user.

Each is a file named after its hash. They lie in RUN, so no backup revives a revoked one.
"""

import contextlib
import hashlib
import json
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import structlog

from ....shared.daemon.folders import PRIVATE
from ....shared.protocol.client import web
from .session import RequestError, Routes, Session

MAX_PER_USER = 20

_ID_DIGITS = 8

log = structlog.get_logger()


@dataclass
class TokenHandlers:
    """Handles the requests that issue, list and revoke tokens, and that log in with them."""

    store: "TokenStore"

    def routes(self) -> Routes:
        return [
            web.IssueToken.handled_by(self.issue),
            web.ListTokens.handled_by(self.list_tokens),
            web.RevokeTokens.handled_by(self.revoke),
            web.LogIn.handled_by(self.log_in),
            web.LogOut.handled_by(self.log_out),
        ]

    async def issue(self, session: Session, request: web.IssueToken) -> tuple[str, web.TokenInfo]:
        longest = session.options().token_lifetime
        if request.seconds is not None and not 0 < request.seconds <= longest:
            raise RequestError(f"A token lasts from 1 to {longest} seconds (WEB_TOKEN_LIFETIME).")
        token, login = self.store.issue(session.user, time.time(), request.seconds or longest)
        log.info("token_issued", user=login.user, id=login.id, expires=login.expires)
        return token, login

    async def list_tokens(self, session: Session, request: web.ListTokens) -> list[web.TokenInfo]:
        user = request.user or session.user
        if not session.may_touch(user):
            raise RequestError("Only a user in QUEUE_SUPER_USERS may manage another's tokens.")
        return self.store.of(user, time.time())

    async def revoke(self, session: Session, request: web.RevokeTokens) -> list[web.TokenInfo]:
        tokens = await self.list_tokens(session, web.ListTokens(request.user))
        chosen = [each for each in tokens if request.ids is None or each.id in request.ids]
        for login in chosen:
            self._revoke(session, login)
        return chosen

    async def log_in(self, session: Session, request: web.LogIn) -> bool:
        if login := self.store.find(request.token, time.time()):
            session.user, session.login, session.token = login.user, login, request.token
        return login is not None

    async def log_out(self, session: Session, _: web.LogOut) -> None:
        if session.login:
            self._revoke(session, session.login)

    def check_login(self, session: Session) -> None:
        """Refuse a connection that has outlasted its token."""
        if session.login and not self.store.find(session.token, time.time()):
            raise RequestError("This token has expired, or was revoked.")

    def _revoke(self, session: Session, login: web.TokenInfo) -> None:
        self.store.revoke(login)
        log.info("token_revoked", user=login.user, id=login.id, by=session.user)


class TokenStore:
    """The folder of valid tokens."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def issue(self, user: str, now: float, seconds: int) -> tuple[str, web.TokenInfo]:
        """Make a token. Past the limit, the user's oldest token ends."""
        for oldest in self.of(user, now)[: 1 - MAX_PER_USER]:
            self.revoke(oldest)
        token = secrets.token_hex(32)
        path = self._path(token)
        login = web.TokenInfo(path.name[:_ID_DIGITS], user, int(now), int(now + seconds))
        self._folder.mkdir(PRIVATE, exist_ok=True)
        path.write_text(json.dumps(login._asdict()))
        return token, login

    def find(self, token: str, now: float) -> web.TokenInfo | None:
        return _read(self._path(token), now)

    def of(self, user: str, now: float) -> list[web.TokenInfo]:
        """A user's tokens, oldest first."""
        paths = sorted(self._folder.glob("*"), key=lambda path: path.stat().st_mtime_ns)
        return [login for path in paths if (login := _read(path, now)) and login.user == user]

    def revoke(self, login: web.TokenInfo) -> None:
        for path in self._folder.glob(f"{login.id}*"):
            path.unlink()

    def _path(self, token: str) -> Path:
        return self._folder / hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _read(path: Path, now: float) -> web.TokenInfo | None:
    """Read a token's file. One that has expired, or that a crash cut short, is removed."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        if (login := web.TokenInfo(**json.loads(path.read_text()))).expires > now:
            return login
    path.unlink(missing_ok=True)
    return None
