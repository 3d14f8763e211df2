"""Why a file could not be moved, in the words of a hold reason."""

import errno
import signal
from typing import Self

from ..errors import KunturError
from ..job.status import HoldCode
from ..protocol.reports import Exit, Hold

DAMAGED = errno.EBADMSG


class TransferError(KunturError):
    """A file could not be moved. The message becomes part of the job's hold reason."""

    def __init__(self, number: int, reason: str) -> None:
        super().__init__(reason)
        self.number = number  # an errno, or a web server's status

    @classmethod
    def reading(cls, path: str, cause: OSError) -> Self:
        return cls._caused_by(cause, f"reading from file {path}")

    @classmethod
    def writing(cls, path: str, cause: OSError) -> Self:
        return cls._caused_by(cause, f"writing to file {path}")

    @classmethod
    def _caused_by(cls, cause: OSError, doing: str) -> Self:
        number = cause.errno or errno.EIO
        error = cls(number, f"{doing}: (errno {number}) {cause.strerror or cause}")
        error.__cause__ = cause
        return error

    def to_hold(
        self, code: HoldCode, exit_status: Exit | None = None, *, on_submit_host: bool = False
    ) -> Hold:
        code = self._code_for(code)
        reason = f"{_OPENINGS[code]}: {self}{_how_it_ended(exit_status)}"
        return Hold(int(code), self.number, reason, on_submit_host)

    def _code_for(self, usual: HoldCode) -> HoldCode:
        return usual


class OverLimitError(TransferError):
    """A job's files are more than max_transfer_input_mb or max_transfer_output_mb allows."""

    def __init__(self, size: int, limit: int) -> None:
        megabytes = -(-size // 2**20)
        super().__init__(0, f"at least {megabytes} MB, over the limit of {limit // 2**20} MB")

    def _code_for(self, usual: HoldCode) -> HoldCode:
        return _OVER_LIMIT[usual]


_OVER_LIMIT = {
    HoldCode.TRANSFER_INPUT_ERROR: HoldCode.MAX_TRANSFER_INPUT_SIZE_EXCEEDED,
    HoldCode.TRANSFER_OUTPUT_ERROR: HoldCode.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED,
}
_OPENINGS = {
    HoldCode.MAX_TRANSFER_INPUT_SIZE_EXCEEDED: "The inputs exceed MaxTransferInputMB",
    HoldCode.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED: "The outputs exceed MaxTransferOutputMB",
    HoldCode.TRANSFER_INPUT_ERROR: "Transfer input files failure",
    HoldCode.TRANSFER_OUTPUT_ERROR: "Transfer output files failure",
    HoldCode.FAILED_TO_CHECKPOINT: "Failed to save the job's checkpoint",
    HoldCode.UNABLE_TO_OPEN_INPUT_STREAM: "Failed to stream input",
    HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM: "Failed to stream output",
}


def damaged() -> OSError:
    return OSError(DAMAGED, "What arrived is not what was sent")


def keeps_changing() -> OSError:
    return OSError(errno.EBUSY, "It keeps changing while it is sent")


def _how_it_ended(exit_status: Exit | None) -> str:
    if exit_status is None:
        return ""
    if exit_status.signal is None:
        return f". The job exited with status {exit_status.code}"
    known = exit_status.signal in signal.valid_signals()
    name = f" ({signal.strsignal(exit_status.signal)})" if known else ""
    return f". The job was killed by signal {exit_status.signal}{name}"
