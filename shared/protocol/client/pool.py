"""The requests about a pool rather than its jobs: its schedds, machines and users' priorities."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .jobs import AdGroups
from .request import ClientRequest, StreamRequest

AdKind = Literal["slots", "schedds", "submitters"]
AccountEdit = Literal[
    "prio", "factor", "floor", "ceiling", "accum", "begin", "last", "reset", "resetall", "delete"
]
Speed = Literal["graceful", "quick", "fast"]
ShutdownSpeed = Literal["peaceful", "graceful", "fast"]
AfterDrain = Literal["stay", "resume", "reconfig", "restart"]

_Columns = dict[str, str]  # as in `classad.table`, which is slow to import


class ScheddInfo(NamedTuple):
    """Which schedd answers, and who it takes the caller for."""

    name: str
    address: str  # in HTCondor's <host:port> shape, for headers
    user: str
    is_superuser: bool


class GetScheddInfo(ClientRequest[ScheddInfo], wire_name="info"):
    """Ask the schedd about itself and the caller."""


class LocateSchedd(ClientRequest[None], wire_name="locate"):
    """Direct the later requests of this connection as HTCondor's -name and -pool say."""

    name: str | None
    pool: str | None


class GetCommitError(ClientRequest[str], wire_name="obstacle", version=2):
    """Ask why the schedd cannot store the queue's changes. The reply is empty if it can."""


class GetStuckLogs(ClientRequest[list[tuple[str, str]]], wire_name="stuck_logs", version=2):
    """List the event logs that lack events and may be one of `paths`, each with the reason.

    The caller tells which of them is its file, since the schedd must not follow users' links.
    """

    paths: Sequence[str]


class QueryAds(StreamRequest[AdGroups, None], wire_name="ads"):
    """List ads that the pool's collector holds."""

    kind: AdKind
    constraint: str = ""
    hosts: Sequence[str] = ()  # with or without domains; they narrow the slots


class QuerySlots(StreamRequest[tuple[_Columns, AdGroups], None], wire_name="slots", version=2):
    """List what some expressions read of the slots. A part has some by column, and others whole."""

    projection: Sequence[str]
    constraint: str = ""
    hosts: Sequence[str] = ()


class WorkerSource(NamedTuple):
    """A source of borrowed workers, and what it says of itself."""

    name: str
    state: str
    text: str
    slot: dict[str, str]  # that a new worker would have, if the source asks for them on demand


class GetWorkerSources(ClientRequest[list[WorkerSource]], wire_name="worker_sources", version=2):
    """List the pool's sources of borrowed workers."""


class GetMetrics(ClientRequest[bytes], wire_name="metrics"):
    """Ask for the pool's metrics, in Prometheus's text format."""


class Reschedule(ClientRequest[None], wire_name="reschedule"):
    """Have the schedd advertise its idle jobs again."""


class GetAccounts(ClientRequest[list[dict[str, str]]], wire_name="accounts"):
    """Ask for the negotiator's ad of each accounting group, followed by those of its users."""


class EditAccount(ClientRequest[None], wire_name="edit_account"):
    """Change a priority or a usage. The reply comes once the change is in force, and stored."""

    edit: AccountEdit
    name: str = ""
    value: float = 0.0


class DrainMachine(ClientRequest[str], wire_name="drain"):
    """Begin a drain. The reply is its id, and comes once the machine has stored it."""

    machine: str
    speed: Speed
    reason: str
    then: AfterDrain


class CancelMachineDrain(ClientRequest[None], wire_name="cancel_drain"):
    """End the drain with this id, or any drain if the id is empty."""

    machine: str
    drain_id: str = ""


class VacateMachine(ClientRequest[None], wire_name="vacate_slots"):
    """Evict the jobs in some slots of a machine."""

    machine: str
    slots: list[str] | None  # None: all
    at_once: bool


class WindDown(ClientRequest[bool], wire_name="wind_down", version=2):
    """From the master, before it stops a schedd or a startd: start no more jobs.

    A startd also evicts its jobs, unless the speed is peaceful. The reply is true if any is left.
    """

    speed: ShutdownSpeed | None  # None: go on as usual


class EndQuarantine(ClientRequest[None], wire_name="take_back"):
    """Use a machine again that was set aside: for the caller, or, by a superuser, for anyone."""

    machine: str
