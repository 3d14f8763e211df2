"""Jobs, their clusters and their attempts, as the schedd holds them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from enum import StrEnum
from itertools import groupby
from operator import attrgetter

import msgspec

from ...shared.classad import Attributes, ClassAd
from ...shared.job import origin
from ...shared.job.charges import Limits
from ...shared.job.gangs import is_parallel
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from ...shared.protocol.orders import Order, Wish
from ...shared.protocol.reports import Ended, Phase
from ...shared.protocol.shadow import Rename
from .match_macros import uses_match_macros
from .rows import SEPARATOR, Shape, pack_row, picker, places, size_of, text_size

SUBMIT_HOST = ""  # stands for the machine of a job that the schedd runs itself, or a gang

# These may hold passwords, so only the job's owner and its machine get to see them.
PRIVATE_NAMES = frozenset({"environment", "env", origin.OPTIONS.lower()})


def is_private(name: str) -> bool:
    return name.lower() in PRIVATE_NAMES


def public_part(attributes: Attributes) -> Attributes:
    return {name: text for name, text in attributes.items() if not is_private(name)}


class Place(StrEnum):
    UNBORN = "unborn"  # kept out of sight by max_materialize or max_idle
    QUEUE = "queue"
    HISTORY = "history"  # has left the queue; stays in Redis until the history file has it


class AttemptState(StrEnum):
    """An attempt that has ended is no longer held at all."""

    OFFERED = "offered"
    BACKLOGGED = "backlogged"  # sent to wait on its machine for a slot
    RUNNING = "running"
    STOPPING = "stopping"
    COMMITTING = "committing"


class Attempt(msgspec.Struct, frozen=True, omit_defaults=True):
    number: int
    machine: str
    incarnation: str
    slot: str
    state: AttemptState
    expanded: Attributes = {}  # attributes whose $$() the match filled in
    limits: Limits = {}  # the concurrency limits that it holds
    wish: Wish = "run"
    signal: int = 0  # that asks it to vacate
    phase: Phase | None = None  # as last reported
    by_policy: bool = False  # suspended by its machine alone
    executed: bool = False  # whether its process is known to have begun
    is_removed: bool = False  # whether its job is
    checkpoint: int = 0  # the serial of the last one that was stored, or that failed
    result: Ended | None = None  # while committing
    renames: tuple[Rename, ...] = ()
    pin: tuple[str, str] | None = None  # RequestMemory before and after the match fixed it

    @property
    def order(self) -> Order:
        return Order(self.number, self.wish, self.signal, self.is_removed)


class QueuedCluster:
    """An edit goes to each job. Its ad changes only by `Clerk.revise_cluster`."""

    def __init__(self, cluster_id: int, ad: ClassAd) -> None:
        self.id = cluster_id
        self.ad = ad
        self.owner = ad.string("Owner")
        self.dag = ad.integer("DAGManJobId")  # the cluster of the DAG that it is a node of, or 0
        self.status = ad.integer("JobStatus")  # of a job that has none of its own
        self.size = 0
        self.jobs: dict[int, Job] = {}  # those in the queue, in order of ProcId
        self.unborn: deque[Job] = deque()
        self.unwelcomed = range(0)  # the ProcIds that are kept out of the demand for now
        self.is_materializing = False
        self.counts: Counter[int] = Counter()  # of `jobs`, by status
        self.stored = 0  # jobs that are still in Redis, in any place
        self.has_one_batch_name = True
        self.is_gang = is_parallel(ad)
        self.stored_nodes: dict[int, str] = {}  # a gang's, from loading until it is restored

    def unfinished(self) -> list["Job"]:
        final = (JobStatus.REMOVED, JobStatus.COMPLETED)
        return [job for job in self.jobs.values() if job.status not in final]

    @property
    def is_materialized_late(self) -> bool:
        return "JobMaterializeLimit" in self.ad or "JobMaterializeMaxIdle" in self.ad

    def has_room(self) -> bool:
        """Whether the next unborn job may join. Its ad has the limits as last edited."""
        ad = self.unborn[0].ad
        waiting = self.counts[JobStatus.IDLE] + self.counts[JobStatus.HELD]
        unfinished = waiting + self.counts[JobStatus.RUNNING] + self.counts[JobStatus.SUSPENDED]
        limit = ad.integer("JobMaterializeLimit", self.size)
        return unfinished < limit and waiting < ad.integer("JobMaterializeMaxIdle", self.size)


class Job:
    """One that only waits keeps its own attributes as a row, and makes an ad of it when asked."""

    __slots__ = ("_ad", "attempt", "cluster", "id", "place", "row", "shape", "size", "status")

    def __init__(
        self,
        cluster: QueuedCluster,
        proc: int,
        own: Attributes,
        place: Place = Place.QUEUE,
        attempt: Attempt | None = None,
    ) -> None:
        self.id = JobId(cluster.id, proc)
        self.cluster = cluster
        self.place = place
        self.attempt = attempt
        self.shape: Shape | None = None
        self.row = ""
        self._ad: ClassAd | None = None
        if not self._pack(own):
            self._ad = ClassAd(own, cluster.ad)
        self.size = self.measure()  # as last counted towards the queue's size
        is_plain = self.shape is not None and "jobstatus" not in self.shape.keys
        self.status = cluster.status if is_plain else self.ad.integer("JobStatus")

    @property
    def ad(self) -> ClassAd:
        """To be read. It follows the job's changes only during an attempt, and in a gang."""
        return self._ad or ClassAd(self.own(), self.cluster.ad)

    def own(self) -> Attributes:
        """The attributes in which it differs from its cluster."""
        if self.shape is None:
            return self.ad.own()
        return dict(zip(self.shape.names, self.row.split(SEPARATOR), strict=True))

    def own_among(self, keys: frozenset[str]) -> Attributes:
        """Those of its own attributes whose names, in lower case, are among `keys`."""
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
        """Its ad, to be changed. `settle` follows."""
        self._ad = ad = self.ad
        self.shape, self.row = None, ""
        return ad

    def settle(self) -> None:
        if self.attempt is None and self.place is not Place.HISTORY and self._pack(self.own()):
            self._ad = None

    def _pack(self, own: Attributes) -> bool:
        if self.attempt or self.cluster.is_gang or (packed := pack_row(own)) is None:
            return False
        self.shape, self.row = packed
        return True

    @property
    def is_waiting(self) -> bool:
        """Whether it could be given a new attempt."""
        return self.status == JobStatus.IDLE and self.attempt is None and self.place is Place.QUEUE


def alike(jobs: list[Job], keys: frozenset[str]) -> Iterable[list[Job]]:
    """One cluster's jobs, sorted into lists that agree in these attributes and in `expands`.

    What depends on those alone is then decided once for each list. A list keeps the jobs' order.
    """
    if len(jobs) == 1:
        return [jobs]
    sorts: defaultdict[object, list[Job]] = defaultdict(list)
    for shape, run in groupby(jobs, attrgetter("shape")):
        if shape is None:
            for job in run:
                sorts[job.expands, *job.own_among(keys).items()].append(job)
        elif shape.keys.isdisjoint(keys):
            sorts[shape.expands,] += run
        else:
            pick = picker(shape, keys)
            for job in run:
                sorts[shape, pick(job.row.split(SEPARATOR))].append(job)
    return sorts.values()
