"""The tokens with which a web server, which has no rights of its own, acts for a user.

Each is a file named after its hash. They lie in RUN, so no backup revives a revoked one.
"""

import contextlib
import hashlib
import json
import secrets
from pathlib import Path

from ...shared.client.browsing import Login
from ...shared.daemon.folders import PRIVATE

MAX_PER_USER = 20

_ID_DIGITS = 8


class Logins:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def issue(self, user: str, now: float, seconds: int) -> tuple[str, Login]:
        """Past the limit, the user's oldest token ends."""
        for oldest in self.of(user, now)[: 1 - MAX_PER_USER]:
            self.revoke(oldest)
        token = secrets.token_hex(32)
        path = self._path(token)
        login = Login(path.name[:_ID_DIGITS], user, int(now), int(now + seconds))
        self._folder.mkdir(PRIVATE, exist_ok=True)
        path.write_text(json.dumps(login._asdict()))
        return token, login

    def find(self, token: str, now: float) -> Login | None:
        return _read(self._path(token), now)

    def of(self, user: str, now: float) -> list[Login]:
        """Oldest first."""
        paths = sorted(self._folder.glob("*"), key=lambda path: path.stat().st_mtime_ns)
        return [login for path in paths if (login := _read(path, now)) and login.user == user]

    def revoke(self, login: Login) -> None:
        for path in self._folder.glob(f"{login.id}*"):
            path.unlink()

    def _path(self, token: str) -> Path:
        return self._folder / hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _read(path: Path, now: float) -> Login | None:
    """A file that has expired, or that a crash cut short, is removed."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        if (login := Login(**json.loads(path.read_text()))).expires > now:
            return login
    path.unlink(missing_ok=True)
    return None
