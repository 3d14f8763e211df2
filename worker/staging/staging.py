"""The steps of one attempt's file transfer, in the order in which its starter calls them."""

import errno
import posixpath
import time
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...shared.agent.client import Agent
from ...shared.classad import ClassAd
from ...shared.job import job_files, reuse
from ...shared.job.changed_inputs import ChangedFile
from ...shared.job.checkpoints import saves_checkpoints
from ...shared.job.credentials import CredentialPaths, holds_credential, with_credentials
from ...shared.job.job_files import NULL
from ...shared.job.output_names import is_success
from ...shared.job.status import HoldCode
from ...shared.job.urls import sends_outputs_to_urls
from ...shared.protocol.codec import WireRecord
from ...shared.protocol.orders import Peek
from ...shared.protocol.reports import Exit, PeekReply
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer.concurrency import gather_or_cancel
from ...shared.transfer.errors import OverLimitError, TransferError
from ...shared.transfer.limits import BATCH_FILES, SMALL_FILE_BYTES
from ...shared.transfer.peek import read_peek
from ...shared.transfer.user_files import FileOperation, files_of, with_retries
from .cache import InputCache, JobInputCache
from .helpers import HelperProcess
from .inputs import InputDownload
from .layout import file_layout
from .outputs import (
    DiskFullRetry,
    OutputUpload,
    PendingOutput,
    ScratchScan,
    excuses_missing_outputs,
    fingerprint,
    scan_scratch,
    select_outputs,
    set_ages,
    wants_outputs,
)
from .shadow_link import ShadowClient, TransferLink, hold_on_error
from .streams import InputStream, OutputStream

if TYPE_CHECKING:
    from .credentials import JobCredentials
    from .urls import UrlTransfer


class StagingState(WireRecord):
    """What a restarted startd needs to carry on. It does not change after `stage_in`."""

    input_bytes: int = 0
    inputs: tuple[int, ...] = ()  # fingerprints of inputs, as they arrived
    feeds_stdin: bool = False


