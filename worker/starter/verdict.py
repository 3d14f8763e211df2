"""Why an attempt ended otherwise than by its job's own exit."""

import contextlib
from pathlib import Path
from typing import Self

from ...shared.protocol.reports import Hold, Outcome
from .assignment import Stored


class Verdict(Stored):
    outcome: Outcome
    reason: str
    hold: Hold | None = None

    def save(self, path: Path) -> None:
        """Without this, a later startd would take a stopped job's exit for its result."""
        with contextlib.suppress(OSError):  # a full disk must not keep a job from being stopped
            path.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return cls.from_bytes(path.read_bytes())
        except OSError:
            return None


LEASE_EXPIRED = Verdict("evicted", "the job's lease ran out")
AGENT_DIED = Verdict("broken", "the agent that ran the job died")


def trouble(reason: str, hold: Hold | None) -> Verdict:
    """With a hold it is the job's fault, and without it the machine's."""
    return Verdict("failed" if hold else "broken", reason, hold)
