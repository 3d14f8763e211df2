"""One attempt's files, as its starter sees them."""

import errno
import posixpath
import time
from collections.abc import Iterable
from functools import cached_property, partial

from msgspec.structs import replace

from ...shared.agent.client import Agent
from ...shared.classad import ClassAd
from ...shared.job.checkpoints import saves_checkpoints
from ...shared.job.environment import job_environment
from ...shared.job.hold_codes import HoldCode
from ...shared.protocol.codec import Record
from ...shared.protocol.orders import Peek
from ...shared.protocol.reports import Exit, Peeked
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer import job_files
from ...shared.transfer.access import files_of, patiently
from ...shared.transfer.errors import OverLimitError, TransferError
from ...shared.transfer.limits import BATCH_FILES, SMALL_FILE_BYTES
from ...shared.transfer.sharing import together
from .cache import InputCache, OwnersCache
from .failures import holding
from .helpers import Helper
from .input_stream import InputStream
from .inputs import Inbound
from .layout import lay_out
from .output_stream import OutputStream
from .outputs import Outbound, Outgoing, RoomWait, note_ages
from .peek import peek
from .selection import (
    Survey,
    excuses_missing_outputs,
    fingerprint,
    select_outputs,
    survey,
    wants_outputs,
)
from .shadows import Shadow, Shadows
from .urls import fetch_urls


class StagingNote(Record):
    """What a restarted startd needs to carry on. It does not change after `stage_in`."""

    input_bytes: int = 0
    inputs: tuple[int, ...] = ()  # fingerprints of inputs, as they arrived
    feeds_stdin: bool = False


