"""Jobs, their clusters and their attempts in memory, and their division into classes.

A job's ad is chained to its cluster's. A job that only waits keeps its own attributes packed into
one string, a *row*, at a fifth of the memory that an ad takes. Jobs of one class share one
evaluation, which keeps autoclusters, constraints and `kuntur why` quick on a million jobs.
"""

import asyncio
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from enum import StrEnum
from functools import lru_cache
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import NamedTuple

import msgspec

from ...shared.classad import Attributes, ClassAd
from ...shared.job import python_environment, queue_variables, spooling, submission
from ...shared.job.accounting import Limits
from ...shared.job.gangs import is_parallel
from ...shared.job.ids import JobId
from ...shared.job.match_macros import uses_match_macros
from ...shared.job.status import JobStatus
from ...shared.job.transformed import TRANSFORM_RECORD
from ...shared.job.urls import SECRETS as URL_SECRETS
from ...shared.protocol.orders import DesiredState, Order
from ...shared.protocol.reports import Ended, Phase
from ...shared.protocol.shadow import Rename
from .pacing import TURN_SECONDS

SEPARATOR = "\0"

_COMMON_CHARACTERS = 2**14
_common = lru_cache(maxsize=1024)(str)

SUBMIT_HOST = ""  # the machine of a local job's attempt, a gang's own, and a reused result's

# These may hold passwords, so only the job's owner and its machine get to see them.
PRIVATE_NAMES = frozenset({"environment", "env", submission.SUBMIT_OPTIONS.lower()})
PRIVATE_NAMES |= {TRANSFORM_RECORD.lower(), queue_variables.VALUES.lower(), URL_SECRETS.lower()}


class RowShape:
    """The attribute names of a row, which all the rows of a sweep share."""

    __slots__ = ("expands", "keys", "names", "size")

    def __init__(self, names: tuple[str, ...], expands: bool) -> None:
        self.names = names
        self.keys = frozenset(map(str.lower, names))
        self.size = sum(map(len, names))
        self.expands = expands  # whether a text holds $$()


_shape = lru_cache(maxsize=1024)(RowShape)


def intern_texts(attributes: Attributes) -> Attributes:
    """Share the texts of a cluster's ad with earlier clusters, which have most of them too."""
    return {
        name: _common(text) if len(text) < _COMMON_CHARACTERS else text
        for name, text in attributes.items()
    }


def size_of(attributes: Attributes) -> int:
    """Estimate the bytes that the attributes take."""
    texts = attributes.values()
    measure = len if all(map(str.isascii, texts)) else text_size
    return sum(map(len, attributes)) + sum(map(measure, texts))


def text_size(text: str) -> int:
    return len(text) if text.isascii() else sys.getsizeof(text)


def pack_row(own: Attributes) -> tuple[RowShape, str] | None:
    """Pack attributes. None if a text holds the separator, or two names differ only in case."""
    row = SEPARATOR.join(own.values())
    shape = _shape(tuple(own), "$$(" in row)
    return (shape, row) if row.count(SEPARATOR) + 1 == len(own) == len(shape.keys) else None


@lru_cache(maxsize=1024)
def places(shape: RowShape, keys: frozenset[str]) -> tuple[tuple[str, int], ...]:
    """Return the shape's names that are among the lower-case `keys`, with their places in a row."""
    return tuple((name, place) for place, name in enumerate(shape.names) if name.lower() in keys)


def is_private(name: str) -> bool:
    return name.lower() in PRIVATE_NAMES


def public_part(attributes: Attributes) -> Attributes:
    return {name: text for name, text in attributes.items() if not is_private(name)}


def wants_mail(job: ClassAd) -> bool:
    """Test quickly whether any of the job's events could be mailed."""
    return job.find("jobnotification") not in (None, "0")


class JobPlace(StrEnum):
    """Whether a job is yet to enter the queue, is in it, or has left it."""

    UNMATERIALIZED = "unborn"  # held back by max_materialize or max_idle
    QUEUE = "queue"
    HISTORY = "history"  # has left the queue; stays in Redis until the history file has it


class AttemptState(StrEnum):
    """How far an attempt has come. One that has ended is dropped, so no state stands for that."""

    OFFERED = "offered"
    BACKLOGGED = "backlogged"  # sent to wait on its machine for a slot
    RUNNING = "running"
    STOPPING = "stopping"
    COMMITTING = "committing"


