"""How files and streams move between the shadow and a machine.

The machine asks and the shadow answers, in both directions of transfer. Every request is safe to
repeat, and the machine repeats it until it is answered, so the shadow may forget all it knows.
"""

from typing import Annotated, Literal

from msgspec import Meta

from .codec import Message, Record

Stream = Literal["stdout", "stderr"]
Count = Annotated[int, Meta(ge=0, le=2**62)]
MAX_AGE_NS = 2**61


class Chunk(Record):
    offset: Count
    data: bytes
    crc: int


class InputFile(Record):
    name: str  # beneath the scratch folder
    mode: int
    folder: bool = False
    size: Count = 0
    version: str = ""  # differs whenever the content may
    whole: Chunk | None = None  # a small file comes with its entry
    digest: bytes = b""  # BLAKE3 of the content at `version`, for the machine's cache
    link: str = ""  # with `folder`: it is a link with this text, to another of the input folders


class OutputFile(Record):
    name: str  # beneath the job's Iwd, before remaps; empty for a stream
    size: Count = 0
    mode: int = 0o644
    kind: Literal["file", "folder", "stdout", "stderr"] = "file"
    checksum: int = 0  # of the whole file
    data: bytes | None = None  # a small file comes with its entry
    # How much older it is than the attempt's newest output.
    age_ns: Annotated[int, Meta(ge=-MAX_AGE_NS, le=MAX_AGE_NS)] = 0
    is_partial: bool = False  # of a job that was stopped at a limit, so not a result


class Request(Message):
    id: int
    attempt: int


class ListInputs(Request):
    """Answered by `Inputs`."""

    start: Count = 0


class DescribeInput(Request):
    """Answered by `Inputs` with this one file as it is now."""

    name: str
    wants_digest: bool = False
    doubted: bytes = b""  # a digest that the file's chunks did not have


class ReadInput(Request):
    """Answered by `InputChunk`, or by `Again` if the file is no longer at `version`."""

    name: str
    version: str | None  # None: stdin as a stream, read as it is
    offset: Count


class WriteOutput(Request):
    """Answered by `Done`."""

    file: OutputFile
    chunk: Chunk


class CheckOutput(Request):
    """Answered by `Done` if such a chunk has been written already, or else by `Again`."""

    file: OutputFile
    offset: Count
    crc: int


class FinishOutputs(Request):
    """Check and flush. Answered by `Done`, or by `Again` if a file must be sent anew."""

    files: list[OutputFile]


class WriteStream(Request):
    """Answered by `Done`, or by `Again` if the file ends before the chunk begins."""

    stream: Stream
    chunk: Chunk
    last: bool = False


class ReadCheckpoint(Request):
    """Answered by `InputChunk`, of the checkpoint that the job had when the attempt began."""

    offset: Count


class WriteCheckpoint(Request):
    """Answered by `Done`, or by `Again` if the chunk was damaged."""

    serial: Count  # higher for each checkpoint of the attempt
    size: Count
    chunk: Chunk


class FinishCheckpoint(Request):
    """Answered by `Done` once the schedd has stored it as the job's, and by `Again` until then."""

    serial: Count
    size: Count
    checksum: int


class CheckpointFailed(Request):
    """A warning for the job's event log; answered like `FinishCheckpoint`."""

    serial: Count
    reason: str


class Probe(Message):
    """Asks what became of the requests sent before it."""

    number: int


class Answer(Message, kw_only=True):
    id: int = 0
    window: Count = 0  # the bytes that the machine may now have under way with this shadow


class Inputs(Answer):
    files: list[InputFile]  # each folder before what it holds
    more: bool = False
    listing: int = 0  # pages with the same number are of the same list


class InputChunk(Answer):
    chunk: Chunk


class Done(Answer):
    pass


class Again(Answer):
    offset: Count = 0  # for a stream, where to go on from


class Failed(Answer):
    errno: int
    reason: str
    files: tuple[int, ...] = ()  # for `FinishOutputs`: which failed; the others have landed


class Refused(Answer):
    """The attempt is over, or is not this machine's."""


class Working(Message):
    """The answer to a `Probe`: an earlier request that is not listed was answered, or lost."""

    number: int
    requests: list[int]


CheckpointRequest = ReadCheckpoint | WriteCheckpoint | FinishCheckpoint | CheckpointFailed
ToShadowData = (
    ListInputs
    | DescribeInput
    | ReadInput
    | WriteOutput
    | CheckOutput
    | FinishOutputs
    | WriteStream
    | CheckpointRequest
    | Probe
)
ToMachineData = Inputs | InputChunk | Done | Again | Failed | Refused | Working
