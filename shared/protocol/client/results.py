"""The requests behind `kuntur results`, which reads a few attributes of very many jobs."""

from collections.abc import Sequence
from typing import NamedTuple

from ...job.ids import JobId
from .request import ClientRequest, StreamRequest

MAX_RESULT_BYTES = 2**20
FILES_PER_REQUEST = 250


class JobColumns(NamedTuple):
    """Some attributes of some jobs of one cluster, as ClassAd text."""

    cluster: int
    shared: list[str | None]  # the cluster's text for each name, unless `own` has them all
    procs: list[int]
    own: str  # JSON: for each of those jobs, a list of its own texts, with null where it has none


class ResultFile(NamedTuple):
    """What was found at the path of a job's result."""

    data: bytes = b""
    modified: float = 0.0
    error: str = ""


class ListJobColumns(StreamRequest[JobColumns, None], wire_name="job_columns", version=2):
    """List the caller's jobs of a cluster, queued or past, then of its reruns or nodes."""

    cluster: int
    names: Sequence[str]  # spelled as the ads have them


class ListClustersInFolder(ClientRequest[list[float]], wire_name="clusters_in_folder", version=2):
    """List, in order, when its owner's clusters with this one's Iwd were submitted."""

    cluster: int


class ReadResultFiles(StreamRequest[ResultFile, None], wire_name="result_files", version=2):
    """Read files that jobs wrote in their folders on the submit host. Each part is one file."""

    files: Sequence[tuple[JobId, str]]  # up to FILES_PER_REQUEST jobs, each with a path
