"""Chooses a finished job's outputs, and uploads them to temporary names on the submit host."""

import asyncio
import errno
import os
import re
import stat
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial
from hashlib import blake2b
from typing import NamedTuple, TypeVar
from zlib import crc32

from msgspec.structs import replace

from ...shared.agent.types import MOUNT_POINT_MODE, FileContent, FileInfo
from ...shared.classad import ClassAd
from ...shared.errors import NO_ROOM
from ...shared.job import job_files
from ...shared.job.job_files import ListedFile
from ...shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE
from ...shared.job.tmpdir import private_mount_folder
from ...shared.job.urls import OUTPUT_DESTINATION
from ...shared.protocol.reports import Exit
from ...shared.protocol.transfer import (
    MAX_AGE_NS,
    CheckOutput,
    Chunk,
    FinishOutputs,
    OutputFile,
    TransferDone,
    WriteOutput,
)
from ...shared.transfer import limits
from ...shared.transfer.chunks import checksum, checksum_term, read_chunk
from ...shared.transfer.concurrency import batches, map_concurrently
from ...shared.transfer.errors import TransferError, keeps_changing
from ...shared.transfer.tree import TransferItem, expand, may_be_file, too_many_files
from ...shared.transfer.user_files import FileOperation, UserFiles, with_retries
from .layout import STREAM_FILES, STREAMED_STDIN
from .shadow_link import ShadowClient, ShadowFileError

_ADS = (JOB_AD_FILE, MACHINE_AD_FILE)
_NEVER_RETURNED = frozenset({*_ADS, STREAMED_STDIN, *STREAM_FILES.values()})
_CORE = re.compile(r"core(\.\d+)?")


def fingerprint(name: str, size: int, mtime_ns: int) -> int:
    """A short hash that is kept for each input, to tell later whether the job has changed it."""
    digest = blake2b(b"%d %d %s" % (size, mtime_ns, os.fsencode(name)), digest_size=7)
    return int.from_bytes(digest.digest())


def new_or_changed(
    job: ClassAd, top_level: Iterable[FileInfo], inputs: Collection[int]
) -> list[FileInfo]:
    executable = job_files.executable(job)
    left_out = _NEVER_RETURNED | {executable.name} if executable else _NEVER_RETURNED
    return [
        info
        for info in top_level
        if info.name not in left_out
        and not job_files.is_own(info.name)
        and fingerprint(info.name, info.size, info.mtime_ns) not in inputs
    ]


def wants_outputs(job: ClassAd, ended: Exit | None) -> bool:
    if job.string("WhenToTransferOutput").upper() != "ON_SUCCESS":
        return True
    return ended is not None and ended.code == job.integer("JobSuccessExitCode")


def excuses_missing_outputs(job: ClassAd, ended: Exit | None) -> bool:
    """True for a failed run whose exit policy or DAG decides its fate, so that it is not held.

    An interactive job is excused too, since its program may never have been run.
    """
    has_failed = ended is not None and ended.code != job.integer("JobSuccessExitCode")
    is_decided = has_failed and ("OnExitRemove" in job or "DAGManJobId" in job)
    return is_decided or job.boolean("InteractiveJob")


class ScratchScan(NamedTuple):
    """The result of one scan of the scratch folder, which is all that most jobs' outputs need."""

    files: dict[str, FileInfo]  # regular ones, by name
    contents: dict[str, bytes]  # of some small ones, by path
    failure: TransferError | None = None


async def scan_scratch(
    files: UserFiles, scratch: str, listed: Sequence[ListedFile] | None, unread: Sequence[str]
) -> ScratchScan:
    """Scan for stdout, stderr and what is `listed`; with None, for every file at the top."""
    names = None
    if listed is not None:
        names = [*STREAM_FILES.values(), *(entry.source for entry in listed if may_be_file(entry))]
    try:
        found, contents = await with_retries(
            lambda: files.agent.scan_folder(scratch, names, [*_ADS, *unread], limits.REPORT_BYTES)
        )
    except OSError as error:
        return ScratchScan({}, {}, TransferError.reading(scratch, error))
    by_path = {job_files.beneath(scratch, name): data for name, data in contents.items()}
    return ScratchScan({info.name: info for info in found}, by_path)


async def select_outputs(
    files: UserFiles,
    job: ClassAd,
    scratch: str,
    scan: ScratchScan,
    inputs: Collection[int],
    core_dumped: bool,
) -> tuple[list[TransferItem], list[TransferError]]:
    """The outputs to send, and an error for each that is missing or unreadable.

    If the job lists no outputs, or has dumped core, `scan` must be of the whole top.
    """
    listed = job_files.listed_outputs(job)
    written = await _where_written(files, scratch, listed or ())
    found, failures = await expand(files, scratch, written, scan.files, are_outputs=True)
    if listed and inputs and OUTPUT_DESTINATION not in job:
        found = _without_unchanged_inputs(found, job, scratch, inputs)
    if listed is not None and not core_dumped:
        return found, failures
    if scan.failure:
        return found, [*failures, scan.failure]
    fresh = new_or_changed(job, scan.files.values(), inputs)
    if len(fresh) > limits.MAX_FILES:
        return found, [*failures, too_many_files()]
    cores = [info for info in fresh if core_dumped and _CORE.fullmatch(info.name)]
    core = max(cores, key=lambda info: info.mtime_ns, default=None)
    for info in fresh:
        if info is core or listed is None:
            name = job_files.core_name(job) if info is core else info.name
            found.append(TransferItem.of(name, f"{scratch}/{info.name}", info))
    remapped, errors = await _remapped_outputs(files, job, scratch, scan)
    return found + remapped, failures + errors


