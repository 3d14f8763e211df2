"""One attempt's files, as its starter sees them."""

import errno
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from ...shared.agent.client import Agent
from ...shared.agent.types import AgentError
from ...shared.classad import ClassAd
from ...shared.errors import KunturError
from ...shared.job.checkpoints import saves_checkpoints
from ...shared.job.environment import job_environment
from ...shared.job.hold_codes import HoldCode
from ...shared.protocol.codec import Record
from ...shared.protocol.orders import Peek
from ...shared.protocol.reports import Exit, Hold, Peeked
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer import job_files
from ...shared.transfer.access import files_of, patiently
from ...shared.transfer.errors import OverLimitError, TransferError
from ...shared.transfer.sharing import together
from .helpers import Helper
from .input_stream import InputStream
from .inputs import Inbound
from .layout import lay_out
from .output_stream import OutputStream
from .outputs import Outbound, Outgoing
from .peek import peek
from .selection import fingerprint, select_outputs, wants_outputs
from .shadows import RefusedError, Shadow, Shadows
from .urls import fetch_urls

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)  # for inputs, which another machine may have


class StagingError(KunturError):
    """With a `hold`, the outcome is "failed"; without, it is the machine's trouble: "broken"."""

    def __init__(self, reason: str, hold: Hold | None, outputs: tuple[OutputFile, ...] = ()):
        super().__init__(reason)
        self.hold = hold
        self.outputs = outputs  # for `Ended`: what came back all the same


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
    ) -> None:
        """Does no I/O. `note` is given for an adopted job, whose `stage_in` is not repeated."""
        self.layout = lay_out(job, slot, scratch)
        self.note = note or StagingNote()
        self.output_bytes = 0
        self._is_adopted = note is not None
        self._job = job
        self._schedd = schedd
        self._attempt = attempt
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
        """If not, `stage_in` does nothing, and the scratch folder need not exist for it."""
        return bool(self._inputs) or self._streams_stdin

    @property
    def has_streams(self) -> bool:
        """If not, `stream` returns at once and needs no task."""
        return bool(self._live) or self.note.feeds_stdin

    async def stage_in(self) -> None:
        """Fill the scratch folder, which must exist and belong to the job's account."""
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
        self, exit_status: Exit | None, *, only_streams: bool = False
    ) -> tuple[OutputFile, ...]:
        """Send the outputs, once every process is gone; the result is for `Ended.outputs`.

        `only_streams` is for a job that was stopped: it returns stdout and stderr alone. The call
        can be repeated after a restart. Small files travel inside the result.
        """
        if not self.layout.transfers:
            return ()
        if self.note.feeds_stdin and not only_streams:
            with holding(None):
                await self._stdin.check_feeder()
        outbound = Outbound(self.shadow, self.files, resuming=self._is_adopted)
        with holding(None):
            outgoing = await self._finish_streams(outbound.failures)
            if not only_streams and wants_outputs(self._job, exit_status):
                outgoing += await self._select(exit_status, outbound.failures)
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
        returns_changes = job_files.listed_outputs(self._job) is None
        return [name for name in inputs if "/" not in name] if returns_changes else []

    async def _fetch_inputs(self, mtime: int) -> dict[str, int]:
        urls = [entry for entry in self._inputs if job_files.is_url(entry.source)]
        limit = _byte_limit(self._job, "MaxTransferInputMB")
        inbound = Inbound(self.shadow, self.files, self.layout.folder, mtime, limit)
        if len(urls) < len(self._inputs):
            await inbound.fetch_all()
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

    async def _finish_streams(self, failures: list[TransferError]) -> list[Outgoing]:
        """Complete those that are live, and return the others."""
        outgoing = []
        for stream in job_files.returned_streams(self._job):
            path = self.layout.stream(stream)
            try:
                if stream in self._live:
                    await self._live[stream].finish()
                elif stream == "stdout" or path != self.layout.stdout:
                    info = await self.files.find(path)
                    size = info.size if info else 0
                    outgoing.append(Outgoing(path, OutputFile("", size, kind=stream)))
            except TransferError as error:
                failures.append(error)
        return outgoing

    def _within_limit(
        self, outgoing: list[Outgoing], failures: list[TransferError]
    ) -> list[Outgoing]:
        """If they are too large together, only stdout and stderr go, and only if they fit."""
        limit = _byte_limit(self._job, "MaxTransferOutputMB")
        if limit is None or (total := sum(each.file.size for each in outgoing)) <= limit:
            return outgoing
        failures.insert(0, OverLimitError(total, limit))
        streams = [each for each in outgoing if each.file.kind in ("stdout", "stderr")]
        return streams if sum(each.file.size for each in streams) <= limit else []

    async def _select(self, ended: Exit | None, failures: list[TransferError]) -> list[Outgoing]:
        core_dumped = ended is not None and ended.core_dumped
        found, missing = await select_outputs(
            self.files, self._job, self.layout.folder, set(self.note.inputs), core_dumped
        )
        failures += missing
        return [
            Outgoing(path, OutputFile(name, size, mode, "folder" if is_folder else "file"))
            for name, path, mode, size, is_folder in found
        ]


def _byte_limit(job: ClassAd, attribute: str) -> int | None:
    megabytes = job.integer(attribute, -1)
    return megabytes * 2**20 if megabytes >= 0 else None


@contextmanager
def holding(
    code: HoldCode | None, ended: Exit | None = None, outputs: tuple[OutputFile, ...] = ()
) -> Iterator[None]:
    """Turn a file's failure into a hold with `code`, and the machine's own into none."""
    try:
        yield
    except TransferError as error:
        lacks_room = code is HoldCode.TRANSFER_INPUT_ERROR and error.number in _NO_ROOM
        if code is None or lacks_room or isinstance(error.__cause__, AgentError):
            raise StagingError(str(error), None) from error
        hold = error.as_hold(code, ended)
        raise StagingError(hold.reason, hold, outputs) from error
    except (RefusedError, OSError) as error:
        raise StagingError(str(error), None) from error