class Staging:
    """Moves one attempt's files: `stage_in`, `stream`, `stage_out` and `close`.

    Every method may be cancelled at any point, and waits out outages of any length.
    """

    def __init__(
        self,
        shadows: TransferLink,
        agent: Agent,  # of the account that the job runs as
        *,
        schedd: str,
        attempt: int,
        job: ClassAd,
        slot: ClassAd,
        scratch: str,
        state: StagingState | None = None,
        cache: InputCache | None = None,
    ) -> None:
        """Does no I/O. `state` is given for an adopted job, whose `stage_in` is not repeated."""
        self.layout = file_layout(job, slot, scratch)
        self.state = state or StagingState()
        self.output_bytes = 0
        self.notice = ""  # for the owner, about outputs that did not get their URLs
        self.changed_inputs: list[ChangedFile] = []
        self.credentials: JobCredentials | None = None
        self._is_adopted = state is not None
        self._job = job
        self._scratch = scratch
        self._slot = slot
        self._schedd = schedd
        self._attempt = attempt
        self._cache = cache
        self.files = files_of(agent)
        self.shadow = ShadowClient(shadows.channel(schedd), attempt)
        self._inputs = job_files.inputs(job) if self.layout.transfers else []
        # The shadow takes the key of a result when it lists the inputs, even if there are none.
        self._lists_always = self.layout.transfers and reuse.saves_result(job)
        self._streams_stdin = self.layout.transfers and job_files.streams_stdin(job)
        self._output_streams = {
            stream: OutputStream(self.shadow, self.files, stream, self.layout.stream(stream))
            for stream in (job_files.live_streams(job) if self.layout.transfers else ())
        }

    def expect_credentials(self, sources: CredentialPaths) -> None:
        from .credentials import JobCredentials  # few jobs need it

        self.credentials = JobCredentials(self.shadow, self.files, self._scratch, sources)

    @property
    def input_bytes(self) -> int:
        return self.state.input_bytes + (self._stdin.size if self._streams_stdin else 0)

    @property
    def has_inputs(self) -> bool:
        """If not, `stage_in` does nothing, and makes no scratch folder."""
        return bool(self._inputs) or self._streams_stdin or self._lists_always

    @property
    def had_small_inputs(self) -> bool:
        return bool(self._inputs) and self.state.input_bytes <= SMALL_FILE_BYTES

    @property
    def has_streams(self) -> bool:
        """If not, `stream` returns at once and needs no task."""
        return bool(self._output_streams) or self.state.feeds_stdin

    async def stage_in(self) -> None:
        """Fill the scratch folder, which the job's account must own or be able to make."""
        if not self.has_inputs:
            return
        # In the past, so that the job's first write changes it on any file system's clock.
        mtime = int(time.time()) // 2 * 2 - 2
        with hold_on_error(HoldCode.TRANSFER_INPUT_ERROR):
            sizes = await self._fetch_inputs(mtime)
        with hold_on_error(HoldCode.UNABLE_TO_OPEN_INPUT_STREAM):
            feeds_stdin = self._streams_stdin and await self._stdin.begin()
        marks = (
            fingerprint(name, sizes[name], mtime * 10**9)
            for name in self._inputs_to_fingerprint(sizes)
        )
        self.state = StagingState(sum(sizes.values()), tuple(marks), feeds_stdin)

    async def stage_in_again(self) -> None:
        """Bring the scratch folder back to what `stage_in` made of it."""
        agent, scratch = self.files.agent, self.layout.folder
        if self._streams_stdin:
            self.helper("feed").stop()
            self._stdin.size = 0
        for info in await with_retries(lambda: agent.list_tree(scratch, depth=1)):
            await with_retries(partial(agent.remove_tree, f"{scratch}/{info.name}"))
        for stream in self._output_streams.values():
            stream.offset = 0  # its file has been replaced
        await self.stage_in()

    async def stream(self) -> None:
        """Stream the standard files, from the job's start until cancelled at its end.

        If it raises StagingError, the job should be killed and held.
        """
        parts = [self._follow_output(stream) for stream in self._output_streams.values()]
        await gather_or_cancel([*parts, self._follow_input()] if self.state.feeds_stdin else parts)

    async def stage_out(
        self,
        exit_status: Exit | None,
        *,
        only_streams: bool = False,
        partial_bytes: int = 0,
        retry: DiskFullRetry | None = None,
        run_seconds: float = 0,
    ) -> tuple[OutputFile, ...]:
        """Send the outputs, once every process is gone; the result is for `Ended.outputs`.

        `only_streams` is for a job that was stopped: it returns stdout and stderr, and as many
        of its unfinished files as `partial_bytes` allows. The call can be repeated after a restart.
        Small files travel inside the result, unless `retry` may have to send them again.
        """
        if not self.layout.transfers:
            return ()
        if self.state.feeds_stdin and not only_streams:
            with hold_on_error(None):
                await self._stdin.check_feeder()
        retry = retry or DiskFullRetry()
        upload = OutputUpload(self.shadow, self.files, retry, resuming=self._is_adopted)
        with hold_on_error(None):
            is_wanted = not only_streams or partial_bytes > 0
            returns_files = is_wanted and wants_outputs(self._job, exit_status)
            core_dumped = exit_status is not None and exit_status.core_dumped
            pending = await self._collect_outputs(
                upload.failures, retry, returns_files, core_dumped
            )
            if only_streams:
                pending = _partial_outputs(pending, partial_bytes)
            if excuses_missing_outputs(self._job, exit_status):
                upload.failures[:] = [e for e in upload.failures if e.number != errno.ENOENT]
            self.output_bytes = 0
            if not only_streams and sends_outputs_to_urls(self._job):
                pending = await self._send_to_urls(
                    pending, upload.failures, exit_status, run_seconds
                )
            outputs = tuple(await upload.send(self._within_limit(pending, upload.failures)))
        self.output_bytes += sum(file.size for file in outputs)
        self.output_bytes += sum(stream.offset or 0 for stream in self._output_streams.values())
        if upload.failures:
            with hold_on_error(HoldCode.TRANSFER_OUTPUT_ERROR, exit_status, outputs):
                raise upload.failures[0]
        return outputs

    async def peek(self, order: Peek) -> PeekReply:
        """Read part of a running job's file or folder, for `condor_tail` and the web pages."""
        read = partial(read_peek, order.source, order.offset, order.limit)
        if order.source == "file" or order.source == "folder":
            path, beneath = order.name, self.layout.folder
        else:
            path, beneath = self.layout.stream(order.source), None
        name = order.name or order.source
        if not beneath and path == NULL:
            return PeekReply(order.request)
        if "\0" in path or (beneath and (path[:1] == "/" or ".." in path.split("/"))):
            return PeekReply(order.request, error=f"{name} is not beneath the job's working folder")
        if beneath and holds_credential(self._job, beneath, path):
            return PeekReply(order.request, error=f"{name} holds a credential, and is not shown")
        try:
            found = await self.files.use(FileOperation(path, read, beneath=beneath))
        except OSError as error:
            return PeekReply(order.request, error=f"cannot read {name}: {error.strerror or error}")
        return PeekReply(order.request, *found)

    async def close(self) -> None:
        """Call when the attempt is over, however it ended."""
        if self._streams_stdin:
            self.helper("feed").stop()

    @cached_property
    def _stdin(self) -> InputStream:
        return InputStream(self.shadow, self.files, self.helper("feed"), self.layout.folder)

    @cached_property
    def urls(self) -> "UrlTransfer":
        from .plugins import Plugins  # few jobs need these
        from .urls import UrlTransfer, through

        helper, scratch = self.helper("urls"), self.layout.folder
        plugins = Plugins(self.files, helper, self._job, self._slot, scratch)
        if self.credentials:
            plugins.environment = with_credentials(plugins.environment, self.credentials.paths)
        return UrlTransfer(self.files, plugins, self._job, through(self.shadow))

    def helper(self, program: str) -> HelperProcess:
        return HelperProcess(
            self.files.agent, program, self._schedd, self._attempt, self.layout.folder
        )

    def _inputs_to_fingerprint(self, inputs: Iterable[str]) -> Iterable[str]:
        """The inputs for which it will matter whether the job has changed them."""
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
            JobInputCache(self._cache, self.files, self._schedd, self._job) if self._cache else None
        )
        download = InputDownload(self.shadow, self.files, scratch, mtime, limit, cache)
        if len(urls) < len(self._inputs) or self._lists_always:
            await download.fetch_all()
            if changed := download.changed:  # the executable first, as only a few are reported
                program = self.layout.executable
                self.changed_inputs = sorted(
                    changed.items(), key=lambda each: f"{scratch}/{each[0]}" != program
                )
        else:
            await with_retries(lambda: self.files.agent.make_folders(scratch, 0o700))
        if not urls:
            return download.sizes
        from .url_cache import UrlCache

        if self.credentials:  # a plug-in may need them
            await self.credentials.deliver()
        url_cache = UrlCache(cache, self.files, self._job) if cache else None
        return download.sizes | await self.urls.fetch_inputs(urls, scratch, mtime, url_cache)

    async def _send_to_urls(
        self,
        outputs: list[PendingOutput],
        failures: list[TransferError],
        ended: Exit | None,
        run_seconds: float,
    ) -> list[PendingOutput]:
        """Returns those that go to the submit host."""
        from .url_outputs import upload_outputs

        is_good = not failures and ended is not None and is_success(self._job, ended.code)
        uploaded = await upload_outputs(
            self.urls, self._job, outputs, is_good=is_good, run_seconds=run_seconds
        )
        self.output_bytes, self.notice = uploaded.sent_bytes, uploaded.notice
        failures += filter(None, [uploaded.failure])
        return uploaded.returned

    async def _follow_output(self, stream: OutputStream) -> None:
        with hold_on_error(HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM):
            await stream.follow()

    async def _follow_input(self) -> None:
        with hold_on_error(None):
            await self._stdin.check_feeder()
        with hold_on_error(HoldCode.UNABLE_TO_OPEN_INPUT_STREAM):
            await self._stdin.follow()

    async def _collect_outputs(
        self,
        failures: list[TransferError],
        retry: DiskFullRetry,
        returns_files: bool,
        core_dumped: bool,
    ) -> list[PendingOutput]:
        job, scratch = self._job, self.layout.folder
        listed = job_files.listed_outputs(job) if returns_files else []
        whole_top = listed is None or (returns_files and core_dumped)
        unread = [entry.name for entry in self._inputs[:BATCH_FILES]] if whole_top else []
        scan = await scan_scratch(self.files, scratch, None if whole_top else listed, unread)
        pending = await self._finish_streams(scan, retry, failures)
        if returns_files:
            inputs = set(self.state.inputs)
            found, missing = await select_outputs(
                self.files, job, scratch, scan, inputs, core_dumped
            )
            failures += missing
            if self.credentials:
                found = await self.credentials.leave_out(found)
            for item in found:
                file = OutputFile(
                    item.name, item.size, item.mode, "folder" if item.folder else "file"
                )
                data = scan.contents.get(item.path)
                pending.append(PendingOutput(item.path, file, item.mtime_ns, data))
        set_ages(pending)
        return pending

    async def _finish_streams(
        self, scan: ScratchScan, retry: DiskFullRetry, failures: list[TransferError]
    ) -> list[PendingOutput]:
        """Finish the streams that were sent as the job ran, and return the others as outputs."""
        pending = []
        for stream in job_files.returned_streams(self._job):
            path = self.layout.stream(stream)
            try:
                if stream in self._output_streams:
                    await retry.repeat(partial(self._output_streams[stream].catch_up, last=True))
                elif stream == "stdout" or path != self.layout.stdout:
                    info = scan.files.get(posixpath.basename(path)) or await self.files.find(path)
                    file = OutputFile("", info.size if info else 0, kind=stream)
                    mtime_ns = info.mtime_ns if info else 0
                    pending.append(PendingOutput(path, file, mtime_ns, scan.contents.get(path)))
            except TransferError as error:
                failures.append(error)
        return pending

    def _within_limit(
        self, pending: list[PendingOutput], failures: list[TransferError]
    ) -> list[PendingOutput]:
        """Apply MaxTransferOutputMB. Over it, only stdout and stderr go, and only if they fit."""
        limit = job_files.byte_limit(self._job, "MaxTransferOutputMB")
        if limit is None or (total := sum(each.file.size for each in pending)) <= limit:
            return pending
        failures.insert(0, OverLimitError(total, limit))
        streams = [each for each in pending if each.file.kind in ("stdout", "stderr")]
        return streams if sum(each.file.size for each in streams) <= limit else []


def _partial_outputs(pending: list[PendingOutput], room: int) -> list[PendingOutput]:
    """Keep the streams and the files that fit, smallest first, so a runaway file stays behind."""
    chosen = [each for each in pending if each.file.kind in ("stdout", "stderr")]
    files = (each for each in pending if each.file.kind == "file")
    for each in sorted(files, key=lambda each: each.file.size):
        if (room := room - each.file.size) >= 0:
            chosen.append(each._replace(file=replace(each.file, is_partial=True)))
    return chosen
