"""The values that pass between a client and a schedd."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

SOCKET_NAME = "schedd.sock"
CLIENT_VERSION = 1

Action = Literal["remove", "forcex", "hold", "release", "suspend", "continue", "vacate", "kill"]
AdKind = Literal["slots", "schedds", "submitters"]
AccountEdit = Literal[
    "prio", "factor", "floor", "ceiling", "accum", "begin", "last", "reset", "resetall", "delete"
]
Speed = Literal["graceful", "quick", "fast"]
AfterDrain = Literal["stay", "resume", "reconfig", "restart"]
PeekSource = Literal["stdout", "stderr", "file", "folder"]


class Selection(NamedTuple):
    """The jobs that meet `constraint`, among those named; among all if none is named."""

    jobs: Sequence[tuple[int, int]] = ()
    clusters: Sequence[int] = ()
    owners: Sequence[str] = ()
    constraint: str = ""


EVERY_JOB = Selection()


class ActionResult(NamedTuple):
    """How many of the selected jobs met each fate; all are zero if there were none."""

    done: int = 0
    already: int = 0  # were so before
    wrong_state: int = 0  # such as releasing a job that is not held
    denied: int = 0  # belong to someone else


class Batch(NamedTuple):
    """A line of condor_q's default view: an owner's jobs of one batch name, or of one cluster."""

    owner: str
    name: str  # JobBatchName, or empty
    submitted: int
    counts: dict[int, int]  # of the selected jobs, by JobStatus
    total: int  # jobs ever submitted in its clusters
    finished: int  # of those, how many have left the queue
    first: tuple[int, int]
    last: tuple[int, int]


class Summary(NamedTuple):
    batches: list[Batch]
    # Counts by JobStatus.
    selected: dict[int, int]
    own: dict[int, int]
    everyone: dict[int, int]


class ScheddInfo(NamedTuple):
    name: str
    address: str  # in HTCondor's <host:port> shape, for headers
    user: str  # who the schedd takes the caller for
    is_superuser: bool
