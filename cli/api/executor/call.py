"""The future of one job."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from ....shared.job.ids import JobId
from .parcel import Parcel


class Call(Future[Any]):
    """Pending while its job waits for a machine, and running from the job's first start."""

    def __init__(self, job: JobId, parcel: Parcel, remove: Callable[[list[JobId]], None]) -> None:
        super().__init__()
        self.job = job
        self.parcel = parcel
        self._remove = remove
        self._decision = threading.Lock()
        self._is_decided = False

    def cancel(self) -> bool:
        Call.cancel_all([self])
        return self.cancelled()

    @staticmethod
    def cancel_all(calls: Sequence["Call"]) -> None:
        """Cancel the pending ones among an executor's calls, with one request to the schedd."""
        cancelled = [call for call in calls if not call.done() and Future.cancel(call)]
        for call in cancelled:
            call.start()
        if cancelled:
            cancelled[0]._remove([call.job for call in cancelled])

    def start(self) -> bool:
        """End the time for cancelling, and say whether an outcome is still awaited."""
        with self._decision:
            if not self._is_decided:
                self._is_decided = True
                self.set_running_or_notify_cancel()
        return not self.done()

    def settle(self, value: object, error: BaseException | None) -> None:
        if not self.start():
            return
        if error is None:
            self.set_result(value)
        else:
            self.set_exception(error)
