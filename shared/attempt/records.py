"""What the startd hands to a starter, and what is kept of it for a startd that comes later."""

from typing import Self

import msgspec

from ...shared.agent.types import JobUsage
from ...shared.classad import Attributes
from ...shared.local.packing import pack, unpack
from ...shared.matching.devices import Devices
from ...shared.matching.fit import Resources
from ...shared.protocol.codec import Record
from ...shared.protocol.reports import Start
from ..staging import StagingNote

FORMAT_VERSION = 1


class Stored(Record):
    """A record that waits on disk for the next startd."""

    def to_bytes(self) -> bytes:
        try:
            return msgspec.msgpack.encode([FORMAT_VERSION, self])
        except UnicodeEncodeError:  # only the slower packer keeps bytes that are not UTF-8
            return pack([FORMAT_VERSION, msgspec.to_builtins(self)])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self | None:
        """None if it is damaged, or from a release that stored something else."""
        try:
            version, fields = unpack(data)
            return msgspec.convert(fields, cls) if version == FORMAT_VERSION else None
        except (ValueError, TypeError, msgspec.ValidationError):
            return None


class Claim(Record):
    """What one attempt holds. It stands alone, so that it outlives a change of layout."""

    name: str
    slot: int
    type: int
    part: int  # the number of a dynamic slot; 0 for a static one
    resources: Resources
    since: int
    devices: Devices = msgspec.field(default_factory=dict)


class Assignment(Record):
    schedd: str
    attempt: int
    claim: Claim
    scratch: str  # no other attempt ever has it, so it also names the job to the agent


class Note(Stored):
    """Kept by the agent from the job's start until it is forgotten."""

    assignment: Assignment
    job: Attributes
    start: Start
    staging: StagingNote
    cgroup: str = ""
    earlier: JobUsage | None = None  # of the attempt's processes before these
