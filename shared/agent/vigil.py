"""What a daemon does about an agent that says nothing."""

import contextlib
import os
import signal

from .process.processes import status_of

# It is continued first, since a signal may have stopped it. If that is no help it is killed,
# and its successor ends its jobs.
WAKE_SECONDS = 10.0
HUNG_SECONDS = 90.0
LOOK_SECONDS = 2.0


class Vigil:
    """Silence is counted in looks, so that time for which the daemon stood still is left out."""

    def __init__(self, pid: int) -> None:
        """A `pid` of 0 stands for a process that cannot be seen from here."""
        self._pid = pid
        self._silence = 0.0

    def heard(self) -> None:
        self._silence = 0.0

    def unheard(self) -> None:
        """Call every LOOK_SECONDS."""
        self._silence += LOOK_SECONDS
        if self._silence >= HUNG_SECONDS:
            self._signal(signal.SIGKILL)
        elif self._silence >= WAKE_SECONDS:
            self.wake()

    @property
    def is_due(self) -> bool:
        """Whether the agent should be asked for a sign of life."""
        return self._silence > LOOK_SECONDS

    def wake(self) -> bool:
        """Continue the agent, and say whether it had been stopped."""
        status = status_of(self._pid)
        if was_stopped := status is not None and status.stopped:
            self._signal(signal.SIGCONT)
        return was_stopped

    def _signal(self, number: int) -> None:
        if self._pid:
            with contextlib.suppress(OSError):
                os.kill(self._pid, number)
