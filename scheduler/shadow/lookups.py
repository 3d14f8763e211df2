"""Answers whether a job must run, and puts a saved result under temporary names if it need not."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from ...shared.agent.client import Agents
from ...shared.classad import ClassAd
from ...shared.daemon.faults import report_fault
from ...shared.job import reuse, reuse_rules
from ...shared.job.ids import JobId
from ...shared.job.output_names import umask_of
from ...shared.job.submission import ORIGINAL_CLUSTER
from ...shared.protocol.reports import Ended, Exit
from ...shared.protocol.shadow import AttemptInfo, LookUpResults, ResultLookedUp, RunJudged
from ...shared.protocol.transfer import Chunk, OutputFile
from ...shared.transfer.concurrency import Batcher, batches
from ...shared.transfer.errors import TransferError
from ...shared.transfer.limits import CHUNK_BYTES, SMALL_FILE_BYTES
from ..spooled.results import ResultStore, ResultStoreError, ResultStores, SavedFile, SavedResult
from .attempts import JobFiles, ShadowAttempts
from .links import ScheddLink, Spawn
from .outputs.commit import ReceivedOutput
from .owners import OwnerFiles, owner_files
from .reuse import dataflow, named_files
from .reuse.keys import UnknownInputsError, all_entries, key_of
from .reuse.recorder import ResultRecorder
from .reuse.url_checker import UrlChecker

_EXPECTED = (UnknownInputsError, ResultStoreError, TransferError, OSError)
_FINDS_PER_TRANSACTION = 64

_Wanted = tuple[Callable[[], bytes], JobId]  # what makes a job's key, and its id


@dataclass(eq=False)
class LookupServer:
    """Looks up each job in a task of its own. Whatever goes wrong, the job runs."""

    _schedd: ScheddLink
    _agents: Agents
    _attempts: ShadowAttempts
    _stores: ResultStores
    _spawn: Spawn

    def __post_init__(self) -> None:
        self._urls = UrlChecker(self._spawn)
        self._finding = Batcher(self._find, _FINDS_PER_TRANSACTION)

    def recorder_for(self, info: AttemptInfo, writer: OwnerFiles) -> ResultRecorder | None:
        """`writer` opens the attempt's outputs: as its owner, or in SPOOL."""
        ad, owner = ClassAd(info.ad), owner_files(self._agents.for_user(info.owner))
        if reuse_rules.reuse_obstacle(ad) or not self._stores.quota_bytes:
            return None
        job, tell = JobId.parse(info.job), self._schedd.send
        return ResultRecorder(
            info.attempt, job, ad, info.owner, owner, writer, self._stores, self._urls, tell
        )

    def look_up(self, question: LookUpResults) -> None:
        for number, job, own in question.jobs:
            about = question.owner, question.shared | own, question.manifest
            info = AttemptInfo(number, "", job, *about, question.spools_outputs)
            attempt = self._attempts.begin(info)
            self._attempts.run(attempt, self._answer(info, attempt.job))

    def judge(self, verdict: RunJudged) -> None:
        def note(store: ResultStore) -> None:
            (store.confirm if verdict.is_good else store.discard)(verdict.attempt)
            if verdict.is_good or not verdict.attempt:
                store.remove_unfinished(verdict.job, has_succeeded=verdict.is_good)

        async def finish(noting: asyncio.Future[None]) -> None:
            with suppress(ResultStoreError):  # which only makes a later job run
                await noting

        self._spawn(finish(self._stores.use(verdict.owner, note)))

    async def _answer(self, info: AttemptInfo, job: JobFiles | None) -> None:
        try:
            assert job is not None
            answer = await self._decide(info, ClassAd(info.ad), job)
        except _EXPECTED as error:
            answer = _run(info, str(error), is_unusual=True)
        except Exception as error:
            answer = _run(info, report_fault(error, job=info.job), is_unusual=True)
        self._schedd.send(answer)

    async def _decide(self, info: AttemptInfo, ad: ClassAd, job: JobFiles) -> ResultLookedUp:
        obstacle = reuse_rules.reuse_obstacle(ad) if reuse.saves_result(ad) else None
        if obstacle == "":  # content is better evidence than times
            return await self._by_content(info, ad, job)
        if reuse.skips_if_dataflow(ad) and not (obstacle := reuse_rules.dataflow_obstacle(ad)):
            return await self._by_times(info, ad, job)
        raise UnknownInputsError(obstacle)

    async def _by_times(self, info: AttemptInfo, ad: ClassAd, job: JobFiles) -> ResultLookedUp:
        files = owner_files(self._agents.for_user(info.owner)).files
        paths = await dataflow.output_paths(files, ad)
        either = {*paths, *dataflow.usual_paths(ad)}  # a failed run may leave its files at either
        try:
            input_time = await dataflow.check_up_to_date(files, ad, paths)
            if await self._stores.use(info.owner, lambda store: store.are_unfinished(paths)):
                raise UnknownInputsError(
                    "the last job that was to make its outputs did not succeed"
                )
            if job.namer.claim_paths(paths):
                raise UnknownInputsError("another job of its cluster has the same outputs")
        except (UnknownInputsError, TransferError) as error:
            await self._stores.use(info.owner, lambda store: store.add_unfinished(info.job, either))
            return _run(info, str(error))
        return ResultLookedUp(info.attempt, "skip", input_time=input_time)

    async def _by_content(self, info: AttemptInfo, ad: ClassAd, job: JobFiles) -> ResultLookedUp:
        if ad.string(reuse.REUSE_RESULTS) == reuse.REFRESH:
            return _run(info, "it has reuse_results = refresh")
        if ORIGINAL_CLUSTER in ad:  # or a failed replicate would get the result of another
            return _run(info, "it is a rerun")
        if not self._stores.quota_bytes:
            raise UnknownInputsError("MAX_SAVED_RESULTS_MB_PER_USER is 0 on this submit host")
        entries = await all_entries(job.inputs)
        key = partial(key_of, ad, entries, await self._urls.validators(info.owner, ad, job.inputs))
        [saved] = await self._finding.add(info.owner, [(key, JobId.parse(info.job))])
        if saved is None:
            return _run(info, "no saved result has the same program and inputs")
        owner = owner_files(self._agents.for_user(info.owner))
        if path := await named_files.first_changed(owner, saved.named):
            return _run(info, f"{path}, which its arguments name, has changed")
        try:
            outputs = await _SavedOutputs(saved, self._stores, info.owner).receive(job, ad)
        except _EXPECTED as error:
            reason = f"the result of job {saved.job} could not be put back: {error}"
            raise UnknownInputsError(reason) from None
        report = Ended(info.attempt, "exited", exit=Exit(ad.integer("JobSuccessExitCode")))
        renames, notice = await job.namer.renames(outputs, report)
        return ResultLookedUp(info.attempt, "reuse", notice, str(saved.job), tuple(renames))

    async def _find(self, owner: str, wanted: list[_Wanted]) -> list[SavedResult | None]:
        return await self._stores.use(owner, lambda store: [store.find(k(), j) for k, j in wanted])


