"""Answers machines' requests to read inputs and to write outputs, streams and checkpoints."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import structlog

from ...shared.config import Config
from ...shared.config.settings.transfer import MAX_TRANSFER_BUFFER_MB
from ...shared.errors import SHORTAGES
from ...shared.protocol import transfer
from ...shared.protocol.codec import Message
from ...shared.transfer.chunks import is_intact
from ...shared.transfer.errors import DAMAGED, TransferError
from ...shared.transfer.limits import BATCH_FILES, CHUNK_BYTES, MAX_WINDOW_BYTES, MIN_COST_BYTES
from .attempts import JobFiles, ShadowAttempt, ShadowAttempts

FileRequest = (
    transfer.ListInputs
    | transfer.DescribeInput
    | transfer.ReadInput
    | transfer.ReadCredential
    | transfer.ReadEnvironment
    | transfer.WriteOutput
    | transfer.CheckOutput
    | transfer.FinishOutputs
    | transfer.WriteStream
    | transfer.ResolveUrls
    | transfer.ChirpJob
    | transfer.ChirpFile
) | transfer.CheckpointRequest
_WritesOutputs = (
    transfer.WriteOutput | transfer.FinishOutputs | transfer.WriteStream | transfer.ChirpFile
)

# Past this, a machine's requests are dropped. It leaves room for those that it has given up on.
_MACHINE_BYTES = 4 * MAX_WINDOW_BYTES
_ACTIVE_SECONDS = 2.0

log = structlog.get_logger()


@dataclass(eq=False)
class FileRequestServer:
    """Serves each request in a task, and shares the transfer buffer among the machines."""

    _send: Callable[[str, Message], None]
    _attempts: ShadowAttempts
    buffer_mb: int
    _working: dict[str, dict[int, int]] = field(default_factory=dict)  # by machine: requests' costs
    _last_answered: dict[str, float] = field(default_factory=dict)  # by machine, oldest first

    def configure(self, config: Config) -> None:
        self.buffer_mb = config[MAX_TRANSFER_BUFFER_MB]

    def receive(self, machine: str, message: transfer.ToShadowData) -> None:
        working = self._working.setdefault(machine, {})
        if isinstance(message, transfer.ListPending):
            self._send(machine, transfer.PendingRequests(message.number, [*working]))
        elif message.id not in working and sum(working.values()) < _MACHINE_BYTES:
            working[message.id] = max(_size(message), MIN_COST_BYTES)
            attempt = self._attempts.get(message.attempt)
            self._attempts.run(attempt, self._answer(machine, attempt, message))

    async def _answer(self, machine: str, attempt: ShadowAttempt, request: FileRequest) -> None:
        job = await attempt.job_for(machine)
        answer: transfer.TransferReply = transfer.TransferRefused()
        try:
            if job is not None and not attempt.committing:
                answer = await _serve(job, request)
        except TransferError as error:
            answer = transfer.TransferFailed(error.number, str(error))
        finally:
            del self._working[machine][request.id]
        if job and isinstance(answer, transfer.TransferFailed):
            about = {"job": job.id, "attempt": request.attempt, "machine": machine}
            log.info("transfer_failed", **about, error=answer.reason)
        answer.id, answer.window = request.id, self._window(machine, time.monotonic())
        # A request that gets no answer is made again.
        if not (isinstance(answer, transfer.TransferFailed) and answer.errno in SHORTAGES):
            self._send(machine, answer)

    def _window(self, machine: str, now: float) -> int:
        active = self._last_answered
        active.pop(machine, None)
        active[machine] = now
        while active[oldest := next(iter(active))] < now - _ACTIVE_SECONDS:
            del active[oldest]
        return max(CHUNK_BYTES, min(MAX_WINDOW_BYTES, self.buffer_mb * 2**20 // len(active)))


async def _serve(job: JobFiles, request: FileRequest) -> transfer.TransferReply:
    if job.output_spool and isinstance(request, _WritesOutputs):
        async with job.output_spool.room_for(_size(request)):
            return await _carry_out(job, request)
    return await _carry_out(job, request)


async def _carry_out(job: JobFiles, request: FileRequest) -> transfer.TransferReply:
    match request:
        case transfer.ListInputs():
            return await _noted(job, await job.inputs.page(request.start), request.start)
        case transfer.DescribeInput():
            return await _noted(job, await job.inputs.describe(request), None)
        case transfer.ReadInput():
            return await job.inputs.read(request.name, request.version, request.offset)
        case transfer.ReadCredential():
            return await job.credential(request)
        case transfer.ReadEnvironment():
            return await job.read_environment(request.offset)
        case transfer.FinishOutputs():
            return await _finish(job, request.files)
        case transfer.WriteOutput():
            if not is_intact(request.chunk):
                return transfer.TryAgain()
            await job.receiver.write(request.file, request.chunk)
            return transfer.TransferDone()
        case transfer.CheckOutput():
            is_there = await job.receiver.holds(request.file, request.offset, request.crc)
            return transfer.TransferDone() if is_there else transfer.TryAgain()
        case transfer.WriteStream():
            if not is_intact(request.chunk):
                return transfer.TryAgain(request.chunk.offset)
            return await job.streams.write(request)
        case transfer.ResolveUrls():
            return await job.urls.resolve(request.requests)
        case transfer.ChirpJob() | transfer.ChirpFile():
            return await job.chirp.serve(request)
        case _:
            return await job.checkpoints.serve(request)


async def _noted(job: JobFiles, page: transfer.InputList, start: int | None) -> transfer.InputList:
    if job.recorder:
        await job.recorder.note_inputs(job.inputs, page, start)
    return page


async def _finish(job: JobFiles, files: Sequence[transfer.OutputFile]) -> transfer.TransferReply:
    if len(files) > BATCH_FILES:
        return transfer.TransferRefused()
    failures = await job.receiver.finish(files)
    await job.receiver.flush_journal()
    if not failures:
        return transfer.TransferDone()
    if any(error.number == DAMAGED for error in failures.values()):
        return transfer.TryAgain()
    first = failures[min(failures)]
    return transfer.TransferFailed(first.number, str(first), tuple(failures))


def _size(request: FileRequest) -> int:
    match request:
        case transfer.WriteOutput() | transfer.WriteStream() | transfer.WriteCheckpoint():
            return len(request.chunk.data)
        case transfer.ChirpFile():
            return min(request.size, CHUNK_BYTES) if request.action == "read" else len(request.data)
        case transfer.FinishOutputs():
            return sum(len(file.data or b"") for file in request.files)
    return 0
