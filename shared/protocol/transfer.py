"""How files and streams move between the shadow and a machine.

The machine asks and the shadow answers, in both directions of transfer. Every request is safe to
repeat, and the machine repeats it until it is answered, so the shadow may forget all it knows.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from ..job.job_files import Stream
from .codec import Message, WireRecord
from .tunnel import TunnelMessage

Count = Annotated[int, Meta(ge=0, le=2**62)]
MAX_AGE_NS = 2**61
BATCH_URLS = 128  # in one request, and in one run of a plug-in
ShortText = Annotated[str, Meta(max_length=8192)]


class Chunk(WireRecord):
    """A piece of a file, with its checksum."""

    offset: Count
    data: bytes
    crc: int


class InputFile(WireRecord):
    """A file or folder that goes to the machine."""

    name: str  # beneath the scratch folder
    mode: int
    folder: bool = False
    size: Count = 0
    version: str = ""  # differs whenever the content may
    content: Chunk | None = field(default=None, name="whole")  # a small file comes with its entry
    digest: bytes = b""  # BLAKE3 of the content at `version`, for the machine's cache
    link: str = ""  # with `folder`: it is a link with this text, to another of the input folders
    changed_at: float = 0.0  # when it was modified, if that was after the job was submitted


class OutputFile(WireRecord):
    """A file, folder or stream that goes to the submit host."""

    name: str  # beneath the job's Iwd, before remaps; empty for a stream
    size: Count = 0
    mode: int = 0o644
    kind: Literal["file", "folder", "stdout", "stderr"] = "file"
    checksum: int = 0  # of the whole file
    data: bytes | None = None  # a small file comes with its entry
    # How much older it is than the attempt's newest output.
    age_ns: Annotated[int, Meta(ge=-MAX_AGE_NS, le=MAX_AGE_NS)] = 0
    is_partial: bool = False  # of a job that was stopped at a limit, so not a result
    is_unsent: bool = False  # it belongs at a URL, and is kept because it did not get there


UrlKind = Literal["input", "checkpoint", "file", "stdout", "stderr"]
# The last four are those of an S3 upload in parts.
UrlStep = Literal["get", "put", "head", "delete", "begin", "part", "complete", "abort"]


class UrlRequest(WireRecord):
    """What a machine is about to do with the URL of one of its job's files."""

    kind: UrlKind
    name: ShortText  # as in `InputFile` and `OutputFile`, or a `CheckpointName`
    step: UrlStep
    upload: ShortText = ""  # the id that the store gave at `begin`
    part: Count = 0
    query_digest: ShortText = ""  # stands for the URL's query, which the shadow is not told


class TransferRequest(Message):
    """The base of a machine's requests to the shadow."""

    id: int
    attempt: int


class ListInputs(TransferRequest):
    """List the job's input files. Answered by `InputList`."""

    start: Count = 0


class DescribeInput(TransferRequest):
    """Describe one input file as it is now. Answered by `InputList`."""

    name: str
    wants_digest: bool = False
    # A digest that the file's chunks did not have.
    bad_digest: bytes = field(default=b"", name="doubted")


class ReadInput(TransferRequest):
    """Read an `InputChunk`. `TryAgain` means that the file is no longer at `version`."""

    name: str
    version: str | None  # None: stdin as a stream, read as it is
    offset: Count


class ReadCredential(TransferRequest):
    """Read the job's proxy or token. `TryAgain` means that it is being rewritten."""

    name: Literal["proxy", "token"]
    version: str = ""  # of the machine's copy


class ReadEnvironment(TransferRequest):
    """Read an `InputChunk` of the archive of the job's Python environment."""

    offset: Count


class WriteOutput(TransferRequest):
    """Write a piece of an output file. Answered by `TransferDone`."""

    file: OutputFile
    chunk: Chunk


class CheckOutput(TransferRequest):
    """Asks whether such a chunk has been written already: `TransferDone` if so, or `TryAgain`."""

    file: OutputFile
    offset: Count
    crc: int


class FinishOutputs(TransferRequest):
    """Check and flush the outputs. `TryAgain` means that a file must be sent anew."""

    files: list[OutputFile]


class WriteStream(TransferRequest):
    """Add to stdout or stderr. `TryAgain` means that the file ends before the chunk begins."""

    stream: Stream
    chunk: Chunk
    last: bool = False


class ResolveUrls(TransferRequest):
    """Get the final URLs of outputs, and signed addresses for S3. Answered by `ResolvedUrls`."""

    requests: Annotated[list[UrlRequest], Meta(max_length=BATCH_URLS)]


