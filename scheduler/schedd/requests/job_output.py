"""Handles the requests that read a job's files, while it runs and afterwards."""

import os
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ....shared.agent.client import Agents
from ....shared.classad import ClassAd
from ....shared.job.accounting import FILE_CLOCK_TICK, RUN_END_TIME, SUBMIT_TIME
from ....shared.job.gangs import on_first_node
from ....shared.job.match_macros import MATCHED_PREFIX, returned_stream_path
from ....shared.job.output_names import NOTICE
from ....shared.job.spooling import spools_outputs
from ....shared.protocol.client.jobs import PeekAtJob
from ....shared.protocol.client.web import GRAPH_ATTRIBUTE, ReadJobFile
from ....shared.transfer.chunks import regular_file
from ....shared.transfer.limits import peek_range
from ....shared.transfer.user_files import FileOperation, files_of
from ...spooled.users import SpoolArea
from ..attempts.machine_link import MachineLink
from ..jobs import SUBMIT_HOST
from ..local import LocalJobs
from ..queue.job_queue import JobQueue
from .session import RequestError, Routes, Session
from .visibility import find_job

_PART_BYTES = 2**20
_PATH_ATTRIBUTES = {"stdout": "Out", "stderr": "Err", "graph": GRAPH_ATTRIBUTE}
# A file server stamps files by its own clock.
_SERVER_SLACK_SECONDS = 2
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs"),
    *("wekafs", "panfs", "afs", "fuse", "9p", "virtiofs"),
)


@dataclass
class OutputHandlers:
    """Reads a job's files on its machine, or on this host with the rights of its owner."""

    queue: JobQueue
    machines: MachineLink
    local_jobs: LocalJobs
    agents: Agents
    spooled: SpoolArea

    def routes(self) -> Routes:
        return [PeekAtJob.handled_by(self.peek), ReadJobFile.handled_by(self.read_file)]

    async def peek(self, session: Session, request: PeekAtJob) -> tuple[int, bytes]:
        job = self.queue.index.find(request.job)
        if job is None:
            raise RequestError(f"Job {request.job} not found.")
        session.check_owner(job.id, job.cluster.owner)
        attempt = self.queue.gangs.first_running(job) if job.cluster.is_gang else job.attempt
        if attempt is None or not (job.attempt and job.attempt.executed):
            raise RequestError(f"Job {job.id} is not running.")
        limit = max(0, min(request.limit, _PART_BYTES))
        wanted = (request.source, request.name, request.offset, limit)
        if attempt.machine == SUBMIT_HOST:
            confined = session.login is not None
            return await self.local_jobs.peek(job, *wanted, confined)
        return await self.machines.peek(attempt, *wanted)

    async def read_file(self, session: Session, request: ReadJobFile) -> tuple[int, str]:
        ad, _ = await find_job(self.queue, request.job)
        owner = ad.string("Owner")
        session.check_owner(request.job, owner)
        attribute = _PATH_ATTRIBUTES[request.which]
        name = on_first_node(ad.string(MATCHED_PREFIX + attribute, ad.string(attribute)))
        if name in ("", os.devnull):
            return 0, ""
        path = returned_stream_path(ad, attribute)
        if spools_outputs(ad):
            path, owner = self._spooled_stream(request, ad, owner), self.spooled.account
        try:
            files = files_of(self.agents.for_user(owner))
            stat = FileOperation(path, regular_file)
            wanted = peek_range((await files.use(stat)).st_size, request.offset, request.limit)
            for start in wanted[::_PART_BYTES]:
                read = partial(_read, start, min(_PART_BYTES, wanted.stop - start))
                await session.send_part(request, await files.use(FileOperation(path, read)))
            if request.which == "graph":
                return wanted.start, ""
            # After the read, so that a change during it is noticed.
            return wanted.start, _doubt_about(ad, name, await files.use(stat))
        except ConnectionError:
            raise
        except OSError as error:
            raise RequestError(f"cannot read {name}: {error.strerror or error}") from None

    def _spooled_stream(self, request: ReadJobFile, ad: ClassAd, owner: str) -> str:
        if request.which == "graph" or self.queue.index.find(request.job) is None:
            raise RequestError(
                f"The files of job {request.job} are on the computer that it was submitted from."
            )
        is_shared = ad.string("Out") == ad.string("Err")
        stream = "stdout" if is_shared else request.which
        return str(self.spooled.of(owner).stream_file(request.job, stream, 0))


def _read(start: int, count: int, descriptor: int) -> bytes:
    return os.pread(descriptor, count, start)


def _doubt_about(job: ClassAd, name: str, file: os.stat_result) -> str:
    """Why the file may be another job's; empty if it was written in this job's time."""
    if f"/{os.path.basename(name)} is kept as " in (notice := job.string(NOTICE)):
        return f"{notice}."
    first = job.real(SUBMIT_TIME, job.real("QDate")) - FILE_CLOCK_TICK
    last = job.real(RUN_END_TIME) or job.integer("EnteredCurrentStatus") + 1
    if "ShadowBday" in job:  # its run is not over
        last = float("inf")
    off = max(first - file.st_mtime, file.st_mtime - last)
    if off <= 0 or (off <= _SERVER_SLACK_SECONDS and _is_on_file_server(file.st_dev)):
        return ""
    if file.st_mtime < first:
        return f"{name} is older than this job, so it holds another job's output."
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(file.st_mtime, 2**35)))
    return (
        f"{name} is newer than this job: it was written at {when}, after the job's run had ended, "
        "as by a rerun."
    )


def _is_on_file_server(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    kinds = (line.partition(" - ")[2] for line in mounts if line.split()[2] == number)
    return next(kinds, "").startswith(_NETWORK_FILE_SYSTEMS)
