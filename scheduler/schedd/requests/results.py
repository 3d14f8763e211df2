"""Handles the requests of `kuntur results` and of the web pages' table of results."""

import json
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from ....shared.agent.client import Agents
from ....shared.agent.types import FileContent
from ....shared.classad import ClassAd
from ....shared.job.accounting import RUN_END_TIME, SUBMIT_TIME
from ....shared.job.ids import JobId
from ....shared.job.job_files import in_output_folder
from ....shared.job.reuse import INPUT_TIME
from ....shared.job.spooling import spools_outputs
from ....shared.job.status import Universe
from ....shared.protocol.client.jobs import Selection
from ....shared.protocol.client.results import (
    FILES_PER_REQUEST,
    MAX_RESULT_BYTES,
    JobColumns,
    ListClustersInFolder,
    ListJobColumns,
    ReadResultFiles,
    ResultFile,
)
from ....shared.transfer.user_files import files_of, with_retries_for_each
from ..jobs import in_pieces
from ..pacing import in_turns
from ..queue.job_queue import JobQueue
from ..queue.outcomes import cluster_ad, node_clusters, rerun_clusters
from .session import RequestError, Routes, Session

_MAX_NAMES = 100
_JOBS_PER_PART = 2000
_FILES_PER_READ = 16  # each may be large
_CLOCK_SLACK_SECONDS = 2  # a file server stamps files by its own clock


