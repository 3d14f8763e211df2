"""Handles the master's request before `condor_off -peaceful`: start no job, let the others end."""

from dataclasses import dataclass

from ....shared.job.status import Universe
from ....shared.protocol.client.pool import WindDown
from ....shared.system.accounts import own_account
from ..queue.index import JobIndex
from .session import RequestError, Routes, Session


@dataclass
class WindDownHandlers:
    """Remembers whether the schedd is about to stop, and says whether it still has jobs running."""

    index: JobIndex
    is_winding_down: bool = False

    def routes(self) -> Routes:
        return [WindDown.handled_by(self.wind_down)]

    async def wind_down(self, session: Session, request: WindDown) -> bool:
        if session.user != own_account():
            raise RequestError("Only this host's master may stop its schedd.")
        self.is_winding_down = request.speed is not None
        # A DAGMan would wait for ever for nodes that cannot start.
        jobs = self.index.attempts.values()
        return any(job.ad.integer("JobUniverse") != Universe.SCHEDULER for job in jobs)
