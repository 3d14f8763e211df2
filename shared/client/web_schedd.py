"""The client with which the web pages act for a user who has logged in."""

from ..config import Config
from ..protocol.client.web import GetJobPage, JobPage, LogIn
from .connection import RefusedError, ScheddConnection, collect
from .schedd import Schedd, chained_ads


class BadTokenError(RefusedError):
    """The token has expired, was revoked, or never was one."""


class WebSchedd(Schedd):
    """A client that acts as the token's user, with none of this process's own rights."""

    def __init__(self, token: str, config: Config, pool: str | None = None) -> None:
        super().__init__(pool=pool, config=config)
        self._token = token

    def in_pool(self, pool: str) -> "WebSchedd":
        return WebSchedd(self._token, self.config, pool)

    def page(self, request: GetJobPage) -> JobPage:
        parts, (total, resume) = collect(self.stream(request))
        return JobPage(list(chained_ads(parts)), total, resume)

    def _authenticate(self, connection: ScheddConnection) -> None:
        if not connection.call(LogIn(self._token)):
            connection.close()
            raise BadTokenError("This token has expired, was revoked, or is not of this pool.")
