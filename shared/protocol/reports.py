"""What a machine tells the submit host about an attempt, by way of the shadow."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from msgspec import Meta, field
from msgspec.structs import replace

from ..job.changed_inputs import MAX_REPORTED
from ..job.status import HoldCode
from .codec import Message, WireRecord
from .transfer import OutputFile

# The bounds also keep NaN and infinity out of the schedd's sums.
Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]
Count = Annotated[int, Meta(ge=-(2**53), le=2**53)]
Name = Annotated[str, Meta(max_length=4096)]  # it goes into the job's ad and its events
MAX_DELAY_CHARACTERS = 1000


class Start(WireRecord):
    """Where and when the job's process began."""

    time: float  # by the machine's clock: for showing, never for deciding
    slot: Name  # the Name of the static or dynamic slot
    scratch: Name
    # Cpus, Memory (MB), Disk (KiB), and any others such as GPUs
    provisioned: Annotated[dict[Name, Count], Meta(max_length=256)]
    assigned: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the ids of its devices
    recorded: dict[str, bool | int | float | str] = field(default_factory=dict)  # JobMachineAttrs
    # Its files that were modified after it was submitted, and when.
    changed_inputs: Annotated[tuple[tuple[Name, Seconds], ...], Meta(max_length=MAX_REPORTED)] = ()

    def with_changed(self, inputs: Sequence[tuple[str, float]]) -> Self:
        if not inputs:
            return self
        bounded = ((name[-4096:], min(time, 1e12)) for name, time in inputs[:MAX_REPORTED])
        return replace(self, changed_inputs=tuple(bounded))


class Usage(WireRecord):
    """The resources that an attempt has used so far."""

    seconds: Seconds = 0.0  # since the process began
    user_cpu: Seconds = 0.0
    system_cpu: Seconds = 0.0
    peak_memory_kib: Count = 0
    disk_kib: Count = 0
    processes: Count = 0
    input_bytes: Count = 0
    output_bytes: Count = 0
    quiet_seconds: Count = 0  # since it last used the CPU or wrote anything


class Exit(WireRecord):
    """How the job's process ended."""

    code: int | None = None
    signal: int | None = None
    core_dumped: bool = False


class Hold(WireRecord):
    """Why the job is to be held: its HoldReasonCode, HoldReasonSubCode and HoldReason."""

    code: int
    subcode: int
    reason: str
    on_submit_host: bool = False  # where a file could not be read or written

    @property
    def may_be_machines_fault(self) -> bool:
        return not self.on_submit_host and self.code != HoldCode.JOB_OUT_OF_RESOURCES


class NodeContact(WireRecord):
    """Where a gang's node can be reached. Bounded, since it goes into other machines' files."""

    address: Annotated[str, Meta(pattern=r"\A[0-9.]{7,15}\Z")]
    port: Annotated[int, Meta(ge=1, le=65535)]
    cores: Annotated[int, Meta(ge=1, le=2**16)]


Phase = Literal["input", "running", "suspended", "output"]


class Progress(Message):
    """A running attempt's state. Sent when the job starts, pauses or continues, and at intervals.

    The phases `input` (which covers the wait for a deferral time) and `output` are reported only
    once they have lasted a second, so that a short job costs one of these.
    """

    attempt: int
    phase: Phase
    start: Start | None
    usage: Usage
    by_policy: bool = False  # it is suspended, but not by the schedd's order
    contact: NodeContact | None = None  # a gang's node is waiting for `orders.GangReady`
    # Why its outputs are waiting for room on the submit host, if they are.
    output_delay: Annotated[str, Meta(max_length=MAX_DELAY_CHARACTERS)] = ""


Outcome = Literal[
    "exited",  # by itself; `exit` is set
    "refused",  # never began: it does not fit, or the match is stale
    "evicted",  # stopped by an order, the machine's policy, a shutdown or the end of its lease
    "failed",  # cannot start or return its output, and would fare no better again; `hold` is set
    "broken",  # the machine's own trouble; another try may work
]


class Ended(Message):
    """Every process of the attempt is gone. Repeated until `orders.ConfirmEnded` comes."""

    attempt: int
    outcome: Outcome
    reason: str = ""
    start: Start | None = None
    exit: Exit | None = None
    usage: Usage | None = None
    hold: Hold | None = None
    outputs: tuple[OutputFile, ...] = ()  # sent already, and to be committed
    checkpointed: bool = False  # the job's checkpoint is of the moment at which it was stopped
    is_removed: bool = False  # it was stopped because its job is being removed
    notice: str = ""  # the outputs that get other names than their own
    outlasted_allocation: bool = False  # it ran from its allocation's start to its time limit


class PeekReply(Message, tag="Peeked"):
    """The answer to `orders.Peek`."""

    request: int
    offset: int = 0  # where `data` begins
    data: bytes = b""
    error: str = ""


class AdminOrderReply(Message, tag="Answered"):
    """The answer to an `orders.AdminOrder`."""

    request: int
    error: str = ""


OrderReply = PeekReply | AdminOrderReply
Report = Progress | Ended | OrderReply