async def _remapped_outputs(
    files: UserFiles, job: ClassAd, scratch: str, scan: ScratchScan
) -> tuple[list[TransferItem], list[TransferError]]:
    """The folders and deeper files that only a remap names. It is no error if they are absent."""
    entries, refusals = [], []
    for name, may_be_folder in job_files.remapped_outputs(job).items():
        if name in scan.files:
            continue
        try:
            info = await files.stat(f"{scratch}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            refusals.append(TransferError.reading(name, error))
            continue
        if info.kind == "folder" and not may_be_folder:
            reason = f"to remap the folder {name} there, list it in transfer_output_files"
            refusals.append(TransferError(errno.EISDIR, reason))
        else:
            entries.append(ListedFile(name, name))
    if not entries:
        return [], refusals
    items, errors = await expand(files, scratch, entries, {}, are_outputs=True)
    return [item for item in items if item.path], refusals + errors  # not the folders above them


async def _where_written(
    files: UserFiles, scratch: str, listed: Sequence[ListedFile]
) -> list[ListedFile]:
    """Follow the job's private mounts: its /tmp/result is in a folder in its scratch folder."""
    modes: dict[str, int | None] = {}

    async def mode_of(path: str) -> int | None:
        if path not in modes:
            try:
                modes[path] = (await files.stat(path, follow_links=False)).mode & ~stat.S_ISGID
            except OSError:
                modes[path] = None
        return modes[path]

    async def written(entry: ListedFile) -> ListedFile:
        parts = entry.source.split("/") if entry.source.startswith("/") else []
        for depth in range(2, len(parts)):
            own = private_mount_folder(scratch, "/".join(parts[:depth]))
            if await mode_of(own) and await mode_of(f"{own}/{parts[depth]}") != MOUNT_POINT_MODE:
                return entry._replace(source="/".join([own, *parts[depth:]]))
        return entry

    return [await written(entry) for entry in listed]


def _without_unchanged_inputs(
    found: list[TransferItem], job: ClassAd, scratch: str, inputs: Collection[int]
) -> list[TransferItem]:
    """Drop unchanged inputs that would overwrite their source, undoing another job's change."""
    same_path_inputs = {
        entry.name
        for entry in job_files.inputs(job)
        if job_files.in_iwd(job, entry.source) == job_files.in_output_folder(job, entry.name)
    }
    remaps = job_files.parse_remaps(job.string("TransferOutputRemaps"))

    def is_unchanged_input(item: TransferItem) -> bool:
        names = ["", item.name, *job_files.parents(item.name)]
        return (
            item.path == f"{scratch}/{item.name}"
            and fingerprint(item.name, item.size, item.mtime_ns) in inputs
            and not same_path_inputs.isdisjoint(names)
            and remaps.keys().isdisjoint(names)
        )

    return [item for item in found if not is_unchanged_input(item)]


Result = TypeVar("Result")

_SHORTEST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 300.0


class PendingOutput(NamedTuple):
    """An output that has been chosen and not yet sent."""

    path: str
    file: OutputFile
    mtime_ns: int  # 0 if it is not known
    data: bytes | None = None  # if it has been read already


def set_ages(outputs: Sequence[PendingOutput]) -> None:
    """Date each file relative to the newest. That keeps their order whatever the clocks say."""
    now = time.time_ns()
    newest = max((item.mtime_ns for item in outputs if 0 < item.mtime_ns <= now), default=now)
    for item in outputs:
        if item.mtime_ns:
            item.file.age_ns = max(-MAX_AGE_NS, min(MAX_AGE_NS, newest - item.mtime_ns))


class DiskFullRetry:
    """Repeats what fails because a folder of the submit host is full, until the time is up."""

    def __init__(self, seconds: float = 0, on_wait: Callable[[str], None] = lambda _: None) -> None:
        """`on_wait` gets the reason when the wait begins."""
        self.seconds = seconds
        self._on_wait = on_wait
        self._began: float | None = None

    async def repeat(self, send: Callable[[], Awaitable[Result]]) -> Result:
        """Call `send` until it works. It must release its window on failing, or other jobs wait."""
        while True:
            try:
                return await send()
            except ShadowFileError as error:
                waited = 0 if self._began is None else time.monotonic() - self._began
                if error.number not in NO_ROOM or waited >= self.seconds:
                    raise
                if self._began is None:
                    self._began = time.monotonic()
                    self._on_wait(str(error))
            pause = min(waited / 4, _LONGEST_PAUSE_SECONDS, self.seconds - waited)
            await asyncio.sleep(max(pause, _SHORTEST_PAUSE_SECONDS))


class OutputUpload:
    """Sends one attempt's outputs. A file that fails is added to `failures`, and the rest go on."""

    def __init__(
        self, shadow: ShadowClient, files: UserFiles, retry: DiskFullRetry, *, resuming: bool
    ) -> None:
        """`resuming`: an earlier startd may have sent some of the chunks."""
        self._shadow = shadow
        self._retry = retry
        self._resuming = resuming
        self._files = files
        self.failures: list[TransferError] = []

    async def send(self, outputs: Sequence[PendingOutput]) -> list[OutputFile]:
        """Send the files, and return the entries for the job's last report."""
        folders = [item.file for item in outputs if item.file.kind == "folder"]
        files = [item for item in outputs if item.file.kind != "folder"]
        # What travels in the report cannot be sent again.
        in_report, small, large = _split_by_size(
            files, -1 if self._retry.seconds else limits.REPORT_BYTES
        )
        sent = await map_concurrently(list(batches(small)), self._send_small)
        sent += await map_concurrently(large, self._send_large)
        return folders + await self._load(in_report) + [f for part in sent for f in part]

    async def _load(self, batch: Sequence[PendingOutput]) -> list[OutputFile]:
        unread = [item.path for item in batch if item.file.size and item.data is None]
        read = dict(zip(unread, await self._files.read_each(unread), strict=True))
        loaded = []
        for item in batch:
            result = _bytes_of(read[item.path]) if item.path in read else item.data or b""
            if isinstance(result, OSError):
                self.failures.append(TransferError.reading(item.path, result))
            else:
                loaded.append(
                    replace(item.file, size=len(result), checksum=crc32(result), data=result)
                )
        return loaded

    async def _send_small(self, batch: Sequence[PendingOutput]) -> list[OutputFile]:
        loaded: list[OutputFile] = []

        async def send() -> None:
            async with self._shadow.reserve(sum(item.file.size for item in batch)):
                loaded[:] = loaded or await self._load(batch)
                await self._shadow.ask_until_done(FinishOutputs, loaded)

        failed: Sequence[int] = ()
        try:
            await self._retry.repeat(send)
        except ShadowFileError as error:
            self.failures.append(error.with_traceback(None))
            failed = error.files or range(len(loaded))
        return [replace(file, data=None) for n, file in enumerate(loaded) if n not in failed]

    async def _send_large(self, item: PendingOutput) -> list[OutputFile]:
        try:
            return [await self._retry.repeat(partial(self._send_in_chunks, item))]
        except OSError as error:
            self.failures.append(TransferError.reading(item.path, error))
        except ShadowFileError as error:
            self.failures.append(error.with_traceback(None))
        return []

    async def _send_in_chunks(self, item: PendingOutput) -> OutputFile:
        for _ in range(limits.MAX_TRIES):
            offsets = range(0, item.file.size, limits.CHUNK_BYTES)
            terms = await map_concurrently(offsets, partial(self._send_chunk, item))
            file = replace(item.file, checksum=checksum(terms))
            async with self._shadow.reserve(0):
                answer = await self._shadow.ask(TransferDone, FinishOutputs, [file])
            if isinstance(answer, TransferDone):
                return file
        raise keeps_changing()

    async def _send_chunk(self, item: PendingOutput, offset: int) -> int:
        size = min(limits.CHUNK_BYTES, item.file.size - offset)
        async with self._shadow.reserve(size):
            read = partial(read_chunk, offset=offset, limit=size)
            chunk = await self._files.use(FileOperation(item.path, read))
            if not (self._resuming and await self._has_arrived(item.file, chunk)):
                await self._shadow.ask_until_done(WriteOutput, item.file, chunk)
        return checksum_term(chunk)

    async def _has_arrived(self, file: OutputFile, chunk: Chunk) -> bool:
        answer = await self._shadow.ask(TransferDone, CheckOutput, file, chunk.offset, chunk.crc)
        return isinstance(answer, TransferDone)


def _split_by_size(
    items: Sequence[PendingOutput], room: int
) -> tuple[list[PendingOutput], list[PendingOutput], list[PendingOutput]]:
    """Split into those that go in the report, those sent many to a message, and those in chunks."""
    in_report: list[PendingOutput] = []
    small, large = [], []
    for item in items:
        if item.file.size <= room and len(in_report) < limits.BATCH_FILES:
            in_report.append(item)
            room -= item.file.size
        elif item.file.size <= limits.SMALL_FILE_BYTES:
            small.append(item)
        else:
            large.append(item)
    return in_report, small, large


def _bytes_of(content: FileContent | OSError) -> bytes | OSError:
    if isinstance(content, OSError):
        return content
    return keeps_changing() if content.data is None else content.data
