"""Lets a job's owner into the running job, for `condor_ssh_to_job` and interactive jobs."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

import structlog

from ....shared.agent.client import Agents
from ....shared.eventlog.events import EventType
from ....shared.ipc import sockets
from ....shared.job.ids import JobId
from ....shared.job.status import JobStatus
from ....shared.protocol.client.shell import AwaitRunning, OpenShell
from ....shared.shell.launch import Connection, ShellError, start_server
from ..jobs import SUBMIT_HOST, Attempt, Job
from ..lifecycle.events import AddToLog, RemoveJob
from ..queue.job_queue import JobQueue
from .session import RequestError, Routes, Session

_POLL_SECONDS = 0.1

log = structlog.get_logger()


@dataclass
class ShellHandlers:
    """Connects a caller to an ssh server in their job: through the shadow, or on this host."""

    queue: JobQueue
    agents: Agents
    tunnels: Path  # the shadow's socket

    def routes(self) -> Routes:
        return [AwaitRunning.handled_by(self.await_running), OpenShell.handled_by(self.open_shell)]

    async def await_running(self, session: Session, request: AwaitRunning) -> None:
        while not self._running(job := self._own_job(session, request.job), request.node):
            if not request.waits:
                raise RequestError(f"Job {job.id} is not running yet. Add -auto-retry to wait.")
            try:
                await session.send_part(request, None)
            except ConnectionError:
                if request.removes and self.queue.index.find(job.id) is job:
                    self.queue.apply(job, RemoveJob("nobody waits for its shell any more"))
                raise
            await asyncio.sleep(_POLL_SECONDS)

    async def open_shell(self, session: Session, request: OpenShell) -> None:
        job = self._own_job(session, request.job)
        if not (attempt := self._running(job, request.node)):
            raise RequestError(f"Job {job.id} is not running.")
        try:
            if attempt.machine == SUBMIT_HOST:
                agent = self.agents.for_user(job.cluster.owner)
                session.handed_to = await start_server(agent, str(attempt.number))
            else:
                session.handed_to = await self._open_tunnel(attempt)
        except ShellError as error:
            raise RequestError(f"Cannot open a shell in job {job.id}: {error}.") from None
        log.info("shell_opened", job=str(job.id), user=session.user, slot=attempt.slot)
        if self.queue.index.find(job.id) is job:
            note = f"{session.user} opened a shell in the job"
            self.queue.apply(job, AddToLog(EventType.GENERIC, {"Info": note}))

    def _own_job(self, session: Session, job_id: JobId) -> Job:
        if not session.options().allows_shells:
            raise RequestError("This submit host allows no shells in jobs (ENABLE_SSH_TO_JOB).")
        if (job := self.queue.index.find(job_id)) is None:
            raise RequestError(f"Job {job_id} is not in the queue.")
        if job.cluster.owner != session.user:  # not even a queue superuser may act as the owner
            raise RequestError(f"Permission denied: job {job_id} belongs to {job.cluster.owner}.")
        return job

    def _running(self, job: Job, node: int | None) -> Attempt | None:
        """None if the job has yet to start. Raises RequestError if waiting would not help."""
        if job.status == JobStatus.HELD:
            raise RequestError(f"Job {job.id} is held: {job.ad.string('HoldReason')}")
        if job.status == JobStatus.SUSPENDED:
            raise RequestError(f"Job {job.id} is suspended.")
        if job.status not in (JobStatus.IDLE, JobStatus.RUNNING):
            raise RequestError(f"Job {job.id} has ended.")
        if not (job.attempt and job.attempt.executed):
            return None
        attempt = None if node else job.attempt
        if job.cluster.is_gang:
            attempt = self.queue.gangs.first_running(job, node)
        if attempt is None:
            raise RequestError(f"Job {job.id} has no running node {node or 0}.")
        return attempt

    async def _open_tunnel(self, attempt: Attempt) -> Connection:
        try:
            reader, writer = await asyncio.open_connection(sock=sockets.connect(self.tunnels))
        except OSError as error:
            raise ShellError(f"the shadow cannot be reached ({error.strerror})") from None
        writer.write(f"{json.dumps([attempt.machine, attempt.number])}\n".encode())
        try:
            refusal = json.loads(await reader.readline())
        except (OSError, ValueError):
            refusal = "the shadow went away"
        if refusal:
            writer.close()
            raise ShellError(refusal)
        return reader, writer
