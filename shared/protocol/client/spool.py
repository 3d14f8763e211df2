"""The requests that put inputs into SPOOL and take outputs from it. Each serves only their owner.

Content is named by its BLAKE3 digest, in hexadecimal.
"""

from typing import Literal, NamedTuple

from ...job.ids import JobId
from .request import ClientRequest, StreamRequest

MAX_LISTED = 20_000  # contents, jobs or files in one request
PIECE_BYTES = 2**20

SpooledKind = Literal["file", "folder", "stdout", "stderr", "log"]


class ContentPiece(NamedTuple):
    """Some bytes of a content, from `offset` on."""

    digest: str
    size: int  # of the whole
    offset: int
    data: bytes


class SpooledOutput(NamedTuple):
    """A file, folder or stream that a job has returned, or one of its cluster's event logs."""

    job: JobId
    kind: SpooledKind
    name: str  # as in the job's scratch folder; for a stream, the number of its node
    mode: int = 0
    size: int = 0
    mtime_ns: int = 0


class OutputPiece(NamedTuple):
    """The next bytes of a file that was asked for."""

    place: int  # of the file in the request
    data: bytes
    digest: str  # of the whole file, with its last piece


class BeginUpload(ClientRequest[dict[str, int]], wire_name="begin_upload", version=2):
    """Keep these contents for a submission on this connection, and ask which must be sent.

    The reply has, for each that the caller's store lacks, how many bytes have arrived before.
    """

    sizes: dict[str, int]  # by digest


class UploadContent(ClientRequest[None], wire_name="upload_content", version=2):
    """Add to contents. One that is then whole is checked against its digest, and flushed."""

    pieces: list[ContentPiece]


class ListSpooledOutputs(
    StreamRequest[list[SpooledOutput], None], wire_name="list_spooled_outputs", version=2
):
    """List what these jobs have returned to SPOOL, each folder before its contents."""

    jobs: list[JobId]


class ReadSpooledOutputs(
    StreamRequest[list[OutputPiece], None], wire_name="read_spooled_outputs", version=2
):
    """Read files, in order, each from an offset to its end. A log may be missing, and is empty."""

    files: list[tuple[SpooledOutput, int]]


class MarkFetched(ClientRequest[None], wire_name="mark_fetched", version=2):
    """Let these completed jobs leave the queue, since their outputs are in place."""

    jobs: list[JobId]
