"""What a schedd tells a machine about its attempts, or about the machine itself.

The sender's RabbitMQ account says which schedd it is.
"""

from typing import Literal

from msgspec import field

from .client.pool import AfterDrain, Speed
from .codec import Message
from .reports import NodeContact

DesiredState = Literal["run", "suspend", "vacate", "kill"]


class Order(Message):
    """The state that an attempt should be in; repeated until a report shows it.

    `vacate` sends the job its KillSig and gives it time to leave; `kill` does not. Neither can be
    taken back. If the machine has not seen the attempt, it reports it refused and never starts it.
    So too if it is in the backlog, whatever the desired state.
    """

    attempt: int
    desired: DesiredState = field(name="wish")
    signal: int = 0  # for `vacate`, if not the KillSig
    is_removed: bool = False  # the job will never run again, so it needs no checkpoint


class ConfirmEnded(Message, tag="Confirm"):
    """The schedd is done with these attempts: end what still runs, and free their slots."""

    attempts: list[int]


class RenewLeases(Message, tag="Renew"):
    """The schedd's answer to a heartbeat, which renews the leases of these attempts."""

    incarnation: str
    beat: int
    attempts: list[int]  # their leases now run from when that heartbeat was sent
    # Raise this schedd's mark to here: a match at or below it that has not arrived is lost.
    fence: int = 0


class Peek(Message):
    """Asks for part of a running job's file; answered by `reports.PeekReply`."""

    request: int
    attempt: int
    source: Literal["stdout", "stderr", "file", "folder"]  # see `transfer.peek` for the last
    name: str  # for "file" and "folder": a path beneath the job's working folder
    offset: int | None  # None: the last `limit` bytes. In a folder it counts names.
    limit: int


class AdminOrder(Message):
    """An administrator's order, sent once and answered by `reports.AdminOrderReply`."""

    request: int
    incarnation: str  # so that one which lay in the queue does not surprise a later startd


class Drain(AdminOrder):
    """Stop taking jobs, and evict the running ones at this speed (condor_drain)."""

    speed: Speed
    reason: str
    then: AfterDrain


class CancelDrain(AdminOrder):
    """End a drain."""

    drain: str = ""  # the request that began it; if empty, any


class VacateSlots(AdminOrder):
    """Evict the jobs in some slots (condor_vacate)."""

    slots: list[str] | None  # None: all
    at_once: bool


class GangReady(Message, tag="Begin"):
    """Every node of a gang has its inputs. The answer to each `Progress` with a `contact`."""

    attempt: int
    peers: list[NodeContact]  # node 0 gets every node's, the others only node 0's