def _run(info: AttemptInfo, reason: str, *, is_unusual: bool = False) -> ResultLookedUp:
    return ResultLookedUp(info.attempt, "run", reason, is_unusual=is_unusual)


@dataclass(eq=False)
class _SavedOutputs:
    """Hands a saved result to a job's receiver, as a machine would. That checks every byte."""

    _saved: SavedResult
    _stores: ResultStores
    _user: str

    async def receive(self, job: JobFiles, ad: ClassAd) -> list[ReceivedOutput]:
        mask = umask_of(ad) & ~self._saved.umask
        received: list[ReceivedOutput] = []
        if job.output_spool:
            await job.output_spool.prepare()
        for batch in batches(self._saved.files or []):
            async with AsyncExitStack() as room:
                if job.output_spool:
                    size = sum(file.size for file in batch)
                    await room.enter_async_context(job.output_spool.room_for(size))
                files = [await self._send(job, file, mask) for file in batch]
                if failures := await job.receiver.finish(files):
                    raise failures[min(failures)]
            received += (
                ReceivedOutput(replace(file, data=None), paths)
                for file in files
                if (paths := job.receiver.paths_of(file)).temporary
            )
        return received

    async def _send(self, job: JobFiles, saved: SavedFile, mask: int) -> OutputFile:
        kind: Any = saved.kind
        mode = saved.mode & ~mask
        file = OutputFile(saved.name, saved.size, mode, kind, saved.checksum, age_ns=saved.age_ns)
        if saved.offset < 0:
            return file
        if saved.size <= SMALL_FILE_BYTES:
            file.data = b"".join([data async for _, data in self._pieces(saved)])
            return file
        async for offset, data in self._pieces(saved):
            await job.receiver.write(file, Chunk(offset, data, 0))  # `finish` checks the whole
        return file

    async def _pieces(self, file: SavedFile) -> AsyncIterator[tuple[int, bytes]]:
        for offset in range(0, file.size, CHUNK_BYTES):
            start, size = file.offset + offset, min(CHUNK_BYTES, file.size - offset)
            if self._saved.data is not None:
                yield offset, self._saved.data[start : start + size]
            else:
                read = partial(
                    ResultStore.read, attempt=self._saved.attempt, offset=start, size=size
                )
                yield offset, await self._stores.use(self._user, read)
