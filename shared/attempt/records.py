"""The reasons for which an attempt is stopped, and how a startd stores records for the next."""

import contextlib
from pathlib import Path
from typing import Self

import msgspec

from ..ipc.packing import pack, unpack
from ..protocol.codec import WireRecord
from ..protocol.reports import Hold, Outcome

FORMAT_VERSION = 1


class Stored(WireRecord):
    """A record that waits on disk for the next startd."""

    def to_bytes(self) -> bytes:
        try:
            return msgspec.msgpack.encode([FORMAT_VERSION, self])
        except UnicodeEncodeError:  # only the slower packer keeps bytes that are not UTF-8
            return pack([FORMAT_VERSION, msgspec.to_builtins(self)])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self | None:
        """Return None if it is damaged, or from a release that stored something else."""
        try:
            version, fields = unpack(data)
            return msgspec.convert(fields, cls) if version == FORMAT_VERSION else None
        except (ValueError, TypeError, msgspec.ValidationError):
            return None


class StopReason(Stored):
    """Why an attempt ends otherwise than by its job's own exit. It goes into the result."""

    outcome: Outcome
    reason: str
    hold: Hold | None = None

    def save(self, path: Path) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep a job from being stopped
            path.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return cls.from_bytes(path.read_bytes())
        except OSError:
            return None


VACATED = StopReason("evicted", "the schedd had the job vacate")
KILLED = StopReason("evicted", "the schedd had the job killed")
LEASE_EXPIRED = StopReason("evicted", "the job's lease ran out")
AGENT_DIED = StopReason("broken", "the agent that ran the job died")


def failure(reason: str, hold: Hold | None) -> StopReason:
    """The reason after an error: the job's fault if there is a hold, and else the machine's."""
    return StopReason("failed" if hold else "broken", reason, hold)