class ReadCheckpoint(TransferRequest):
    """Read an `InputChunk` of the checkpoint that the job had when the attempt began."""

    offset: Count


class WriteCheckpoint(TransferRequest):
    """Write a piece of a checkpoint. `TryAgain` means that it arrived damaged."""

    serial: Count  # higher for each checkpoint of the attempt
    size: Count
    chunk: Chunk


class FinishCheckpoint(TransferRequest):
    """Make a checkpoint the job's. The reply is `TryAgain` until the schedd has stored that."""

    serial: Count
    size: Count
    checksum: int


class CheckpointFailed(TransferRequest):
    """A warning for the job's event log; answered like `FinishCheckpoint`."""

    serial: Count
    reason: str


class ChirpJob(TransferRequest):
    """A job reads or sets an attribute, or adds to its event log. Answered by `ChirpReply`."""

    action: Literal["get", "set", "set_delayed", "ulog"]
    name: ShortText = ""
    text: ShortText = ""


ChirpFileAction = Literal[
    "read",  # up to `size` bytes at `offset`; the reply also has the file's version and status
    "upload",  # a piece of a new file, which stays under a temporary name
    "put",  # give the upload, of `size` bytes, its name
    "open",  # with Chirp's flags in `text`
    "write",
    "append",
    "stat",
    "lstat",
    "list",
    "long_list",
    "remove",
    "rename",  # to `text`
    "mkdir",
    "rmdir",
    "chmod",
    "utime",  # with the times in `offset` and `size`
]


class ChirpFile(TransferRequest):
    """A job uses a file in its folder on the submit host. Answered by `ChirpReply`."""

    action: ChirpFileAction
    path: ShortText
    text: ShortText = ""
    offset: Count = 0
    size: Count = 0
    mode: Count = 0
    data: bytes = b""
    crc: int = 0


class ListPending(Message, tag="Probe"):
    """Asks what became of the requests sent before it."""

    number: int


class TransferReply(Message, kw_only=True):
    """The base of the shadow's replies. Each has the `id` of its request."""

    id: int = 0
    window: Count = 0  # the bytes that the machine may now have under way with this shadow


class InputList(TransferReply, tag="Inputs"):
    """One page of a job's input files."""

    files: list[InputFile]  # each folder before what it holds
    more: bool = False
    listing: int = 0  # pages with the same number are of the same list


class InputChunk(TransferReply):
    """A piece of an input file or of a checkpoint."""

    chunk: Chunk


class CredentialFile(TransferReply):
    """A proxy or a token. It comes without its content if the machine has this version."""

    version: str
    content: Chunk | None = None


class ResolvedUrls(TransferReply):
    """For each `UrlRequest`, the URL as the job would write it, and for S3 a web address."""

    urls: list[str]
    addresses: list[str]
    authorities: str = ""  # PEM text, for an S3 server with a private authority


class ChirpReply(TransferReply):
    """The outcome of a Chirp request. With an `errno`, `text` says why it failed."""

    errno: int = 0
    text: str = ""
    status: tuple[int, ...] = ()  # of a file, in the order of `wire.STAT_FIELDS`
    data: bytes = b""
    crc: int = 0


class TransferDone(TransferReply, tag="Done"):
    """The request has been carried out."""


class TryAgain(TransferReply, tag="Again"):
    """The request was not carried out; what to repeat depends on the request."""

    offset: Count = 0  # for a stream, where to go on from


class TransferFailed(TransferReply, tag="Failed"):
    """A file could not be read or written."""

    errno: int
    reason: str
    files: tuple[int, ...] = ()  # for `FinishOutputs`: which failed; the others are stored


class TransferRefused(TransferReply, tag="Refused"):
    """The attempt is over, or is not this machine's."""


class PendingRequests(Message, tag="Working"):
    """The reply to `ListPending`. An earlier request that is not listed was answered, or lost."""

    number: int
    requests: list[int]


CheckpointRequest = ReadCheckpoint | WriteCheckpoint | FinishCheckpoint | CheckpointFailed
ToShadowData = (
    ListInputs
    | DescribeInput
    | ReadInput
    | ReadCredential
    | ReadEnvironment
    | WriteOutput
    | CheckOutput
    | FinishOutputs
    | WriteStream
    | ResolveUrls
    | CheckpointRequest
    | ChirpJob
    | ChirpFile
    | ListPending
)
ToMachineData = (
    InputList
    | InputChunk
    | CredentialFile
    | ResolvedUrls
    | ChirpReply
    | TransferDone
    | TryAgain
    | TransferFailed
    | TransferRefused
    | PendingRequests
    | TunnelMessage
)
