"""Answering the requests on the data queue."""

import time
from collections.abc import Callable, Sequence

import structlog

from ...shared.protocol.codec import Message
from ...shared.protocol.transfer import (
    Again,
    Answer,
    CheckOutput,
    CheckpointRequest,
    DescribeInput,
    Done,
    Failed,
    FinishOutputs,
    ListInputs,
    OutputFile,
    Probe,
    ReadInput,
    Refused,
    ToShadowData,
    Working,
    WriteCheckpoint,
    WriteOutput,
    WriteStream,
)
from ...shared.transfer.chunks import is_intact
from ...shared.transfer.errors import DAMAGED, SHORTAGES, TransferError
from ...shared.transfer.limits import BATCH_FILES, CHUNK_BYTES, LEAST_COST_BYTES, MAX_WINDOW_BYTES
from .attempts import Attempt, Attempts, JobFiles

FileRequest = (
    ListInputs | DescribeInput | ReadInput | WriteOutput | CheckOutput | FinishOutputs | WriteStream
) | CheckpointRequest

# Past this, a machine's requests are dropped. It leaves room for those that it has given up on.
_MACHINE_BYTES = 4 * MAX_WINDOW_BYTES
_ACTIVE_SECONDS = 2.0

log = structlog.get_logger()


class Requests:
    def __init__(self, send: Callable[[str, Message], None], attempts: Attempts) -> None:
        self.buffer_bytes = MAX_WINDOW_BYTES
        self._send = send
        self._attempts = attempts
        self._working: dict[str, dict[int, int]] = {}  # by machine: each request's cost
        self._last_answered: dict[str, float] = {}  # by machine, oldest first

    def receive(self, machine: str, message: ToShadowData) -> None:
        working = self._working.setdefault(machine, {})
        if isinstance(message, Probe):
            self._send(machine, Working(message.number, [*working]))
        elif message.id not in working and sum(working.values()) < _MACHINE_BYTES:
            working[message.id] = max(_size(message), LEAST_COST_BYTES)
            attempt = self._attempts.get(message.attempt)
            attempt.run(self._answer(machine, attempt, message))

    async def _answer(self, machine: str, attempt: Attempt, request: FileRequest) -> None:
        job = await attempt.job_for(machine)
        answer: Answer = Refused()
        try:
            if job is not None and not attempt.committing:
                answer = await _serve(job, request)
        except TransferError as error:
            answer = Failed(error.number, str(error))
        finally:
            del self._working[machine][request.id]
        if job and isinstance(answer, Failed):
            about = {"job": job.id, "attempt": request.attempt, "machine": machine}
            log.info("transfer_failed", **about, error=answer.reason)
        answer.id, answer.window = request.id, self._window(machine, time.monotonic())
        # A request that gets no answer is made again.
        if not (isinstance(answer, Failed) and answer.errno in SHORTAGES):
            self._send(machine, answer)

    def _window(self, machine: str, now: float) -> int:
        active = self._last_answered
        active.pop(machine, None)
        active[machine] = now
        while active[oldest := next(iter(active))] < now - _ACTIVE_SECONDS:
            del active[oldest]
        return max(CHUNK_BYTES, min(MAX_WINDOW_BYTES, self.buffer_bytes // len(active)))


async def _serve(job: JobFiles, request: FileRequest) -> Answer:
    match request:
        case ListInputs():
            return await job.inputs.page(request.start)
        case DescribeInput():
            return await job.inputs.describe(request)
        case ReadInput():
            return await job.inputs.read(request.name, request.version, request.offset)
        case FinishOutputs():
            return await _finish(job, request.files)
        case WriteOutput():
            if not is_intact(request.chunk):
                return Again()
            await job.landing.write(request.file, request.chunk)
            return Done()
        case CheckOutput():
            is_there = await job.landing.holds(request.file, request.offset, request.crc)
            return Done() if is_there else Again()
        case WriteStream():
            if not is_intact(request.chunk):
                return Again(request.chunk.offset)
            return await job.streams.write(request)
        case _:
            return await job.checkpoints.serve(request)


async def _finish(job: JobFiles, files: Sequence[OutputFile]) -> Answer:
    if len(files) > BATCH_FILES:
        return Refused()
    failures = await job.landing.finish(files)
    await job.landing.flush_journal()
    if not failures:
        return Done()
    if any(error.number == DAMAGED for error in failures.values()):
        return Again()
    first = failures[min(failures)]
    return Failed(first.number, str(first), tuple(failures))


def _size(request: FileRequest) -> int:
    match request:
        case WriteOutput() | WriteStream() | WriteCheckpoint():
            return len(request.chunk.data)
        case FinishOutputs():
            return sum(len(file.data or b"") for file in request.files)
    return 0
