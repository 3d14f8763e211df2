"""One attempt's files, as its starter sees them."""

from typing import Any

from ...shared.classad import ClassAd
from ...shared.errors import KunturError
from ...shared.protocol.codec import Record
from ...shared.protocol.orders import Peek
from ...shared.protocol.reports import Exit, Hold, Peeked
from ...shared.protocol.transfer import OutputFile
from .layout import Layout
from .shadows import Shadows


class StagingError(KunturError):
    """With a `hold`, the outcome is "failed"; without, it is the machine's trouble: "broken"."""

    def __init__(self, reason: str, hold: Hold | None, outputs: tuple[OutputFile, ...] = ()):
        super().__init__(reason)
        self.hold = hold
        self.outputs = outputs  # for `Ended`: what came back all the same


class StagingNote(Record):
    """What a restarted startd needs to carry on. It does not change after `stage_in`."""

    input_bytes: int = 0


class Staging:
    """Every method may be cancelled at any point, and waits out outages of any length."""

    layout: Layout
    note: StagingNote
    input_bytes: int
    output_bytes: int

    def __init__(
        self,
        shadows: Shadows,
        agent: Any,  # the agent of the account that the job runs as
        *,
        schedd: str,
        attempt: int,
        job: ClassAd,
        slot: ClassAd,
        scratch: str,
        note: StagingNote | None = None,
    ) -> None:
        """Does no I/O. `note` is given for an adopted job, whose `stage_in` is not repeated."""
        raise NotImplementedError

    @property
    def has_inputs(self) -> bool:
        """If not, `stage_in` does nothing, and the scratch folder need not exist for it."""
        raise NotImplementedError

    @property
    def has_streams(self) -> bool:
        """If not, `stream` returns at once and needs no task."""
        raise NotImplementedError

    async def stage_in(self) -> None:
        """Fill the scratch folder, which must exist and belong to the job's account."""
        raise NotImplementedError

    async def stream(self) -> None:
        """Run from when the job has started; cancel it when the job has ended.

        If it raises StagingError, the job should be killed and held.
        """
        raise NotImplementedError

    async def stage_out(
        self, exit_status: Exit | None, *, only_streams: bool = False
    ) -> tuple[OutputFile, ...]:
        """Send the outputs, once every process is gone; the result is for `Ended.outputs`.

        `only_streams` is for a job that was stopped: it returns stdout and stderr alone. The call
        can be repeated after a restart. Small files travel inside the result.
        """
        raise NotImplementedError

    async def peek(self, order: Peek) -> Peeked:
        raise NotImplementedError

    async def close(self) -> None:
        """Call when the attempt is over, however it ended."""
        raise NotImplementedError