class Attempt(msgspec.Struct, frozen=True, omit_defaults=True):
    """One numbered try to run a job on a slot. It is stored with the job, as JSON."""

    number: int
    machine: str
    incarnation: str
    slot: str
    state: AttemptState
    expanded: Attributes = {}  # attributes whose $$() the match filled in
    limits: Limits = {}  # the concurrency limits that it holds
    desired_state: DesiredState = msgspec.field(default="run", name="wish")
    signal: int = 0  # that asks it to vacate
    phase: Phase | None = None  # as last reported
    by_policy: bool = False  # suspended by its machine alone
    executed: bool = False  # whether its process is known to have begun
    is_removed: bool = False  # whether its job is
    checkpoint: int = 0  # the serial of the last one that was stored, or that failed
    result: Ended | None = None  # while committing
    renames: tuple[Rename, ...] = ()
    pin: tuple[str, str] | None = None  # RequestMemory before and after the match fixed it
    reuses: str = ""  # the job whose saved result it commits, in place of a run
    is_edited: bool = False  # its job is no longer what it runs, so its result is not saved

    @property
    def order(self) -> Order:
        return Order(self.number, self.desired_state, self.signal, self.is_removed)


_NO_JOBS: deque["Job"] = deque(maxlen=0)  # even an empty one is large, so clusters share it


class QueuedCluster:
    """The jobs of one submission, and the ad that they share.

    That ad changes only through `JobQueue.revise_cluster`; a user's edit goes to each job.
    """

    def __init__(self, cluster_id: int, ad: ClassAd) -> None:
        self.id = cluster_id
        self.ad = ad
        self.owner = ad.string("Owner")
        self.dag = ad.integer("DAGManJobId")  # the cluster of the DAG that it is a node of, or 0
        self.status = ad.integer("JobStatus")  # of a job that has none of its own
        self.size = 0
        self.jobs: dict[int, Job] = {}  # those in the queue, in order of ProcId
        self.unmaterialized = _NO_JOBS
        self.unchecked = range(0)  # ProcIds not yet checked for no-op and cron keys
        self.is_materializing = False
        self.counts: Counter[int] = Counter()  # of `jobs`, by status
        self.stored = 0  # jobs that are still in Redis, in any place
        self.has_one_batch_name = True
        self.is_gang = is_parallel(ad)
        self.manifest = ad.string(spooling.MANIFEST)  # empty unless its inputs are spooled
        self.spools_outputs = spooling.spools_outputs(ad)
        self.environments = ad.string(python_environment.SPOOLED)  # digests, with commas between
        self.uses_spool = bool(self.manifest or self.environments) or self.spools_outputs
        self.stored_nodes: dict[int, str] = {}  # a gang's, from loading until it is restored

    def unfinished(self) -> list["Job"]:
        final = (JobStatus.REMOVED, JobStatus.COMPLETED)
        return [job for job in self.jobs.values() if job.status not in final]

    @property
    def has_ended(self) -> bool:
        """Whether all its jobs are completed or removed, and no more will be materialized."""
        ended = self.counts[JobStatus.REMOVED] + self.counts[JobStatus.COMPLETED]
        return not self.unmaterialized and ended >= len(self.jobs)

    @property
    def is_materialized_late(self) -> bool:
        return "JobMaterializeLimit" in self.ad or "JobMaterializeMaxIdle" in self.ad

    def has_room(self) -> bool:
        """Whether the next job may be materialized. Its ad has the limits as last edited."""
        ad = self.unmaterialized[0].ad
        waiting = self.counts[JobStatus.IDLE] + self.counts[JobStatus.HELD]
        unfinished = waiting + self.counts[JobStatus.RUNNING] + self.counts[JobStatus.SUSPENDED]
        limit = ad.integer("JobMaterializeLimit", self.size)
        return unfinished < limit and waiting < ad.integer("JobMaterializeMaxIdle", self.size)