@dataclass
class ResultHandlers:
    """Gives a cluster's owner its jobs' attributes in bulk, and the files that they wrote."""

    queue: JobQueue
    agents: Agents

    def routes(self) -> Routes:
        return [
            ListJobColumns.handled_by(self.columns),
            ListClustersInFolder.handled_by(self.clusters_in_folder),
            ReadResultFiles.handled_by(self.read_files),
        ]

    async def columns(self, session: Session, request: ListJobColumns) -> None:
        names = request.names
        if not 2 <= len(names) <= _MAX_NAMES or not all(map(str.isidentifier, names)):
            raise RequestError(f"Ask for the names of 2 to {_MAX_NAMES} attributes.")
        clusters = [request.cluster]
        for cluster in clusters:  # which grows by the reruns
            shared = await self._own_cluster(session, cluster)
            texts = list(map(shared.text, names))
            async for jobs in self._texts(cluster, names):
                own = f"[{','.join(jobs.values())}]"
                await session.send_part(request, JobColumns(cluster, texts, list(jobs), own))
            owner = shared.string("Owner")
            clusters += await rerun_clusters(self.queue.index, self.queue.history, cluster, owner)
            if shared.integer("JobUniverse") == Universe.SCHEDULER:
                async for (node, proc), ad in self._node_jobs(cluster, owner):
                    part = JobColumns(node, [], [proc], json.dumps([list(map(ad.text, names))]))
                    await session.send_part(request, part)

    async def clusters_in_folder(
        self, session: Session, request: ListClustersInFolder
    ) -> list[float]:
        shared = await self._own_cluster(session, request.cluster)
        owner, folder = shared.string("Owner"), shared.text("Iwd") or ""
        found = {
            each.id: each.ad.real(SUBMIT_TIME, each.ad.real("QDate"))
            async for each in in_turns(list(self.queue.index.clusters.values()))
            if each.owner == owner and each.ad.text("Iwd") == folder
        }
        found.update(await self.queue.history.submit_times(owner, folder))
        return sorted(found.values())

    async def read_files(self, session: Session, request: ReadResultFiles) -> None:
        """A token of the web pages may ask this, so it reads only what the job could have made."""
        if len(request.files) > FILES_PER_REQUEST:
            raise RequestError(f"Ask for at most {FILES_PER_REQUEST} files at a time.")
        ads = await self._ads([JobId(*job) for job, _ in request.files])
        for owner, run in groupby(request.files, lambda file: ads[file[0]].string("Owner")):
            wanted = list(run)
            session.check_owner(wanted[0][0], owner)
            for start in range(0, len(wanted), _FILES_PER_READ):
                piece = [(ads[job], path) for job, path in wanted[start : start + _FILES_PER_READ]]
                for file in await self._read(owner, piece):
                    await session.send_part(request, file)

    async def _read(self, owner: str, wanted: list[tuple[ClassAd, str]]) -> list[ResultFile]:
        agent = files_of(self.agents.for_user(owner)).agent
        paths = [path for job, path in wanted if _is_in_folder(job, path)]
        read = await with_retries_for_each(paths, lambda: agent.read_each(paths, MAX_RESULT_BYTES))
        found = dict(zip(paths, read, strict=True))
        return [
            _result_file(job, found[path])
            if _is_in_folder(job, path)
            else ResultFile(error="is hidden, or outside the job's folder")
            for job, path in wanted
        ]

    async def _own_cluster(self, session: Session, cluster: int) -> ClassAd:
        if (shared := await cluster_ad(self.queue, cluster)) is None:
            raise RequestError(f"There is no cluster {cluster} in the queue or the history.")
        if not session.may_touch(owner := shared.string("Owner")):
            raise RequestError(f"Permission denied: cluster {cluster} belongs to {owner}.")
        return shared

    async def _texts(self, cluster: int, names: Sequence[str]) -> AsyncIterator[dict[int, str]]:
        """Yield jobs' texts as JSON, by ProcId. A job that ends meanwhile may come twice."""
        selection, keys = Selection(clusters=[cluster]), [name.lower() for name in names]
        queued = self.queue.index.select(selection, unmaterialized=True)
        async for piece in in_turns(in_pieces(queued)):
            owns = (job.own_among(frozenset(keys)) for job in piece)
            lowered = ({name.lower(): text for name, text in own.items()} for own in owns)
            texts = (json.dumps(list(map(own.get, keys))) for own in lowered)
            yield dict(zip((job.id.proc for job in piece), texts, strict=True))
        part: dict[int, str] = {}
        async for job, own in self.queue.history.texts(selection, names):
            part[job.proc] = own
            if len(part) == _JOBS_PER_PART:
                yield part
                part = {}
        yield part

    async def _node_jobs(self, dag: int, owner: str) -> AsyncIterator[tuple[JobId, ClassAd]]:
        """Read as whole ads, since a DAG has many clusters of few jobs. A job may come twice."""
        if not (nodes := await node_clusters(self.queue, dag, owner)):
            return
        selection = Selection(clusters=nodes)
        async for job in in_turns(self.queue.index.select(selection, unmaterialized=True)):
            yield job.id, job.ad
        async for past in self.queue.history.select(selection, forwards=True):
            yield past.id, past.ad

    async def _ads(self, jobs: list[JobId]) -> dict[JobId, ClassAd]:
        ads = {job: found.ad for job in jobs if (found := self.queue.index.find(job))}
        if rest := [job for job in jobs if job not in ads]:
            async for past in self.queue.history.select(Selection(jobs=rest), forwards=True):
                ads[past.id] = past.ad
        if lost := [job for job in jobs if job not in ads]:
            raise RequestError(f"Job {lost[0]} not found.")
        return ads


def _is_in_folder(job: ClassAd, path: str) -> bool:
    if spools_outputs(job):  # its folder is on another computer
        return False
    named = {job.string("Iwd"), in_output_folder(job, "")}
    folders = (os.path.join(os.path.normpath(each), "") for each in named)
    return any(path.startswith(top) and "/." not in path[len(top) - 1 :] for top in folders)


def _result_file(job: ClassAd, found: FileContent | OSError) -> ResultFile:
    if isinstance(found, OSError):
        return ResultFile(error=found.strerror or str(found))
    modified = found.info.mtime_ns / 1e9
    first = job.real(INPUT_TIME, job.real("QDate"))  # a skipped job's files are older than it
    last = job.real(RUN_END_TIME, job.real("EnteredCurrentStatus"))
    if not first - _CLOCK_SLACK_SECONDS <= modified <= last + _CLOCK_SLACK_SECONDS:
        return ResultFile(error="was not written while this job ran")
    if found.data is None:
        return ResultFile(error=f"is larger than {MAX_RESULT_BYTES >> 20} MiB, or is being written")
    return ResultFile(found.data, modified)
