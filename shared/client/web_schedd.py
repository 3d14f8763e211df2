"""The schedd's services for the web pages."""

from collections.abc import Sequence

from ..config import Config
from ..job.ids import JobId
from .browsing import JobFilter, JobPage, Login, Overview, Sample
from .caller import chained_ads, final_value, whole
from .connection import Connection, RefusedError
from .schedd import Schedd


class BadTokenError(RefusedError):
    """The token has expired, was revoked, or never was one."""


class TokenDesk(Schedd):
    """Where users, as the kernel knows them, get and end their tokens."""

    def issue(self, seconds: int | None = None) -> tuple[str, Login]:
        token, login = self._call("issue_token", seconds=seconds)
        return token, Login(*login)

    def tokens(self, user: str = "") -> list[Login]:
        return [Login(*login) for login in self._call("list_tokens", user=user)]

    def revoke(self, ids: Sequence[str] | None, user: str = "") -> list[Login]:
        """Returns those that it ended. Without `ids`, that is all of the user's."""
        return [Login(*login) for login in self._call("revoke_tokens", user=user, ids=ids)]


class WebSchedd(Schedd):
    """Acts as the token's user, with none of this process's own rights."""

    def __init__(self, token: str, config: Config, pool: str | None = None) -> None:
        super().__init__(pool=pool, config=config)
        self._token = token

    def in_pool(self, pool: str) -> "WebSchedd":
        return WebSchedd(self._token, self.config, pool)

    def log_out(self) -> None:
        self._call("log_out")

    def overview(self, seconds: int) -> Overview:
        counts, flocked, trend = self._call("overview", seconds=seconds)
        return Overview(counts, flocked, [Sample(*sample) for sample in trend])

    def page(
        self,
        wanted: JobFilter,
        projection: Sequence[str],
        size: int,
        *,
        past: bool,
        after: JobId | None = None,
        backwards: bool = False,
    ) -> JobPage:
        """Of the queue, newest cluster first; or of the history, the last to end first."""
        parts, (total, resume) = whole(
            self._request(
                "page",
                past=past,
                wanted=wanted,
                projection=projection,
                size=size,
                after=after,
                backwards=backwards,
            )
        )
        return JobPage(list(chained_ads(iter(parts))), total, resume and JobId(*resume))

    def _introduce(self, connection: Connection) -> None:
        if not final_value(connection.request("log_in", {"token": self._token})):
            connection.close()
            raise BadTokenError("This token has expired, was revoked, or is not of this pool.")
