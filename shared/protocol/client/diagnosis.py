"""How jobs stand with the schedd and with the negotiator."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ..classad import ClassAd
from ..job.ids import JobId, from_spans


class Standing(NamedTuple):
    """What the schedd knows of a job beyond its ad."""

    place: str  # "unborn", "queue" or "history"
    group: str = ""  # the name under which the negotiator is asked for its machines
    slot: str = ""  # that it has been matched with
    machine: str = ""  # of that slot; POOL/MACHINE in another pool, and empty on this host
    phase: str = ""  # as its machine last reported, or "backlog"
    by_policy: bool = False  # its machine suspended it
    setting: str = ""  # of the schedd, which allows no more jobs to start
    allowed: int = 0  # that setting's value
    flocks_to: Sequence[str] = ()
    rerun_as: int = 0  # the cluster in which it was queued again
    is_mixed: bool = False  # the jobs were of too many kinds to be told apart


class Crowd(NamedTuple):
    """Jobs that stand alike."""

    jobs: list[JobId]  # in order
    ad: ClassAd  # the first one's, without its environment
    standing: Standing

    @classmethod
    def from_plain(cls, plain: Any) -> Self:
        spans, ad, standing = plain
        return cls(from_spans(spans), ClassAd(ad), Standing(*standing))


class Bar(NamedTuple):
    """A cap that has no room for one more job."""

    kind: str  # "limit", "quota" or "ceiling"
    name: str  # of the limit, the group or the submitter
    used: float
    allowed: float
    wanted: float


class Share(NamedTuple):
    submitter: str
    priority: float  # effective; lower is better
    cores: int  # in use


class Prospect(NamedTuple):
    """What the negotiator makes of a group of waiting jobs."""

    bars: list[Bar]
    own: Share
    ahead: list[Share]  # some of those with waiting jobs whose turn comes first
    own_ahead: int  # the submitter's own waiting jobs that come first
    kept: list[str]  # machines that are being emptied for these jobs
    kept_for_others: int  # slots
    fault: str = ""  # the internal error for which the negotiator passes them over

    @classmethod
    def from_plain(cls, plain: Any) -> Self:
        bars, own, ahead, *rest = plain
        return cls(list(map(Bar._make, bars)), Share(*own), list(map(Share._make, ahead)), *rest)