class Staging:
    """Every method may be cancelled at any point, and waits out outages of any length."""

    def __init__(
        self,
        shadows: Shadows,
        agent: Agent,  # of the account that the job runs as
        *,
        schedd: str,
        attempt: int,
        job: ClassAd,
        slot: ClassAd,
        scratch: str,
        note: StagingNote | None = None,
        cache: InputCache | None = None,
    ) -> None:
        """Does no I/O. `note` is given for an adopted job, whose `stage_in` is not repeated."""
        self.layout = lay_out(job, slot, scratch)
        self.note = note or StagingNote()
        self.output_bytes = 0
        self._is_adopted = note is not None
        self._job = job
        self._schedd = schedd
        self._attempt = attempt
        self._cache = cache
        self.files = files_of(agent)
        self.shadow = Shadow(shadows.conversation(schedd), attempt)
        self._inputs = job_files.inputs(job) if self.layout.transfers else []
        self._streams_stdin = self.layout.transfers and job_files.streams_stdin(job)
        self._live = {
            stream: OutputStream(self.shadow, self.files, stream, self.layout.stream(stream))
            for stream in (job_files.live_streams(job) if self.layout.transfers else ())
        }

    @property
    def input_bytes(self) -> int:
        return self.note.input_bytes + (self._stdin.size if self._streams_stdin else 0)

    @property
    def has_inputs(self) -> bool:
        """If not, `stage_in` does nothing, and makes no scratch folder."""
        return bool(self._inputs) or self._streams_stdin

    @property
    def had_small_inputs(self) -> bool:
        return bool(self._inputs) and self.note.input_bytes <= SMALL_FILE_BYTES

    @property
    def has_streams(self) -> bool:
        """If not, `stream` returns at once and needs no task."""
        return bool(self._live) or self.note.feeds_stdin

    async def stage_in(self) -> None:
        """Fill the scratch folder, which the job's account must own or be able to make."""
        if not self.has_inputs:
            return
        # In the past, so that the job's first write changes it on any file system's clock.
        mtime = int(time.time()) // 2 * 2 - 2
        with holding(HoldCode.TRANSFER_INPUT_ERROR):
            sizes = await self._fetch_inputs(mtime)
        with holding(HoldCode.UNABLE_TO_OPEN_INPUT_STREAM):
            feeds_stdin = self._streams_stdin and await self._stdin.begin()
        marks = (fingerprint(name, sizes[name], mtime * 10**9) for name in self._watched(sizes))
        self.note = StagingNote(sum(sizes.values()), tuple(marks), feeds_stdin)

    async def stage_in_again(self) -> None:
        """Bring the scratch folder back to what `stage_in` made of it."""
        agent, scratch = self.files.agent, self.layout.folder
        if self._streams_stdin:
            self.helper("feed").stop()
            self._stdin.size = 0
        for info in await patiently(lambda: agent.list_tree(scratch, depth=1)):
            await patiently(partial(agent.remove_tree, f"{scratch}/{info.name}"))
        for stream in self._live.values():
            stream.rewind()
        await self.stage_in()

    async def stream(self) -> None:
        """Run from when the job has started; cancel it when the job has ended.

        If it raises StagingError, the job should be killed and held.
        """
        parts = [self._follow_output(stream) for stream in self._live.values()]
        await together([*parts, self._follow_input()] if self.note.feeds_stdin else parts)

    async def stage_out(
        self,
        exit_status: Exit | None,
        *,
        only_streams: bool = False,
        partial_bytes: int = 0,
        room: RoomWait | None = None,
    ) -> tuple[OutputFile, ...]:
        """Send the outputs, once every process is gone; the result is for `Ended.outputs`.

        `only_streams` is for a job that was stopped: it returns stdout and stderr, and as many
        of its unfinished files as `partial_bytes` allows. The call can be repeated after a restart.
        Small files travel inside the result, unless they may wait for `room`.
        """
        if not self.layout.transfers:
            return ()
        if self.note.feeds_stdin and not only_streams:
            with holding(None):
                await self._stdin.check_feeder()
        room = room or RoomWait()
        outbound = Outbound(self.shadow, self.files, room, resuming=self._is_adopted)
        with holding(None):
            is_wanted = not only_streams or partial_bytes > 0
            returns_files = is_wanted and wants_outputs(self._job, exit_status)
            core_dumped = exit_status is not None and exit_status.core_dumped
            outgoing = await self._gather(outbound.failures, room, returns_files, core_dumped)
            if only_streams:
                outgoing = _as_partial(outgoing, partial_bytes)
            if excuses_missing_outputs(self._job, exit_status):
                outbound.failures[:] = [e for e in outbound.failures if e.number != errno.ENOENT]
            outputs = tuple(await outbound.send(self._within_limit(outgoing, outbound.failures)))
        self.output_bytes = sum(file.size for file in outputs)
        self.output_bytes += sum(stream.offset or 0 for stream in self._live.values())
        if outbound.failures:
            with holding(HoldCode.TRANSFER_OUTPUT_ERROR, exit_status, outputs):
                raise outbound.failures[0]
        return outputs

    async def peek(self, order: Peek) -> Peeked:
        return await peek(self.files, self.layout, order)

    async def close(self) -> None:
        """Call when the attempt is over, however it ended."""
        if self._streams_stdin:
            self.helper("feed").stop()

    @cached_property
    def _stdin(self) -> InputStream:
        return InputStream(self.shadow, self.files, self.helper("feed"), self.layout.folder)

    def helper(self, program: str) -> Helper:
        return Helper(self.files.agent, program, self._schedd, self._attempt, self.layout.folder)

    def _watched(self, inputs: Iterable[str]) -> Iterable[str]:
        """Those of which it matters whether the job has changed them."""
        if saves_checkpoints(self._job):
            return inputs
        if (listed := job_files.listed_outputs(self._job)) is None:
            return [name for name in inputs if "/" not in name]
        tops = {posixpath.normpath(entry.source).partition("/")[0] for entry in listed}
        return [name for name in inputs if "." in tops or name.partition("/")[0] in tops]

    async def _fetch_inputs(self, mtime: int) -> dict[str, int]:
        urls = [entry for entry in self._inputs if job_files.is_url(entry.source)]
        limit = job_files.byte_limit(self._job, "MaxTransferInputMB")
        scratch = self.layout.folder
        cache = (
            OwnersCache(self._cache, self.files, self._schedd, self._job) if self._cache else None
        )
        inbound = Inbound(self.shadow, self.files, scratch, mtime, limit, cache)
        if len(urls) < len(self._inputs):
            await inbound.fetch_all()
        else:
            await patiently(lambda: self.files.agent.make_folders(scratch, 0o700))
        if not urls:
            return inbound.sizes
        return inbound.sizes | await fetch_urls(
            self.files,
            self.helper("fetch"),
            self.layout.folder,
            urls,
            executable=job_files.executable(self._job),
            mtime=mtime,
            environment=job_environment(self._job),
        )

    async def _follow_output(self, stream: OutputStream) -> None:
        with holding(HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM):
            await stream.follow()

    async def _follow_input(self) -> None:
        with holding(None):
            await self._stdin.check_feeder()
        with holding(HoldCode.UNABLE_TO_OPEN_INPUT_STREAM):
            await self._stdin.follow()

    async def _gather(
        self, failures: list[TransferError], room: RoomWait, returns_files: bool, core_dumped: bool
    ) -> list[Outgoing]:
        job, scratch = self._job, self.layout.folder
        listed = job_files.listed_outputs(job) if returns_files else []
        whole_top = listed is None or (returns_files and core_dumped)
        unread = [entry.name for entry in self._inputs[:BATCH_FILES]] if whole_top else []
        seen = await survey(self.files, scratch, None if whole_top else listed, unread)
        outgoing = await self._finish_streams(seen, room, failures)
        if returns_files:
            inputs = set(self.note.inputs)
            found, missing = await select_outputs(
                self.files, job, scratch, seen, inputs, core_dumped
            )
            failures += missing
            for item in found:
                file = OutputFile(
                    item.name, item.size, item.mode, "folder" if item.folder else "file"
                )
                outgoing.append(
                    Outgoing(item.path, file, item.mtime_ns, seen.contents.get(item.path))
                )
        note_ages(outgoing)
        return outgoing

    async def _finish_streams(
        self, seen: Survey, room: RoomWait, failures: list[TransferError]
    ) -> list[Outgoing]:
        """Complete those that are live, and return the others."""
        outgoing = []
        for stream in job_files.returned_streams(self._job):
            path = self.layout.stream(stream)
            try:
                if stream in self._live:
                    await room.repeat(self._live[stream].finish)
                elif stream == "stdout" or path != self.layout.stdout:
                    info = seen.files.get(posixpath.basename(path)) or await self.files.find(path)
                    file = OutputFile("", info.size if info else 0, kind=stream)
                    mtime_ns = info.mtime_ns if info else 0
                    outgoing.append(Outgoing(path, file, mtime_ns, seen.contents.get(path)))
            except TransferError as error:
                failures.append(error)
        return outgoing

    def _within_limit(
        self, outgoing: list[Outgoing], failures: list[TransferError]
    ) -> list[Outgoing]:
        """If they are too large together, only stdout and stderr go, and only if they fit."""
        limit = job_files.byte_limit(self._job, "MaxTransferOutputMB")
        if limit is None or (total := sum(each.file.size for each in outgoing)) <= limit:
            return outgoing
        failures.insert(0, OverLimitError(total, limit))
        streams = [each for each in outgoing if each.file.kind in ("stdout", "stderr")]
        return streams if sum(each.file.size for each in streams) <= limit else []


def _as_partial(outgoing: list[Outgoing], room: int) -> list[Outgoing]:
    """The streams, and the files that fit, smallest first: a runaway file stays behind."""
    chosen = [each for each in outgoing if each.file.kind in ("stdout", "stderr")]
    files = (each for each in outgoing if each.file.kind == "file")
    for each in sorted(files, key=lambda each: each.file.size):
        if (room := room - each.file.size) >= 0:
            chosen.append(each._replace(file=replace(each.file, is_partial=True)))
    return chosen