class Job:
    """A job in the schedd. Only the `JobQueue` changes it."""

    __slots__ = ("_ad", "attempt", "cluster", "id", "place", "row", "shape", "size", "status")

    def __init__(
        self,
        cluster: QueuedCluster,
        proc: int,
        own: Attributes,
        place: JobPlace = JobPlace.QUEUE,
        attempt: Attempt | None = None,
    ) -> None:
        self.id = JobId(cluster.id, proc)
        self.cluster = cluster
        self.place = place
        self.attempt = attempt
        self.shape: RowShape | None = None
        self.row = ""
        self._ad: ClassAd | None = None
        if not self._pack(own):
            self._ad = ClassAd(own, cluster.ad)
        self.size = self.measure()  # as last counted towards the queue's size
        is_plain = self.shape is not None and "jobstatus" not in self.shape.keys
        self.status = cluster.status if is_plain else self.ad.integer("JobStatus")

    @property
    def ad(self) -> ClassAd:
        """Its ad, for reading. It follows later changes only during an attempt, and in a gang."""
        return self._ad or ClassAd(self.own(), self.cluster.ad)

    def own(self) -> Attributes:
        """Return the attributes in which it differs from its cluster."""
        if self.shape is None:
            return self.ad.own()
        return dict(zip(self.shape.names, self.row.split(SEPARATOR), strict=True))

    def own_among(self, keys: frozenset[str]) -> Attributes:
        """Return those of its own attributes whose names, in lower case, are among `keys`."""
        if self.shape is None:
            return {name: text for name, text in self.own().items() if name.lower() in keys}
        texts = self.row.split(SEPARATOR)
        return {name: texts[place] for name, place in places(self.shape, keys)}

    @property
    def expands(self) -> bool:
        """Whether any of its own attributes holds `$$()`."""
        return self.shape.expands if self.shape else uses_match_macros(self.own())

    def measure(self) -> int:
        return self.shape.size + text_size(self.row) if self.shape else size_of(self.own())

    def open_ad(self) -> ClassAd:
        """Unpack its row and return its ad, for a change. Call `repack` afterwards."""
        self._ad = ad = self.ad
        self.shape, self.row = None, ""
        return ad

    def repack(self) -> None:
        if self.attempt is None and self.place is not JobPlace.HISTORY and self._pack(self.own()):
            self._ad = None

    def _pack(self, own: Attributes) -> bool:
        if self.attempt or self.cluster.is_gang or (packed := pack_row(own)) is None:
            return False
        self.shape, self.row = packed
        return True

    @property
    def is_waiting(self) -> bool:
        """Whether it could be given a new attempt."""
        return (
            self.status == JobStatus.IDLE and self.attempt is None and self.place is JobPlace.QUEUE
        )


class AttemptChange(NamedTuple):
    """Tells listeners that a job's attempt began (no `before`), changed or ended (no `after`)."""

    job: Job
    before: Attempt | None
    after: Attempt | None


_PIECE_JOBS = 2000

# All the attributes, in lower case, that a decision about a job depends on. None if unknown.
Reads = Callable[[Job], frozenset[str] | None]


class JobClass(list[Job]):
    """Jobs of one cluster that agree in the attributes asked about, in their original order."""

    __slots__ = ()

    @property
    def ad(self) -> ClassAd:
        """The first job's ad, which stands for them all."""
        return self[0].ad


def partition_by(
    jobs: list[Job], keys: frozenset[str] = frozenset(), reads: Reads | None = None
) -> Iterator[JobClass]:
    """Split one cluster's jobs by the attributes `keys` (in lower case) and by `Job.expands`.

    A job's own expressions may refer to further attributes. With `reads`, each class is split
    again until its jobs agree in everything that `reads` names.
    """
    for job_class in [JobClass(jobs)] if len(jobs) == 1 else _split(jobs, keys):
        read = reads(job_class[0]) if reads and len(job_class) > 1 else keys
        if read is None:
            yield from (JobClass([job]) for job in job_class)
        elif read <= keys:
            yield job_class
        else:
            yield from partition_by(job_class, keys | read, reads)


async def partition_in_turns(jobs: list[Job], reads: Reads) -> AsyncIterator[JobClass]:
    """`partition_by`, with pauses. Jobs change during a pause, so the rest are then split anew."""
    while jobs:
        given: set[Job] = set()
        deadline = 0.0  # the splitting does not count, or there might be time for little else
        for job_class in partition_by(jobs, reads=reads):
            deadline = deadline or time.monotonic() + TURN_SECONDS
            yield job_class
            given.update(job_class)
            if time.monotonic() > deadline:
                break
        else:
            return
        jobs = [job for job in jobs if job not in given]
        await asyncio.sleep(0)


def in_pieces(jobs: Iterable[Job], size: int = _PIECE_JOBS) -> Iterator[list[Job]]:
    """Cut jobs into lists that are of one cluster, and short enough for one turn of the loop."""
    for _, run in groupby(jobs, attrgetter("cluster")):
        while piece := list(islice(run, size)):
            yield piece


def _split(jobs: list[Job], keys: frozenset[str]) -> Iterable[JobClass]:
    classes: defaultdict[object, JobClass] = defaultdict(JobClass)
    for shape, run in groupby(jobs, attrgetter("shape")):
        if shape is None:
            for job in run:
                classes[job.expands, *job.own_among(keys).items()].append(job)
        elif shape.keys.isdisjoint(keys):
            classes[shape.expands,].extend(run)
        else:
            pick = itemgetter(*(place for _, place in places(shape, keys)))
            for job in run:
                classes[shape, pick(job.row.split(SEPARATOR))].append(job)
    return classes.values()
