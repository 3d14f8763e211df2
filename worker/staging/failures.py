"""Whose fault it is when a file cannot be moved: the job's, or the machine's."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...shared.agent.types import AgentError
from ...shared.errors import KunturError
from ...shared.job.hold_codes import HoldCode
from ...shared.protocol.reports import Exit, Hold
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer.errors import NO_ROOM, TransferError
from .shadows import FailedError, RefusedError


class StagingError(KunturError):
    """With a `hold`, the outcome is "failed"; without, it is the machine's trouble: "broken"."""

    def __init__(self, reason: str, hold: Hold | None, outputs: tuple[OutputFile, ...] = ()):
        super().__init__(reason)
        self.hold = hold
        self.outputs = outputs  # for `Ended`: what came back all the same


@contextmanager
def holding(
    code: HoldCode | None, ended: Exit | None = None, outputs: tuple[OutputFile, ...] = ()
) -> Iterator[None]:
    """Turn a file's failure into a hold with `code`, and the machine's own into none."""
    try:
        yield
    except TransferError as error:
        # Another machine may have room for the inputs.
        lacks_room = code is HoldCode.TRANSFER_INPUT_ERROR and error.number in NO_ROOM
        if code is None or lacks_room or isinstance(error.__cause__, AgentError):
            raise StagingError(str(error), None) from error
        hold = error.as_hold(code, ended, on_submit_host=isinstance(error, FailedError))
        raise StagingError(hold.reason, hold, outputs) from error
    except (RefusedError, OSError) as error:
        raise StagingError(str(error), None) from error
