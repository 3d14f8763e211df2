"""How a job gets to a machine: the negotiator offers, the schedd grants, the negotiator publishes.

An attempt's number is also its sequence number: each schedd counts its attempts upwards, so
(schedd, number) names one run of one job for ever.
"""

from msgspec import field

from ..classad import Attributes
from ..job.accounting import Limits
from .codec import Message, WireRecord


class Offer(WireRecord):
    """A slot that the negotiator offers to one of a schedd's autoclusters."""

    id: int
    autocluster: str = field(name="group")
    machine: str
    incarnation: str
    slot: str  # the slot's Name
    slot_ad: Attributes | None = None  # only for autoclusters that expand $$()
    limits: Limits | None = None  # the concurrency limits that the job would hold
    gang: int = 0  # the same in the offers for all of a gang's nodes, which come in their order
    backlog: int = 0  # not a slot, but room for this many jobs to wait for one on the machine


class Offers(Message):
    """The negotiator's offers to one schedd, answered by `Grants`."""

    epoch: int  # the negotiator's
    schedd_epoch: int  # of the demand that they answer; a later schedd declines them
    offers: list[Offer]
    costly: dict[str, str] | None = None  # autoclusters to hold, each with the attribute at fault


class Grant(WireRecord):
    """A schedd's acceptance of an offer: the job that it will run there, as a new attempt."""

    offer: int
    attempt: int
    cluster: int  # the key of an ad in `clusters`: the job's own cluster, or a like one
    proc: int
    ad: Attributes  # what differs from that ad, with $$() expanded


class Grants(Message):
    """The whole answer to one `Offers`. An empty one comes unasked when limits are freed."""

    epoch: int
    grants: list[Grant]
    declined: list[int]
    clusters: dict[int, Attributes]
    # By autocluster: the jobs still waiting, as of this version of the schedd's demand.
    waiting: dict[str, int]
    version: tuple[int, int]
    limits: Limits | None = None  # held by all of the schedd's attempts, these included


class Match(WireRecord):
    """One granted job, as the negotiator passes it on to the machine."""

    attempt: int
    cluster: int  # as in `Grant`
    proc: int
    slot: str
    ad: Attributes  # chained to that ad, it is the job's whole ad
    # The heartbeat that the match was made from. The job's lease runs from when that was sent,
    # so a match that lay in a queue for long cannot start beside its successor.
    beat: int
    backlog: str = field(default="", name="group")  # shared by jobs that may swap slots
    is_backlog: bool = False


class Matches(Message):
    """Jobs for one machine from one schedd, in rising order of attempt."""

    schedd: str
    incarnation: str
    clusters: dict[int, Attributes]
    matches: list[Match]


class Preempt(Message):
    """The negotiator wants this attempt's slot for another job. Repeated while it does."""

    schedd: str
    attempt: int
    reason: str


class RecallBacklog(Message, tag="Recall"):
    """The negotiator wants the machine to send a backlog back. Repeated while it does."""

    schedd: str
    backlog: str = field(name="group")  # as in `Match`
    reason: str
